"""Notices about a counter, each sent once for a given limit."""

from decimal import Decimal

from costbook.core.admission.answers import BudgetState, Notice, NoticeKind
from costbook.core.admission.counters import Gauge
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.model import DEFAULT_THRESHOLDS, Rule
from costbook.core.budgets.routing import CounterKey


def alert_thresholds(sheet: Worksheet, counter_key: CounterKey) -> None:
    counter = sheet.counters[counter_key.id]
    # An ended period sends no notices, unless calls admitted in it are still running.
    if counter_key.period.has_ended(sheet.now) and not counter.held_calls:
        return
    for rule in sheet.rules(counter_key):
        thresholds = rule.thresholds
        if thresholds is None:
            if rule.action in ("none", "wait"):  # reaching these limits is routine
                continue
            thresholds = DEFAULT_THRESHOLDS
        if rule.action == "stop" and 100 not in thresholds:
            thresholds = (*thresholds, 100)  # this one aborts calls, so it is always sent
        lowest = min(thresholds, default=None)
        for gauge in counter.gauges(rule):
            if lowest is not None and gauge.spent * 100 >= gauge.limit * lowest:
                _alert_crossed(sheet, counter_key, rule, gauge, thresholds)


def _alert_crossed(
    sheet: Worksheet, counter_key: CounterKey, rule: Rule, gauge: Gauge, thresholds: tuple[int, ...]
) -> None:
    subject = f"threshold {rule.name} {gauge.measure}"
    sent = _sent(sheet, counter_key, subject, Decimal(gauge.limit))
    for percent in sorted(thresholds):
        if percent > sent and gauge.spent * 100 >= gauge.limit * percent:
            state = sheet.state(counter_key, rule, gauge)
            _remember(sheet, counter_key, subject, state.limit, percent)
            kind: NoticeKind = "exhausted" if percent == 100 else "threshold"
            notice = Notice(kind, sheet.now, str(state), tenant=counter_key.tenant, state=state)
            notice.percent = percent
            sheet.notices.append(notice)


def rearm(sheet: Worksheet, counter_key: CounterKey) -> None:
    """A correction or a recount may have lowered spend: reaching the limit must abort again."""
    counter = sheet.counters[counter_key.id]
    for rule in sheet.rules(counter_key):
        for gauge in counter.gauges(rule):
            subject, limit = f"threshold {rule.name} {gauge.measure}", Decimal(gauge.limit)
            if gauge.spent < limit and _sent(sheet, counter_key, subject, limit) >= 100:
                _remember(sheet, counter_key, subject, limit, 99)


def alert_blocked(
    sheet: Worksheet, counter_key: CounterKey, state: BudgetState, message: str
) -> None:
    """A hard budget stalls just under its limit, so its first refusal sends a notice."""
    subject = f"blocked {state.budget} {state.measure}"
    if not _sent(sheet, counter_key, subject, state.limit):
        _remember(sheet, counter_key, subject, state.limit, 100)
        sheet.notices.append(
            Notice("blocked", sheet.now, message, tenant=counter_key.tenant, state=state)
        )


def was_blocked(sheet: Worksheet, counter_key: CounterKey, state: BudgetState) -> bool:
    """Whether this limit, as it now stands, has refused a call."""
    return bool(_sent(sheet, counter_key, f"blocked {state.budget} {state.measure}", state.limit))


def _sent(sheet: Worksheet, counter_key: CounterKey, subject: str, limit: Decimal) -> int:
    notes = sheet.counters[counter_key.id].notes
    then, percent = (notes and notes.sent and notes.sent.get(subject)) or (limit, 0)
    return percent if then == limit else 0


def _remember(
    sheet: Worksheet, counter_key: CounterKey, subject: str, limit: Decimal, percent: int
) -> None:
    notes = sheet.change(counter_key).noted()
    notes.sent = {**(notes.sent or {}), subject: (limit, percent)}
