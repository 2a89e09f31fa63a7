"""What a new budgets file does to counters and grants."""

import asyncio

import pytest

from costbook.sdk import InvalidInputError, WaitTimeoutError
from tests.contract.steps import cap, paused, pay, room
from tests.support.eventually import eventually

PAUSING = {"max_usd": 5, "action": "pause"}


def test_a_new_or_narrowed_budget_counts_earlier_spend_and_open_holds(ledger, book):
    pay(book, 1, app="a")
    pay(book, 2, app="b")
    with book.call(service="tool", max_usd=4, app="a") as call:
        ledger.budgets(cap(max_usd=10))
        assert room(book) == 7
        ledger.budgets(cap(max_usd=10, match__app="a"))
        with pytest.raises(WaitTimeoutError, match=r"has spent \$1 .* other calls hold \$4"):
            pay(book, 6, app="a")
        call.record(cost_usd=3)
    book.flush()
    assert (room(book, app="a"), room(book, app="b")) == (6, None)


@pytest.mark.parametrize("scope", ["tenant", "caller"])
def test_a_grant_outlives_a_recount_but_not_its_budget(ledger, book, scope):
    call = {"execution": "job", "caller": "search"}
    ledger.budgets(cap(scope=scope, **PAUSING))
    pay(book, 1, **call)
    ledger.approve(paused(book, 6, **call), 10)
    ledger.budgets(cap(scope=scope, **PAUSING, match__app="default"))
    assert room(book, **call) == 14
    ledger.budgets("")
    assert room(book, **call) is None
    ledger.budgets(cap(scope=scope, **PAUSING))
    assert room(book, **call) == 4


def test_a_rejection_goes_with_its_budget(ledger, book):
    ledger.budgets(cap(**PAUSING))
    ledger.reject(paused(book, 6))
    ledger.budgets("")
    ledger.budgets(cap(**PAUSING))
    assert ledger.approvals == []
    assert [paused(book, 6)] == ledger.approvals


def test_another_period_is_refused_while_it_would_lose_a_grant(ledger, book):
    ledger.budgets(cap(**PAUSING))
    ledger.approve(paused(book, 6), 10)
    with pytest.raises(InvalidInputError, match="would lose 1 active grant"):
        ledger.budgets(cap(**PAUSING, period="month"))
    assert room(book) == 15


def test_a_file_replaces_the_key_rules_and_policy_of_the_one_before(ledger, book):
    keys = "keys.acme.max_usd = 1\nkeys.staff.exempt = true"
    ledger.budgets('require = ["user"]\n' + cap(max_usd=5) + keys)
    tenants = "acme", "staff", "globex"
    assert [room(book, tenant=each, user="u") for each in tenants] == [1, None, 5]
    assert book.check().code == "attribute.required"
    ledger.budgets(cap(max_usd=5))
    assert [room(book, tenant=each) for each in tenants] == [5, 5, 5]


def test_a_run_is_warned_when_a_lowered_limit_is_exhausted(ledger, book):
    ledger.budgets(cap(max_usd=10, action="warn"))
    notices = []
    with book.run(on_warning=notices.append):
        pay(book, 2)
        ledger.budgets(cap(max_usd=1, action="warn"))
        asyncio.run(eventually(lambda: any(each.kind == "exhausted" for each in notices)))
