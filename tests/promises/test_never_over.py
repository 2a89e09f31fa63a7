"""Hard caps hold, nobody is refused because of others' holds, and an outage fails closed."""

import asyncio
import contextlib
from collections import Counter
from decimal import Decimal

import pytest

from costbook.sdk import AsyncClient, BudgetExceededError, UnavailableError, WaitTimeoutError
from tests.support.eventually import eventually
from tests.support.workers import budget, holds, pay, raw, spent, worker

SWARM = """
    async def one():
        try:
            async with book.run(tenant="acme") as run:
                async with run.call(service="tool", max_usd="0.10") as call:
                    await asyncio.sleep(0.05)
                    call.record(cost_usd="0.10")
            print("ran")
        except BudgetExceededError:
            print("refused")
    await book.check()
    print("ready")
    while not os.path.exists(sys.argv[1]):
        await asyncio.sleep(0.005)
    await asyncio.gather(*(one() for _ in range(50)))
"""


async def test_a_swarm_against_two_enforcers_stops_exactly_at_the_cap(stack, tmp_path):
    stack.budgets(budget(max_usd=5))
    stack.start("enforcer")
    async with contextlib.AsyncExitStack() as open_:
        workers = [await open_.enter_async_context(worker(SWARM, tmp_path / "go")) for _ in "abcd"]
        assert [await each.line() for each in workers] == ["ready"] * 4
        (tmp_path / "go").touch()
        outcomes = Counter([line for each in workers for line in await each.lines()])
    assert outcomes == {"ran": 50, "refused": 150}
    assert spent(stack) == 5
    assert holds(stack) == (0, 0)
    stack.verify()


async def test_calls_blocked_only_by_holds_wait_and_all_run(stack):
    stack.budgets(budget(max_usd=5))
    async with AsyncClient() as book, book.run(tenant="acme") as run:
        await asyncio.gather(*(pay(run, "0.01", hold=1, seconds=0.01) for _ in range(100)))
    assert (run.report.calls, run.report.total_usd, spent(stack)) == (100, 1, 1)


async def test_a_wait_that_runs_out_is_not_a_budget_error(stack):
    stack.budgets(budget(max_usd=5))
    async with AsyncClient() as book, book.call(service="slow", max_usd=4) as call:
        with pytest.raises(WaitTimeoutError, match=r"other calls hold \$4"):
            await pay(book, 2, wait_seconds=0.1)
        call.record(cost_usd=1)


async def test_apps_share_a_tenants_counter(stack):
    stack.budgets(budget(max_usd=1))
    async with AsyncClient(app="a") as one, AsyncClient(app="b") as other:
        calls = [pay(book, "0.1", tenant="acme") for book in (one, other) * 15]
        results = await asyncio.gather(*calls, return_exceptions=True)
    assert Counter(map(type, results)) == {type(None): 10, BudgetExceededError: 20}


@pytest.mark.parametrize(
    ("enforce", "error", "most"), [("hard", WaitTimeoutError, 5), ("soft", UnavailableError, 1)]
)
async def test_a_loop_cannot_pass_its_cap_while_the_ledger_is_down(stack, enforce, error, most):
    stack.budgets(budget(max_usd=5, enforce=enforce))
    stack.ledger.stop()
    async with AsyncClient(timeout_seconds=1, wait_seconds=0.3) as book, book.run() as run:
        made = 0
        with pytest.raises(error):
            for made in range(20):  # noqa: B007
                await pay(run, 1)
        assert made == most
        stack.start("ledger")
        await book.flush(30)
        with pytest.raises(BudgetExceededError):
            for _ in range(20):
                await pay(run, 1, wait_seconds=20)
    assert spent(stack) == 5


async def test_a_hard_call_counts_an_overrun_that_the_ledger_has_not_seen(stack):
    stack.budgets(budget(max_usd=5))
    stack.ledger.stop()
    async with AsyncClient(timeout_seconds=1) as book:
        await pay(book, 5, hold="0.01")
        with pytest.raises(UnavailableError, match="1 record has no receipt"):
            await pay(book, 1)
        await book.close(0)


async def test_without_an_enforcer_calls_are_refused_until_one_is_back(stack):
    stack.budgets(budget(max_usd=5))
    stack.enforcer.stop()
    async with AsyncClient(timeout_seconds=1) as book:
        with pytest.raises(UnavailableError, match="enforcer"):
            await pay(book, 1)
        await pay(book, 1, on_unavailable="allow")
        book.record(service="tool", cost_usd=1)
        await book.flush(30)
        stack.start("enforcer")
        await eventually(lambda: _works(book))
    assert spent(stack) == 3
    assert holds(stack) == (0, 0)


async def _works(book):
    with contextlib.suppress(UnavailableError):
        await pay(book, 1)
        return True


async def test_a_dead_workers_hold_is_unsettled_until_its_usage_comes(stack):
    stack.budgets(budget(max_usd=5, max_in_flight=1))
    async with raw(stack) as other, AsyncClient() as book:
        await other.ask(op="admit", id="lost", service="tool", max_usd="4", lease_seconds=0.1)
        await eventually(lambda: holds(stack) == (0, 1))
        await pay(book, "0.5")  # its slot is free
        with pytest.raises(BudgetExceededError, match=r"\$4 unsettled"):
            await pay(book, 2)
        await book.flush()
        assert spent(stack) == Decimal("0.5")
        stack.verify()
        await other.send({"id": "lost", "service": "tool", "cost_usd": "1"})
        await pay(book, 2)
    assert holds(stack) == (0, 0)
    stack.verify()


async def test_a_long_call_keeps_its_lease(stack):
    async with AsyncClient(lease_seconds=0.9) as book, book.call(service="s", max_usd=1) as call:
        [(first,)] = stack.sql("select lease_until from costbook.holds")
        await eventually(lambda: stack.sql("select lease_until from costbook.holds")[0][0] > first)
        call.record(cost_usd=1)


async def test_late_and_repeated_requests_take_no_second_hold(stack):
    admit = {"op": "admit", "service": "tool", "max_usd": "1"}
    async with raw(stack) as other:
        for _ in range(2):
            assert (await other.ask(id="twice", **admit))["held_usd"] == "1"
        assert holds(stack) == (1, 0)
        await other.send({"id": "twice", "service": "tool", "cost_usd": "1"})
        await other.ask(op="release", id="abandoned")
        for id in ("twice", "abandoned"):
            assert (await other.ask(id=id, **admit))["code"] == "hold.closed"
        assert (await other.ask(op="renew", id="unknown"))["code"] == "hold.closed"
        assert "deadline" in (await other.reply({"id": "late", **admit}, seconds=-1))["error"]
    assert holds(stack) == (0, 0)


async def test_an_abandoned_check_leaves_no_hold(stack):
    async with AsyncClient() as book:
        await book.check()
        call = asyncio.create_task(pay(book, 1))
        for _ in range(3):
            await asyncio.sleep(0)
        call.cancel()
        await eventually(lambda: stack.sql("select 1 from costbook.released"))
    assert holds(stack) == (0, 0)
