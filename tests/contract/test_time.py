"""Leases that run out, and periods that end."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from costbook.core.admission.approvals import Choice
from costbook.core.admission.requests import Admit, Check, Renew
from costbook.core.budgets.model import Budget
from costbook.core.budgets.plan import Plan
from costbook.core.errors import ConflictError
from costbook.core.ledger.events import Event

EVENING = datetime(2026, 6, 1, 23, tzinfo=UTC)
HOUR = timedelta(hours=1)


def set_cap(ledger, now, **fields):
    plan = Plan(ledger.config, now)
    plan.put("budget", ("cap",), Budget(name="cap", period="day", max_usd=Decimal(5), **fields))
    ledger.carry_out(plan)


def admit(ledger, id, usd, now):
    return ledger.answer([Admit(id=id, service="tool", max_usd=Decimal(usd))], now)[0]


def room(ledger, now):
    return ledger.answer([Check()], now)[0].remaining_usd


def test_a_lapsed_hold_counts_until_it_is_renewed_or_booked(timed_ledger):
    ledger, later = timed_ledger, EVENING + timedelta(seconds=30)
    set_cap(ledger, EVENING)
    assert admit(ledger, "call", 4, EVENING)
    ledger.lapse(later - timedelta(microseconds=1))
    assert room(ledger, later) == 5
    ledger.lapse(later)
    assert room(ledger, later) == 1
    assert ledger.answer([Renew("call")], later)[0]
    assert room(ledger, later) == 5
    ledger.record([Event(id="call", service="tool", cost_usd=Decimal(3))], EVENING + 2 * HOUR)
    assert (room(ledger, later), room(ledger, EVENING + 2 * HOUR)) == (2, 5)


def test_an_approval_and_a_grant_end_with_their_period(timed_ledger):
    ledger, midnight = timed_ledger, EVENING + HOUR
    set_cap(ledger, EVENING, action="pause")
    ledger.approve(Choice(admit(ledger, "a", 6, EVENING).approval.id, True, 2), EVENING)
    approval = admit(ledger, "b", 8, EVENING + HOUR / 2).approval
    assert (ledger.pending(EVENING), ledger.pending(midnight)) == ([approval], [])
    with pytest.raises(ConflictError, match="already expired"):
        ledger.approve(Choice(approval.id, True), midnight)
    assert (room(ledger, EVENING), room(ledger, midnight)) == (7, 5)


@pytest.mark.parametrize("changed_at", [EVENING + HOUR / 2, EVENING + 2 * HOUR])
def test_a_pause_can_be_decided_after_a_time_zone_lengthens_its_day(timed_ledger, changed_at):
    ledger, night = timed_ledger, EVENING + 3 * HOUR
    set_cap(ledger, EVENING, action="pause")
    assert admit(ledger, "a", 6, EVENING).approval is not None
    set_cap(ledger, changed_at, action="pause", timezone="America/New_York")
    ledger.approve(Choice(admit(ledger, "a", 6, night).approval.id, True), night)
    assert admit(ledger, "a", 6, night)


def test_a_grant_follows_its_day_into_a_distant_time_zone(timed_ledger):
    ledger, now = timed_ledger, EVENING - 13 * HOUR  # June 1st in both zones
    set_cap(ledger, now, action="pause", timezone="America/Los_Angeles")
    ledger.approve(Choice(admit(ledger, "a", 6, now).approval.id, True, 2), now)
    assert admit(ledger, "b", 8, now + HOUR).approval is not None
    set_cap(ledger, now + HOUR, action="pause", timezone="Asia/Tokyo")
    assert ledger.pending(now + HOUR) == []
    assert admit(ledger, "a", 6, now + HOUR).remaining_usd == 7
