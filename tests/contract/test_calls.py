"""Admission, booking, stops and look-ups."""

from decimal import Decimal

import pytest

from costbook.core.admission.requests import (
    HISTORY_PAGE,
    Admit,
    FindJob,
    FindResponse,
    History,
    Release,
    Renew,
)
from costbook.sdk import BudgetExceededError, StoppedError, UnpricedModelError, WaitTimeoutError
from costbook.wire.codec import encode
from tests.contract.steps import cap, pay, room

PRICE = '[prices."house:model"]\ninput_per_1m = 1\noutput_per_1m = 2\n'
MILLION = {"model": "house:model", "input_tokens": 10**6}


def ask(book, request):
    """For requests that only the metering makes."""

    async def asking():
        return await book.engine.backend.ask(encode(request))

    return book.engine.block(asking())


def test_a_hold_takes_room_until_its_call_is_booked_or_released(ledger, book):
    ledger.budgets(cap(max_usd=5))
    with book.call(service="tool", max_usd=4) as call:
        with pytest.raises(WaitTimeoutError):
            pay(book, 2)
        call.record(cost_usd=1)
    book.flush()
    assert ask(book, Admit(id="failed", service="tool", max_usd=Decimal(4)))
    assert ask(book, Release("failed"))
    assert ask(book, Admit(id="failed", service="tool", max_usd=Decimal(4))).code == "hold.closed"
    with pytest.raises(BudgetExceededError, match=r"has spent \$1 this year"):
        pay(book, 5)
    pay(book, 4)
    assert (room(book), room(book, tenant="other")) == (0, 5)


def test_an_id_is_booked_once_in_each_tenant(ledger, book):
    for tenant, usd in (("a", 1), ("a", 1), ("a", 7), ("b", 2)):
        book.record(id="same", tenant=tenant, service="tool", cost_usd=usd)
    book.flush()
    assert [(each.tenant, each.cost_usd) for each in ledger.events] == [("a", 1), ("b", 2)]


def test_a_prices_file_sets_the_hold_and_the_cost_until_the_next_one(ledger, book):
    ledger.budgets(cap(max_usd=10))
    ledger.prices(PRICE + '[discounts."house:*"]\npercent_off = 25')
    with book.call(**MILLION, max_output_tokens=10**6) as call:
        call.record(input_tokens=10**6, output_tokens=10**6)
    book.flush()
    ledger.prices("[prices]")
    with pytest.raises(UnpricedModelError), book.call(**MILLION):
        pass
    book.record(**MILLION)
    book.flush()
    costs = [(each.cost_usd, each.cost_source) for each in ledger.events]
    assert costs == [(Decimal("2.25"), "price-table"), (None, "unpriced")]


def test_a_stop_covers_its_own_scope_in_its_own_tenant(ledger, book):
    ledger.stop(tenant="acme", execution="job")
    ledger.stop(tenant="acme", thread="chat")
    ledger.stop(tenant="initech")
    calls = [{"execution": "job"}, {"thread": "chat"}, {"execution": "chat", "thread": "job"}]
    for tenant, stopped in (("acme", 2), ("globex", 0), ("initech", 3)):
        codes = [book.check(tenant=tenant, **each).code for each in calls]
        assert codes == ["limit.stopped"] * stopped + [None] * (3 - stopped)
    with pytest.raises(StoppedError):
        pay(book, 1, tenant="initech")


def test_a_resumed_run_has_its_limit_and_its_whole_history(ledger, book):
    ledger.prices(PRICE)
    with book.run(execution="job", max_usd=300) as first:
        with first.child("helper"):
            book.record(**MILLION, phase="draft")
        for _ in range(HISTORY_PAGE):
            book.record(service="tool", cost_usd=1)
    pay(book, 5, tenant="other", execution="job")
    with book.run(execution="job", max_usd=1000) as second:
        assert room(book) == 300 - HISTORY_PAGE - 1
    assert second.report.total_usd == HISTORY_PAGE + 1
    assert second.report.by_model == first.report.by_model
    assert second.report.by_child["helper"].total_usd == 1


def test_a_childs_history_is_asked_for_with_its_root(ledger, book):
    with book.run(execution="job") as run, run.child("helper", execution="child"):
        pay(book, 1)
    assert [line.cost_usd for line in ask(book, History("child", root="job")).lines] == [1]
    assert not ask(book, History("child")).lines


def test_a_response_is_found_in_its_tenant_and_a_job_in_any(ledger, book):
    ledger.prices(PRICE)
    book.record(**MILLION, tenant="acme", response_id="resp_1")
    book.flush()
    (line,) = ask(book, FindResponse("resp_1", "acme")).lines
    assert (line.model, line.input_tokens, line.cost_usd) == ("house:model", 10**6, 1)
    assert not ask(book, FindResponse("resp_1", "globex")).lines
    assert ask(book, Admit(id="call", tenant="acme", service="tool", max_usd=Decimal(3)))
    assert ask(book, FindJob("batch_1")).hold is None
    assert ask(book, Renew("call", "acme", job="batch_1"))
    hold = ask(book, FindJob("batch_1")).hold
    assert (hold.tenant, hold.id, hold.usd, hold.unsettled) == ("acme", "call", 3, True)
