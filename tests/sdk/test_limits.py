"""Each limit, scope and action, from a worker's side."""

import asyncio
import pickle
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from costbook.sdk import (
    AsyncClient,
    BudgetExceededError,
    BudgetPausedError,
    CallLimitExceededError,
    CostbookWarning,
    DepthLimitExceededError,
    InFlightLimitExceededError,
    InvalidInputError,
    StoppedError,
    TokenLimitExceededError,
    WaitTimeoutError,
    cleanup,
)
from tests.support.eventually import eventually
from tests.support.workers import budget, holds, pay, spent, worker

GPT = "openai:gpt-4.1"  # $2 in and $8 out, per million


@pytest.fixture
async def book(stack):
    async with AsyncClient() as book:
        yield book
    stack.verify()


async def ask_model(scope, input_tokens, output_tokens, model=GPT, **fields):
    async with scope.call(
        model=model, input_tokens=input_tokens, max_output_tokens=output_tokens, **fields
    ) as call:
        call.record(input_tokens=input_tokens, output_tokens=call.max_output_tokens)


async def test_a_refusal_says_what_binds_and_what_would_fit(stack, book):
    stack.budgets(budget("loose", "app", max_usd="0.05") + budget(max_usd="0.01"))
    with pytest.raises(BudgetExceededError, match="1,000 output tokens would fit") as raised:
        await ask_model(book, 1000, 50_000, tenant="acme")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.code, error.budget, error.scope, error.key) == (
        "limit.budget",
        "cap",
        "tenant",
        "acme",
    )
    assert (error.limit, error.spent, error.remaining_usd) == (Decimal("0.01"), 0, Decimal("0.01"))
    assert (error.needed_usd, error.fits_output_tokens) == (Decimal("0.402"), 1000)
    await ask_model(book, 1000, 50_000, tenant="acme", min_output_tokens=10)
    await book.flush()
    assert spent(stack) == Decimal("0.01")


async def test_max_tokens(stack, book):
    stack.budgets(budget(max_tokens=1000))
    await ask_model(book, 500, 100)
    await book.flush()
    with pytest.raises(TokenLimitExceededError, match="has used 600 tokens today"):
        await ask_model(book, 400, 1)
    await ask_model(book, 399, 1)


async def test_max_calls_limits_visits_to_each_caller(stack, book):
    stack.budgets(budget("visits", "caller", max_calls=2))
    for _ in range(2):
        async with book.run() as run:
            for caller in ("plan", "plan", "act"):
                await pay(run, 1, caller=caller)
            with pytest.raises(CallLimitExceededError, match="caller plan has made 2 calls"):
                await pay(run, 1, caller="plan")


async def test_max_in_flight_throttles(stack, book):
    stack.budgets(budget(max_in_flight=3, keys__none__max_in_flight=0))
    open_now, most = 0, 0

    async def one():
        nonlocal open_now, most
        async with book.call(service="tool") as call:
            open_now += 1
            most = max(most, open_now)
            await asyncio.sleep(0.05)
            open_now -= 1
            call.record(cost_usd=1)

    await asyncio.gather(*(one() for _ in range(12)))
    assert most == 3
    with pytest.raises(InFlightLimitExceededError):
        await pay(book, 1, tenant="none")


async def test_a_parent_waiting_on_children_takes_no_slot(stack, book):
    stack.budgets(budget("run-cap", "execution", max_in_flight=1))
    async with book.run(wait_seconds=10) as run, run.call(service="outer") as outer:
        async with run.child("inner") as child:
            await asyncio.gather(pay(child, 1), pay(child, 1))
        outer.record(cost_usd=1)
    assert run.report.calls == 3


async def test_max_depth(stack, book):
    stack.budgets(budget("run-cap", "execution", max_depth=1))
    async with book.run() as run, run.child("a") as child:
        with pytest.raises(DepthLimitExceededError):
            async with child.child("b"):
                pass
    assert stack.sql("select count(*) from costbook.executions") == [(2,)]


@pytest.mark.parametrize(
    ("scope", "field", "shared_by_tenants"),
    [
        ("user", "user", False),
        ("agent", "agent", False),
        ("thread", "thread", False),
        ("workflow", "workflow", True),
        ("provider", "provider", True),
        ("tag:team", "tags", True),
    ],
)
async def test_each_value_has_its_own_counter(stack, book, scope, field, shared_by_tenants):
    def named(value, tenant="acme"):
        return {"tenant": tenant, field: {"team": value} if field == "tags" else value}

    stack.budgets(budget(scope=scope, max_usd=1))
    await pay(book, 1, **named("one"))
    assert (await book.check(**named("one"))).binding.key == "one"
    assert await book.check(**named("two"))
    assert await book.check(tenant="acme")  # lacks the scope, so the budget is skipped
    assert (await book.check(**named("one", "other"))).allowed != shared_by_tenants


