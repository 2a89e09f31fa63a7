"""How each way of ending a call is booked, and what the report says."""

import asyncio
import gc
import json
import time
import weakref
from decimal import Decimal

import httpx
import pytest

from costbook.sdk import (
    AsyncClient,
    CostbookWarning,
    InvalidInputError,
    UnpricedModelError,
    attributed,
    current_run,
)
from tests.support.workers import budget, holds, pay

DECLARED = {"model": "openai:gpt-4.1", "input_tokens": 1000, "max_output_tokens": 1000}
HELD_USD, INPUT_USD = Decimal("0.01"), Decimal("0.002")
RESPONSE = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "model": "gpt-4.1-2025-04-14",
    "usage": {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 400},
    },
}
CHUNK = {"object": "chat.completion.chunk", "choices": [{"delta": {"content": "word" * 50}}]}


@pytest.fixture
async def book(stack):
    async with AsyncClient() as book:
        yield book


@pytest.fixture
def booked(stack, book):
    async def rows(columns="cost_usd, cost_source"):
        await book.flush(30)
        assert holds(stack) == (0, 0)
        return stack.sql(f"select {columns} from finance.usage order by recorded_at, id")

    return rows


async def test_a_response_is_priced_by_kind(book, booked):
    async with book.call(**DECLARED) as call:
        assert call.held_usd == HELD_USD
        call.record(RESPONSE)
    assert await booked() == [(Decimal("0.0022"), "price-table")]
    [(provider, model, response_id, phase, charges)] = await booked(
        "provider, model, response_id, phase, charges"
    )
    assert (provider, model, response_id, phase) == (
        "openai",
        "gpt-4.1",
        "chatcmpl-1",
        "model_call",
    )
    assert sorted(count for count, _, _ in charges.values()) == [100, 400, 600]


async def test_a_call_is_freed_without_the_collector(book):
    await book.check()  # once connected, the client asks about its open calls and remembers them
    gc.disable()
    try:
        async with book.call(**DECLARED) as call:
            call.record(RESPONSE)
        reference, call = weakref.ref(call), None
        assert reference() is None
    finally:
        gc.enable()


async def test_the_providers_own_cost_wins(book, booked):
    book.record(RESPONSE | {"usage": RESPONSE["usage"] | {"cost": 0.5}})
    assert await booked() == [(Decimal("0.5"), "api")]


async def test_leaving_without_usage_books_an_estimate_and_warns(book, booked):
    with pytest.warns(CostbookWarning, match="without `record`"):
        async with book.call(**DECLARED):
            pass
    for response in ({"object": "chat.completion"}, "plain text"):
        with pytest.warns(CostbookWarning, match="estimate"):
            async with book.call(**DECLARED) as call:
                call.record(response)
    assert await booked() == [(HELD_USD, "estimate")] * 3


@pytest.mark.parametrize("error", [ConnectionError(), ValueError(), httpx.ConnectTimeout("")])
async def test_a_call_that_failed_before_any_work_costs_nothing(book, booked, error):
    with pytest.raises(type(error)):
        async with book.call(**DECLARED):
            raise error
    assert await booked() == []


async def test_an_answer_that_could_not_be_parsed_is_still_paid_for(book, booked):
    with pytest.raises(json.JSONDecodeError), pytest.warns(CostbookWarning, match="JSONDecode"):
        async with book.call(**DECLARED):
            json.loads("Certainly! Here is your JSON:")
    assert await booked() == [(HELD_USD, "estimate")]


@pytest.mark.parametrize("field", ["tenant", "execution"])
async def test_no_call_can_leave_its_runs_limits(book, booked, field):
    async with book.run(tenant="acme", max_usd=1) as run:
        with pytest.raises(InvalidInputError, match=f"{field}: .* 'other'"):
            await pay(run, 5, **{field: "other"})
        with attributed(**{field: "other"}), pytest.raises(InvalidInputError, match=field):
            await pay(book, 5)
        await pay(run, 1, **{field: getattr(run.attributes, field)})
    assert await booked("cost_usd") == [(1,)]


async def test_a_call_given_up_on_is_estimated_from_its_input_and_the_output_seen(book, booked):
    with pytest.raises(TimeoutError):
        async with book.call(**DECLARED), asyncio.timeout(0):
            await asyncio.sleep(60)
    with pytest.raises(ConnectionError):
        async with book.call(**DECLARED) as call:
            call.observe(CHUNK)
            raise ConnectionError
    assert await booked("cost_usd, cost_source, output_tokens") == [
        (INPUT_USD, "estimate", 0),
        (INPUT_USD + Decimal("0.0004"), "estimate", 50),
    ]


