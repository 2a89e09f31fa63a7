"""Deciding a pause."""

import pytest
from msgspec.structs import replace

from costbook.sdk import BudgetExceededError, InvalidInputError
from tests.contract.steps import cap, paused, pay, room


def pausing(max_usd=2, **fields):
    return cap(max_usd=max_usd, action="pause", **fields)


def test_one_approval_grants_the_limit_again_or_what_the_call_needs(ledger, book):
    ledger.budgets(pausing())
    pay(book, 2)
    approval = paused(book, 1)
    assert paused(book, 2).id == approval.id
    assert ledger.approvals == [approval]
    ledger.approve(approval)
    assert (room(book), ledger.approvals) == (2, [])
    ledger.approve(paused(book, 9))
    assert room(book) == 9


def test_a_decision_goes_by_the_limit_as_it_now_stands(ledger, book):
    ledger.budgets(pausing(3))
    first, second = paused(book, 4, tenant="a"), paused(book, 4, tenant="b")
    ledger.budgets(pausing(1))
    ledger.approve(first)
    assert room(book, tenant="a") == 4
    ledger.reject(second)
    with pytest.raises(BudgetExceededError):
        pay(book, 4, tenant="b")
    ledger.budgets(pausing(2))
    assert paused(book, 4, tenant="b").id != second.id


def test_an_end_user_has_the_allowance_that_is_left_now(ledger, book):
    ledger.budgets(pausing(self_approve_usd=5))
    approval = paused(book, 9)
    ledger.budgets(pausing(self_approve_usd=1))
    with pytest.raises(InvalidInputError, match=r"approve \$1 more"):
        book.approve(approval, 4)
    book.approve(approval)
    assert room(book) == 3
    again = paused(book, 9)
    assert again.self_approve_usd == 0
    for decide in (book.approve, book.reject):
        with pytest.raises(InvalidInputError, match=r"approve \$0 more"):
            decide(again)
    assert ledger.approvals == [again]


@pytest.mark.parametrize("scope", ["execution", "caller"])
def test_an_execution_keeps_the_limit_and_allowance_that_it_started_with(ledger, book, scope):
    ledger.budgets(pausing(scope=scope, self_approve_usd=5))
    with book.run():
        approval = paused(book, 3, caller="search")
        ledger.budgets(pausing(50, scope=scope, self_approve_usd=1))
        book.approve(approval, 4)
        assert room(book, caller="search") == 6


def test_a_repeated_decision_does_nothing_and_another_is_told_the_first(ledger, book):
    ledger.budgets(pausing(self_approve_usd=5))
    approval, other = paused(book, 3), paused(book, 3, tenant="other")
    for amount in (1, "1.00", None):
        ledger.approve(approval, amount)
    book.approve(approval, 2)  # a worker only needs its work to go on
    with pytest.raises(InvalidInputError, match=r"already approved, for \$1"):
        ledger.approve(approval, 50)
    with pytest.raises(InvalidInputError, match=r"already approved, for \$1$"):
        book.reject(approval)
    assert room(book) == 3
    book.reject(other)
    ledger.reject(other)
    with pytest.raises(InvalidInputError, match="already rejected"):
        ledger.approve(other)


def test_an_end_user_cannot_decide_another_tenants_approval(ledger, book):
    ledger.budgets(pausing(self_approve_usd=5))
    approval = paused(book, 3, tenant="acme")
    for wrong in (replace(approval, tenant="globex"), replace(approval, id="made-up")):
        with pytest.raises(InvalidInputError, match="there is no approval") as raised:
            book.approve(wrong, 1)
        assert raised.value.code == "not_found"
    assert ledger.approvals == [approval]


def test_an_amount_is_above_zero_and_in_the_unit_of_the_paused_limit(ledger, book):
    ledger.budgets(cap(max_calls=1, action="pause"))
    pay(book, 1)
    approval = paused(book, 1)
    for amount in (0, "0.5"):
        with pytest.raises(InvalidInputError, match="calls: "):
            ledger.approve(approval, amount)
    ledger.approve(approval, 2)
    pay(book, 1)
    pay(book, 1)
    assert paused(book, 1).state.limit == 3


def test_a_change_that_leaves_nothing_to_decide_withdraws_the_approval(ledger, book):
    exempt = pausing() + "keys.default.exempt = true"
    for change in (pausing(3), cap(max_usd=2), pausing(period="quarter"), exempt, ""):
        ledger.budgets(pausing())
        approval = paused(book, 3)
        ledger.budgets(pausing("2.5"))
        assert ledger.approvals == [approval]
        ledger.budgets(change)
        assert ledger.approvals == [], change
        with pytest.raises(InvalidInputError, match="already withdrawn"):
            ledger.approve(approval)