async def test_a_model_budget_counts_every_spelling_and_snapshot(stack, book):
    stack.budgets(budget(scope="model", max_calls=3, match__provider="openai"))
    for model in (GPT, "openai/gpt-4.1", "gpt-4.1"):
        async with book.call(model=model, input_tokens=1, max_output_tokens=1) as call:
            call.record(response_model="gpt-4.1-2025-04-14", input_tokens=1, output_tokens=1)
    with pytest.raises(CallLimitExceededError):
        await ask_model(book, 1, 1)
    await ask_model(book, 1, 1, model="openai:gpt-4o")


async def test_require_refuses_unattributed_calls(stack, book):
    stack.budgets('require = ["tenant", "user"]\n' + budget(max_usd=9))
    for fields, missing in (({"user": "u"}, "tenant"), ({"tenant": "acme"}, "user")):
        with pytest.raises(InvalidInputError, match=f"requires `{missing}`"):
            await pay(book, 1, **fields)
    await pay(book, 1, tenant="acme", user="u")


async def test_a_workflows_own_budget_replaces_the_default(stack, book):
    stack.budgets(
        budget("usual", "execution", max_usd=1)
        + budget("deep", "execution", max_usd=9, match__workflow="research")
    )
    for workflow, allowed in (("research", 9), ("chat", 1), (None, 1)):
        async with book.run(workflow=workflow) as run:
            assert run.report.allowed_usd == allowed


async def test_an_execution_keeps_its_amounts_from_its_start(stack, book):
    def budgets(usd):
        return budget("each", "execution", max_usd=usd) + budget("visit", "caller", max_calls=usd)

    stack.budgets(budgets(3))
    async with book.run(execution="e", max_tokens=10) as run:
        await pay(run, 1, caller="c")
    stack.budgets(budgets(1))
    async with book.run(execution="e", max_tokens=500) as run:
        assert (run.total_usd, (await run.check()).remaining_usd) == (1, 2)
        await pay(run, 1, caller="c")
        with pytest.raises(TokenLimitExceededError, match="run allows 10 tokens"):
            await ask_model(run, 10, 10)
    assert (run.report.calls, run.report.total_usd) == (2, 2)


async def test_a_limit_in_code_only_tightens(stack, book):
    stack.budgets(budget("each", "execution", max_usd=2))
    with pytest.warns(CostbookWarning, match=r"asks for \$5, but each allows \$2"):
        async with book.run(max_usd=5) as run:
            with pytest.raises(BudgetExceededError, match="each allows"):
                await pay(run, 3)
    async with book.run(max_usd=1) as run:
        with pytest.raises(BudgetExceededError, match=r"run allows \$1"):
            await pay(run, "1.5")


async def test_a_run_refused_at_its_start_leaves_nothing(stack, book):
    stack.budgets(budget(max_usd=0, keys__open__max_usd=9) + budget("each", "execution", max_usd=1))
    for fields in ({"tenant": "acme"}, {"tenant": "open", "max_usd": 0}):
        with pytest.raises(BudgetExceededError):
            async with book.run(**fields):
                pass
    assert not stack.sql("select 1 from costbook.executions union select 1 from costbook.counters")


async def test_a_childs_exhaustion_aborts_its_subtree_and_the_roots_aborts_all(stack, book):
    async def linger(run, name, **limits):
        async with run.child(name, **limits) as child, child.child("leaf") as leaf:
            children[name] = child
            async with leaf.call(service="tool", max_usd="0.1"):
                await asyncio.sleep(60)

    stack.budgets(budget("each", "execution", max_usd=10, child_max_usd=2))
    children = {}
    async with book.run() as run:
        first = asyncio.create_task(linger(run, "first", max_usd=1))
        second = asyncio.create_task(linger(run, "second"))
        await eventually(lambda: holds(stack) == (2, 0))
        assert children["second"].report.allowed_usd == 2
        children["first"].record(service="tool", cost_usd=1)
        with pytest.raises(BudgetExceededError, match=r"run allows \$1"):
            await first
        assert not second.done() and not run.aborted.is_set()
        run.record(service="tool", cost_usd=9)
        with pytest.raises(BudgetExceededError, match=r"each allows \$10"):
            await second
    assert run.report.total_usd == Decimal("10.2")