async def test_a_stream_that_ends_well_needs_no_record(book, booked):
    async with book.call(**DECLARED) as call:
        call.observe(CHUNK)
        call.observe(RESPONSE | {"object": "chat.completion.chunk", "choices": []})
    assert await booked() == [(Decimal("0.0022"), "price-table")]


@pytest.mark.parametrize(("field", "value"), [("cost_usd", -1), ("tenant", "other"), ("id", "x")])
async def test_a_bad_record_does_not_make_a_paid_call_free(book, booked, field, value):
    with pytest.raises(InvalidInputError, match=field):
        async with book.call(service="tool", max_usd=2) as call:
            call.record(**{"cost_usd": 1, field: value})
    assert await booked() == [(2, "estimate")]


async def test_an_unknown_model_is_refused_under_a_money_budget_and_never_free(
    stack, book, booked, caplog
):
    unknown = DECLARED | {"model": "azure:support-bot"}
    used = {"input_tokens": 10, "output_tokens": 5}
    async with book.call(**unknown) as call:
        call.record(**used)
    await book.flush()
    assert "costbook prices set azure:support-bot" in caplog.text
    stack.budgets(budget(max_usd=5))
    with pytest.raises(UnpricedModelError, match="costbook prices set azure:support-bot"):
        async with book.call(**unknown):
            pass
    with pytest.raises(UnpricedModelError, match="max_usd"):
        async with book.call(service="tool"):
            pass
    async with book.call(**unknown, max_usd=1) as call:
        call.record(**used)
    assert await booked("cost_usd, cost_source, input_tokens") == [
        (None, "unpriced", 10),
        (1, "estimate", 10),
    ]


async def test_the_current_run_attributes_nested_tasks(book, booked):
    async def tool():
        assert current_run() is run
        await pay(book, 1)

    async with book.run(tenant="acme", execution="e", tags={"a": "1"}) as run:
        with attributed(caller="rag:search", tags={"b": "2"}):
            task = asyncio.create_task(tool())
        await task
        book.record(tenant="other", cost_usd=2)
    assert current_run() is None
    assert await booked("tenant, execution, caller, category, tags") == [
        ("acme", "e", "rag:search", "retrieval", {"a": "1", "b": "2"}),
        ("other", None, None, "agents", None),
    ]


async def test_the_report_of_a_failed_run(stack, book):
    stack.budgets(budget(max_usd=5))
    updates = []
    with pytest.raises(ZeroDivisionError):
        async with book.run(on_cost=updates.append) as run:
            async with run.call(**DECLARED, caller="router:quality:judge") as call:
                call.record(RESPONSE)
            async with run.child("helper") as child:
                await pay(child, "0.00005", caller="tool:search")
                for _ in range(2):
                    child.record(id="twice", service="ocr", cost_usd=1, cost_source="estimate")
            raise ZeroDivisionError
    report = run.report
    assert (report.total_usd, report.calls, report.allowed_usd) == (Decimal("1.00225"), 3, 5)
    assert (report.input_tokens, report.cache_read_tokens, report.estimated_usd) == (1000, 400, 1)
    assert {name: part.calls for name, part in report.by_category.items() if part.calls} == {
        "review": 1,
        "tools": 1,
        "agents": 1,
    }
    assert len(report.by_category) == 7
    assert report.by_child["helper"].total_usd == child.report.total_usd == Decimal("1.00005")
    assert [line.cost_source for line in report.trace] == ["price-table", "tool", "estimate"]
    assert "tool: $0.00005 in 1 call" in str(report)
    assert json.loads(report.to_json())["by_model"]["openai:gpt-4.1"]["total_usd"] == "0.0022"
    assert [update.total_usd for update in updates][-1] == report.total_usd
    assert (updates[0].response_id, updates[0].budgets[0].budget) == ("chatcmpl-1", "cap")


async def test_a_resumed_runs_report_has_all_of_its_calls(book):
    for _ in range(2):
        async with book.run(execution="long") as run:
            for _ in range(250):
                run.record(service="tool", cost_usd="0.01")
    assert (run.report.calls, run.report.total_usd, run.report.pending_calls) == (500, 5, 0)


async def test_blocking_the_loop_past_the_timeout_is_not_an_outage(stack):
    async with AsyncClient(timeout_seconds=3) as book, book.run() as run:
        asked = asyncio.create_task(book.check(tenant="other"))
        for _ in range(2):
            await asyncio.sleep(0)
        run.record(cost_usd=1)
        time.sleep(3.2)
        assert await run.check()
        assert await asked
