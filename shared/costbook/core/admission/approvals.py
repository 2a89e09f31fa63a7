"""What becomes of a paused counter's request for more: a decision, expiry or withdrawal."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec

from costbook.core import values
from costbook.core.admission.answers import Approval, BudgetState
from costbook.core.admission.counters import Amounts, Counter, Quantity
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.routing import CounterKey, Route
from costbook.core.errors import ConflictError, InvalidInputError, NotFoundError
from costbook.core.faults import field
from costbook.core.money import ZERO, Amount, dollars
from costbook.core.text import quoted

# Expired: its period ended. Withdrawn: a change to the budgets left nothing to decide.
ApprovalStatus = Literal["pending", "approved", "rejected", "expired", "withdrawn"]


class ApprovalDecision(msgspec.Struct):
    approval: str
    status: Literal["approved", "rejected", "withdrawn"]
    granted: Quantity | None = None
    standing_limit: Decimal | None = None  # of a rejection


class Pause(NamedTuple):
    """An approval, with its counter as the budgets now stand."""

    approval: Approval
    route: Route  # ends with that counter
    decision: ApprovalDecision | None
    decided_by: str | None = None

    @property
    def counter_key(self) -> CounterKey:
        return self.route[-1]

    def status(self, now: datetime) -> ApprovalStatus:
        if self.decision:
            return self.decision.status
        end = self.approval.state.resets_at
        return "expired" if end and end <= now else "pending"


class Choice(NamedTuple):
    """What a person says to an approval."""

    id: str
    accept: bool
    amount: Amount | None = None  # in the unit of the paused limit
    end_user_of: str | None = None  # a tenant; None for an operator
    # A program that passes a choice on only needs its work to go on, so any approval will do.
    relayed: bool = False


def read_amount(measure: str, given: Amount) -> Quantity:
    with field(measure):
        amount = values.usd(given) if measure == "usd" else values.count(given)
    if not amount:
        raise InvalidInputError(f"{measure}: give an amount above 0")
    return amount


def undecided(pause: Pause | None, choice: Choice, now: datetime) -> Pause | None:
    """The pause, if this choice may decide it. None for a repeat, which does no harm."""
    if pause is None or choice.end_user_of not in (None, pause.approval.tenant):
        raise NotFoundError(f"there is no approval {quoted(choice.id)}")
    status, state = pause.status(now), pause.approval.state
    if status == "pending":
        return pause
    granted = pause.decision.granted if pause.decision else None
    amount = None if choice.relayed else choice.amount
    same_amount = not (granted and amount) or read_amount(state.measure, amount) == granted
    if status != ("approved" if choice.accept else "rejected") or not same_amount:
        how_much = f", for {state.amount(granted)}" if granted else ""
        is_told_who = pause.decided_by and choice.end_user_of is None
        who = f", by {pause.decided_by}" if is_told_who else ""
        raise ConflictError(f"already {status}{how_much}{who}")
    return None


def resolve(sheet: Worksheet, pause: Pause, choice: Choice) -> ApprovalDecision:
    """Grant more, or leave the limit standing. The limit is the one in force now."""
    approval, counter = pause.approval, sheet.counters[pause.counter_key.id]
    state, allowance = _limit_now(sheet, pause) or (approval.state, approval.self_approve_usd)
    amount = None if choice.amount is None else read_amount(state.measure, choice.amount)
    default = _default_grant(counter, approval, state)
    if choice.end_user_of is not None:
        if not allowance or (amount or ZERO) > allowance:
            raise InvalidInputError(
                f"{state.budget} lets an end user approve {dollars(allowance)} more; "
                f"an operator can decide: costbook approvals approve {approval.id}"
            )
        default = min(default, allowance) or allowance
    granted = amount or default
    if choice.accept and granted <= 0:
        raise InvalidInputError(f"{state.measure}: give an amount above 0")
    _close(sheet, pause)
    notes = sheet.change(pause.counter_key).noted()
    if not choice.accept:
        notes.rejected = {**(notes.rejected or {}), state.measure: state.limit}
        return ApprovalDecision(approval.id, "rejected", standing_limit=state.limit)
    counter.grant(Amounts.of(state.measure, granted))
    if choice.end_user_of is not None:
        notes.self_approved_usd += granted
    return ApprovalDecision(approval.id, "approved", granted)


def withdraw_needless(sheet: Worksheet, pauses: Iterable[Pause]) -> list[ApprovalDecision]:
    """After a change: close the undecided approvals that leave nothing to decide."""
    needless = [pause for pause in pauses if _is_needless(sheet, pause)]
    for pause in needless:
        _close(sheet, pause)
    return [ApprovalDecision(pause.approval.id, "withdrawn") for pause in needless]


def fits(approval: Approval, state: BudgetState) -> bool:
    """Whether the paused call has room under this limit."""
    return state.remaining > 0 and state.remaining >= approval.needed


def _is_needless(sheet: Worksheet, pause: Pause) -> bool:
    period = pause.counter_key.period
    if pause.status(sheet.now) == "expired":
        # A new time zone may have reopened its period, where it would block a new approval.
        return _is_open(sheet, pause) and not period.has_ended(sheet.now)
    if not (_is_open(sheet, pause) and (found := _limit_now(sheet, pause))):
        return True
    state, _ = found
    # With another end, it would expire while its counter is still paused, or outlast it.
    return (
        fits(pause.approval, state)
        or state.action != "pause"
        or period.end != pause.approval.state.resets_at
    )


def _is_open(sheet: Worksheet, pause: Pause) -> bool:
    notes = sheet.counters[pause.counter_key.id].notes
    return notes is not None and notes.approval == pause.approval.id


def _close(sheet: Worksheet, pause: Pause) -> None:
    if _is_open(sheet, pause):
        sheet.change(pause.counter_key).noted().approval = None


def _limit_now(sheet: Worksheet, pause: Pause) -> tuple[BudgetState, Decimal] | None:
    """The paused limit, and what an end user may still add to it. None if it is gone."""
    key, asked = pause.counter_key, pause.approval.state
    counter = sheet.counters[key.id]
    for rule in sheet.rules(key):
        for gauge in counter.gauges(rule):
            if (rule.name, gauge.measure) == (asked.budget, asked.measure):
                return sheet.state(key, rule, gauge), counter.allowance(rule, gauge.measure)
    return None


def _default_grant(counter: Counter, approval: Approval, state: BudgetState) -> Decimal:
    """The limit over again, and at least what the paused call needs."""
    standing: Decimal = state.limit - getattr(counter, f"granted_{state.measure}")
    return max(standing, state.spent + state.unsettled + approval.needed - state.limit)