async def test_a_child_in_another_process_counts_for_its_parent(stack, book):
    source = """
        async with book.run(parent=sys.argv[1], agent="far") as child:
            try:
                while True:
                    async with child.call(service="tool", max_usd=1) as call:
                        call.record(cost_usd=1)
            except BudgetExceededError as error:
                print(error.budget)
    """
    async with book.run(tenant="acme", max_usd=3) as run, worker(source, run.context()) as far:
        assert await far.lines() == ["run"]
    assert run.report.by_child["far"].total_usd == spent(stack, "acme") == 3


async def test_warn_tells_and_none_only_counts(stack, book):
    stack.budgets(
        budget("watch", max_usd=1, action="warn") + budget("quiet", "app", max_usd=1, action="none")
    )
    heard = []
    async with book.run(on_warning=heard.append) as run:
        for _ in range(3):
            await pay(run, 1)
        await eventually(lambda: len(heard) == 2)
    assert [(each.state.budget, each.percent) for each in heard] == [("watch", 75), ("watch", 100)]
    assert run.report.total_usd == 3


async def test_wait_lasts_until_the_next_period(stack, book):
    stack.budgets(budget("rate", "provider", "minute", max_calls=1, action="wait"))
    await eventually(lambda: datetime.now(UTC).second < 56)
    await ask_model(book, 1, 1)
    await book.flush()
    with pytest.raises(WaitTimeoutError, match="has made 1 call this minute") as raised:
        await ask_model(book, 1, 1, wait_seconds=0.5)
    await ask_model(book, 1, 1)
    assert datetime.now(UTC) >= raised.value.resets_at


async def test_pause_then_kill_approve_and_resume_with_the_spend_carried_over(stack, book):
    source = """
        async with book.run(execution="job", on_pause="wait") as run:
            for _ in range(3):
                async with run.call(service="tool", max_usd=1) as call:
                    call.record(cost_usd=1)
    """
    stack.budgets(budget("each", "execution", max_usd=2, action="pause"))
    async with worker(source):
        [(id,)] = await eventually(lambda: stack.sql("select id from costbook.approvals"))
    with pytest.raises(BudgetPausedError) as raised:
        async with book.run(execution="job"):
            pass
    assert raised.value.approval.id == id
    stack.cli("approvals", "approve", id)
    async with book.run(execution="job") as run:
        await pay(run, 1)
        assert (await run.check()).remaining_usd == 1
    assert run.report.total_usd == 3
    assert stack.sql("select status from costbook.approvals") == [("approved",)]


async def test_a_pause_lets_calls_finish_and_a_waiting_one_goes_on_or_is_refused(stack, book):
    async def pending():
        query = "select id from costbook.approvals where status = 'pending'"
        return (await eventually(lambda: stack.sql(query)))[0][0]

    stack.budgets(budget(max_usd=2, action="pause"))
    async with book.call(service="tool", max_usd=1) as open_call:
        book.record(service="tool", cost_usd=2)
        waiting = asyncio.gather(*(pay(book, "0.5", on_pause="wait") for _ in range(2)))
        id = await pending()
        open_call.record(cost_usd=1)
    await asyncio.to_thread(stack.cli, "approvals", "approve", id)
    await waiting
    refused = asyncio.create_task(pay(book, 1, on_pause="wait"))
    await asyncio.to_thread(stack.cli, "approvals", "reject", await pending())
    with pytest.raises(BudgetExceededError):
        await refused
    assert spent(stack) == 4


async def test_an_end_user_approves_only_up_to_the_set_amount(stack, book):
    async def paused(run):
        with pytest.raises(BudgetPausedError) as raised:
            await pay(run, 1)
        return raised.value.approval

    stack.budgets(budget("each", "execution", max_usd=1, action="pause", self_approve_usd=1))
    async with book.run() as run:
        await pay(run, 1)
        approval = await paused(run)
        with pytest.raises(InvalidInputError, match=r"approve \$1 more"):
            await book.approve(approval, 2)
        await book.approve(approval, user="alice")
        await pay(run, 1)
        with pytest.raises(InvalidInputError, match=r"approve \$0 more"):
            await book.approve(await paused(run))


async def test_an_operators_stop_aborts_but_never_refuses_clean_up(stack, book):
    async with book.run(tenant="acme", thread="chat") as run:
        with cleanup():
            undo = asyncio.create_task(pay(run, 2, seconds=1))
        with pytest.raises(StoppedError, match="thread chat was stopped"):
            async with run.call(service="tool", max_usd=1):
                stack.cli("stop", "--tenant", "acme", "--thread", "chat")
                await asyncio.sleep(60)
        await undo
        await pay(run, 3, cleanup=True)
        with pytest.raises(StoppedError):
            await run.check()
    assert stack.sql("select sum(cost_usd) from finance.usage where cleanup") == [(5,)]
