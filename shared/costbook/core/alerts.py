"""Notices about a counter, each sent once for a given limit."""

from decimal import Decimal

from costbook.core.answers import BudgetState, Notice
from costbook.core.budgets import DEFAULT_THRESHOLDS, Rule
from costbook.core.counters import Gauge
from costbook.core.routing import Place
from costbook.core.worksheet import Worksheet


def alert_thresholds(sheet: Worksheet, place: Place) -> None:
    counter = sheet.counters[place.id]
    # A period that has ended is history, unless calls admitted in it are still running.
    if place.period.end and place.period.end <= sheet.now and not counter.held_calls:
        return
    for rule in sheet.rules(place):
        thresholds = rule.thresholds
        if thresholds is None:
            if rule.action in ("none", "wait"):  # reaching these limits is routine
                continue
            thresholds = DEFAULT_THRESHOLDS
        if rule.action == "stop" and 100 not in thresholds:
            thresholds = (*thresholds, 100)  # this one aborts calls, so it is always sent
        lowest = min(thresholds, default=None)
        for gauge in counter.gauges(rule):
            if lowest is not None and gauge[2] * 100 >= gauge[1] * lowest:
                _alert_crossed(sheet, place, rule, gauge, thresholds)


def _alert_crossed(
    sheet: Worksheet, place: Place, rule: Rule, gauge: Gauge, thresholds: tuple[int, ...]
) -> None:
    measure, limit, spent, _, _ = gauge
    subject = f"threshold {rule.name} {measure}"
    sent = _sent(sheet, place, subject, Decimal(limit))
    for percent in sorted(thresholds):
        if percent > sent and spent * 100 >= limit * percent:
            state = sheet.state(place, rule, gauge)
            _remember(sheet, place, subject, state.limit, percent)
            sheet.notices.append(
                Notice(
                    "exhausted" if percent == 100 else "threshold",
                    sheet.now,
                    str(state),
                    tenant=place.tenant,
                    state=state,
                    percent=percent,
                )
            )


def rearm(sheet: Worksheet, place: Place) -> None:
    """A correction or a recount may have lowered spend: reaching the limit must abort again."""
    counter = sheet.counters[place.id]
    for rule in sheet.rules(place):
        for measure, limit, spent, _, _ in counter.gauges(rule):
            subject = f"threshold {rule.name} {measure}"
            if spent < limit and _sent(sheet, place, subject, Decimal(limit)) >= 100:
                _remember(sheet, place, subject, Decimal(limit), 99)


def alert_blocked(sheet: Worksheet, place: Place, state: BudgetState, message: str) -> None:
    """A hard budget stalls just under its limit, so its first refusal is news."""
    subject = f"blocked {state.budget} {state.measure}"
    if not _sent(sheet, place, subject, state.limit):
        _remember(sheet, place, subject, state.limit, 100)
        sheet.notices.append(
            Notice("blocked", sheet.now, message, tenant=place.tenant, state=state)
        )


def was_blocked(sheet: Worksheet, place: Place, state: BudgetState) -> bool:
    """Whether this limit, as it now stands, has refused a call."""
    return bool(_sent(sheet, place, f"blocked {state.budget} {state.measure}", state.limit))


def _sent(sheet: Worksheet, place: Place, subject: str, limit: Decimal) -> int:
    notes = sheet.counters[place.id].notes
    then, percent = (notes and notes.sent and notes.sent.get(subject)) or (limit, 0)
    return percent if then == limit else 0


def _remember(sheet: Worksheet, place: Place, subject: str, limit: Decimal, percent: int) -> None:
    notes = sheet.change(place).noted()
    notes.sent = {**(notes.sent or {}), subject: (limit, percent)}
