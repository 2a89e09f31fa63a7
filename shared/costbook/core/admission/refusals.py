"""Decisions other than allowed: their words, and the notices and approvals that they cause."""

from decimal import Decimal
from hashlib import sha256

from costbook.core.admission.alerts import alert_blocked, alert_thresholds
from costbook.core.admission.answers import Approval, BudgetState, Decision, Notice
from costbook.core.admission.counters import Amounts
from costbook.core.admission.requests import Admit, Check
from costbook.core.admission.verdicts import Obstacle, Verdict
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Attributes
from costbook.core.budgets.model import PER_EXECUTION
from costbook.core.budgets.routing import Route
from costbook.core.model_names import full_name
from costbook.core.money import ZERO

_CODES = {
    "usd": "limit.budget",
    "tokens": "limit.tokens",
    "calls": "limit.calls",
    "in_flight": "limit.in_flight",
    "depth": "limit.depth",
}


def stopped(sheet: Worksheet, call: Attributes) -> Decision | None:
    if (found := sheet.config.stop_on(call)) is None:
        return None
    scope, key, stop = found
    message = f"{scope} {key} was stopped by an operator" + (stop.reason and f": {stop.reason}")
    state = BudgetState(
        "stop", scope, key, "usd", limit=ZERO, spent=ZERO, action="stop", tenant=call.tenant
    )
    return Decision(
        "refused", "limit.stopped", message, remaining_usd=ZERO, binding=state, aborts=True
    )


def unattributed(sheet: Worksheet, call: Attributes) -> Decision | None:
    for name in sheet.config.policy.require:
        value = call.value(name)
        if value is None or (value == "default" and name in ("app", "tenant")):
            if isinstance(call, Check) and name in ("provider", "model", "service", "caller"):
                continue  # these belong to a call, and a plain check is not one
            message = f"this ledger requires `{name}` on every call, and this one has none"
            return Decision("refused", "attribute.required", message)
    return None


def unpriced(sheet: Worksheet, call: Admit) -> Decision:
    match = sheet.config.prices.find(call.provider, call.model, sheet.now) if call.model else None
    if match and "input_per_1m" not in match.price.rates:
        message = (
            f"{match.name} is not priced by the token, and a money budget applies, "
            "so this call must give its worst case as max_usd"
        )
    elif call.model:
        command = sheet.config.prices.missing_price_command(
            call.provider,
            call.model,
            service_tier=call.service_tier,
            at=sheet.now,
        )
        message = (
            f"no price is known for this call to {full_name(call.provider, call.model)}, "
            f"and a money budget applies; set one: {command}"
        )
    else:
        message = "a hard money budget applies, so this call must give its worst case as max_usd"
    return Decision("refused", "price.unknown", message)


def obstructed(
    sheet: Worksheet, call: Attributes, route: Route, obstacle: Obstacle, *, quiet: bool = False
) -> Decision:
    verdict, counter_key, rule, gauge, needed = obstacle
    state = sheet.state(counter_key, rule, gauge)
    message = str(state)
    if verdict is Verdict.BUSY:
        if state.measure != "in_flight":
            message += f", and other calls hold {state.amount(state.held)}"
        return Decision("busy", "wait.holds", message, binding=state)
    if needed and state.remaining and state.measure != "in_flight":
        message += f", and this call needs up to {state.amount(needed)}"
    if verdict is Verdict.NEXT_PERIOD:
        return Decision("busy", "wait.period", message, binding=state)
    if verdict is Verdict.PAUSED:
        decision = Decision("paused", "budget.paused", message, binding=state)
        if not quiet:
            if counter_key.within:  # a decision needs the rules that its execution keeps
                sheet.open_executions(call, route, sheet.now)
            decision.approval = _approval(sheet, call, obstacle, state, message)
        return decision
    # A refusal leaves no trace of an execution that never ran.
    starting = counter_key.scope in PER_EXECUTION or isinstance(call, Check)
    if not quiet and not (starting and counter_key.id in sheet.absent):
        if verdict is Verdict.EXHAUSTED:
            alert_thresholds(sheet, counter_key)  # in case a lowered limit is what exhausted it
        elif rule.action == "stop" and state.measure in Amounts._fields:
            alert_blocked(sheet, counter_key, state, message)
    aborts = verdict is Verdict.EXHAUSTED
    return Decision("refused", _CODES[state.measure], message, binding=state, aborts=aborts)


def _approval(
    sheet: Worksheet, call: Attributes, obstacle: Obstacle, state: BudgetState, message: str
) -> Approval:
    """The counter's one open approval, opening it if this is the first call to be paused."""
    counter_key, rule = obstacle.counter_key, obstacle.rule
    counter = sheet.counters[counter_key.id]
    notes = counter.noted()
    approval = Approval(
        notes.approval or sha256(f"{counter_key.id}{sheet.now}".encode()).hexdigest()[:16],
        state,
        needed=Decimal(obstacle.needed),
        self_approve_usd=counter.allowance(rule, state.measure),
        tenant=call.tenant,
        execution=call.execution,
        thread=call.thread,
    )
    if notes.approval is None:
        sheet.change(counter_key).noted().approval = approval.id
        sheet.approvals.append((counter_key, approval))
        sheet.notices.append(
            Notice("paused", sheet.now, message, 0, counter_key.tenant, state, approval=approval)
        )
    return approval
