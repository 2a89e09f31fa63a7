"""Keys, grants, approvals, stops, holds and the audit log, as an operator uses them."""

from datetime import UTC, datetime
from decimal import Decimal
from unittest.mock import ANY

import pytest

from costbook.core.admission.requests import Approve
from costbook.store import audit
from costbook.store.admission import approvals

PLAN = '[budgets.plan]\nscope = "tenant"\nperiod = "year"\nmax_usd = 5\n'
USERS = '[budgets.users]\nscope = "user"\nperiod = "year"\nmax_usd = 2\n'
PAUSING = PLAN + 'action = "pause"\n'
EXECUTIONS = '[budgets.each]\nscope = "execution"\nmax_usd = 1\naction = "pause"\n'


async def test_set_and_unset_a_key(desk):
    desk.budgets(USERS)
    key = ("users", "--key", "ann", "--tenant", "acme")
    desk.run("budgets", "set", *key, "--max-usd", "$7")
    desk.run("budgets", "set", *key, "--max-calls", "3")
    rule = {"max_usd": "7", "max_calls": 3}
    assert desk.json("budgets", "list", "users") == [
        {"tenant": "acme", "key": "ann", "rule": rule, "source": "cli", "etag": ANY}
    ]
    assert (await desk.check(tenant="acme", user="ann")).remaining_usd == 7
    assert (await desk.check(tenant="beta", user="ann")).remaining_usd == 2
    desk.run("budgets", "set", *key, "--exempt")
    assert "exempt true" in desk.run("budgets", "list", "users")
    assert await desk.admit(1000, tenant="acme", user="ann")
    desk.run("budgets", "unset", *key)
    assert (await desk.check(tenant="acme", user="ann")).remaining_usd == 2
    assert "no rule" in desk.refusal("budgets", "unset", *key)


async def test_set_and_unset_a_budget_s_fields(desk):
    options = ("--scope", "app", "--max-usd", "3", "--max-calls", "9", "--match", "model=openai/o3")
    assert "period none" in desk.run("budgets", "set", "o3", *options)
    desk.run("budgets", "unset", "o3", "--field", "max-calls")
    listed = desk.run("budgets", "list")
    assert "match.provider [openai]" in listed and "max_calls" not in listed
    assert not await desk.admit(4, model="o3")
    assert await desk.admit(4, model="azure:o3")
    assert "--key" in desk.refusal("budgets", "set", "o3", "--tenant", "acme", "--max-usd", "9")
    assert "did you mean o3" in desk.refusal("budgets", "delete", "o3x")


async def test_a_grant_adds_to_one_key_in_one_period(desk):
    desk.budgets(USERS)
    await desk.spend(2, tenant="acme", user="ann")
    grant = ("budgets", "grant", "users", "--key", "ann")
    assert "$1.50 is left" in desk.run(*grant, "--usd", "1.5", "--reason", "demo day")
    desk.run(*grant, "--usd", "10", "--on", f"{datetime.now(UTC).year + 1}-06-01")
    assert (await desk.check(tenant="acme", user="ann")).remaining_usd == Decimal("1.5")
    assert "demo day" in desk.run("audit", "--action", "grant")
    assert "no max_tokens" in desk.refusal(*grant, "--tokens", "5")
    assert "has ended" in desk.refusal(*grant, "--usd", "1", "--on", "2020-01-01")
    assert "usd" in desk.refusal(*grant, "--usd", "-1")
    await desk.spend(1, tenant="beta", user="ann")
    assert "several tenants" in desk.refusal(*grant, "--usd", "1")
    await desk.verify()


async def test_only_a_grant_alters_a_running_execution(desk):
    desk.budgets(EXECUTIONS + '[budgets.visits]\nscope = "caller"\nmax_calls = 1')
    await desk.spend("0.5", tenant="acme", execution="x", caller="search")
    assert "keep their amounts" in desk.run("budgets", "set", "each", "--max-usd", "50")
    desk.run("budgets", "grant", "each", "--key", "x", "--usd", "2")
    assert (await desk.check(tenant="acme", execution="x")).remaining_usd == Decimal("2.5")
    assert not await desk.check(tenant="acme", execution="x", caller="search")
    desk.run("budgets", "grant", "visits", "--key", "search", "--execution", "x", "--calls", "1")
    assert await desk.check(tenant="acme", execution="x", caller="search")
    assert "no tenant has" in desk.refusal("budgets", "grant", "each", "--key", "y", "--usd", "2")


async def test_a_grant_to_an_execution_that_is_older_than_its_budget(desk):
    await desk.spend(1, execution="x")
    desk.budgets(EXECUTIONS)
    assert "$2 is left" in desk.run("budgets", "grant", "each", "--key", "x", "--usd", "2")


async def test_approve(desk):
    desk.budgets(PAUSING)
    await desk.spend(5, tenant="acme")
    id = (await desk.admit(1, tenant="acme")).approval.id
    assert id in desk.run("approvals", "list")
    for _ in range(2):
        assert "$5 more" in desk.run("approvals", "approve", id)
    assert (await desk.check(tenant="acme")).remaining_usd == 5
    assert "already approved" in desk.refusal("approvals", "reject", id)
    assert desk.json("approvals", "list") == []
    assert desk.json("approvals", "list", "--all")[0]["decided_by"] == "ada"
    assert "no approval" in desk.refusal("approvals", "approve", "nothing")


async def test_a_second_approval_of_another_amount_is_told_the_first(desk):
    desk.budgets(PAUSING)
    await desk.spend(5, tenant="acme")
    id = (await desk.admit(3, tenant="acme")).approval.id
    for _ in range(2):
        assert "too little" in desk.run("approvals", "approve", id, "--amount", "1")
    refusal = desk.refusal("approvals", "approve", id, "--amount", "50")
    assert "already approved, for $1, by ada" in refusal

    end_user = Approve(id=id, tenant="acme", accept=True, usd=Decimal(2))
    assert await approvals.answer_approve(desk.db, desk.cache, end_user)
    assert (await desk.check(tenant="acme")).remaining_usd == 1
    again = (await desk.admit(3, tenant="acme")).approval.id
    assert "too little" not in desk.run("approvals", "approve", again, "--amount", "2")


async def test_approve_an_amount_for_a_limit_from_code(desk):
    desk.budgets(EXECUTIONS)
    await desk.start("x", "0.25")
    id = (await desk.admit("0.5", execution="x")).approval.id
    desk.run("approvals", "approve", id, "--amount", "$0.30")
    assert (await desk.admit("0.5", execution="x")).remaining_usd == Decimal("0.55")


async def test_a_rejection_stands_though_the_limit_moved_while_it_waited(desk):
    desk.budgets(PAUSING)
    await desk.spend(9, tenant="acme")
    id = (await desk.admit(1, tenant="acme")).approval.id
    await desk.editor.set_key("plan", "acme", {"max_usd": 6})
    desk.run("approvals", "reject", id)
    assert (await desk.admit(1, tenant="acme")).outcome == "refused"


async def test_a_grant_of_something_else_leaves_an_approval_open(desk):
    desk.budgets(PAUSING + "max_calls = 10")
    await desk.admit(6, tenant="acme")
    desk.run("budgets", "grant", "plan", "--key", "acme", "--calls", "1")
    assert len(desk.json("approvals", "list")) == 1
    desk.run("budgets", "grant", "plan", "--key", "acme", "--usd", "1")
    assert desk.json("approvals", "list", "--all")[0]["granted"] == "1"


@pytest.mark.parametrize(
    "after",
    [
        PAUSING.replace("5", "6"),
        PAUSING + "keys.acme.exempt = true",
        PAUSING.replace("year", "month"),
        PLAN,
        "",
    ],
)
async def test_an_approval_with_nothing_left_to_decide_is_withdrawn(desk, after):
    desk.budgets(PAUSING)
    first = (await desk.admit(6, tenant="acme")).approval.id
    desk.budgets(after)
    assert [each.status for each in await approvals.list_approvals(desk.db)] == ["withdrawn"]
    desk.budgets(PAUSING)
    assert (await desk.admit(6, tenant="acme")).approval.id != first


async def test_an_execution_s_approval_outlives_its_budget(desk):
    desk.budgets(EXECUTIONS)
    id = (await desk.admit(2, execution="x")).approval.id
    desk.budgets("")
    desk.run("approvals", "approve", id)
    assert await desk.admit(2, execution="x")


async def test_an_end_user_is_held_to_the_allowance_in_force(desk):
    desk.budgets(PAUSING + "self_approve_usd = 9")
    id = (await desk.admit(6, tenant="acme")).approval.id
    desk.budgets(PAUSING + "self_approve_usd = 2")

    def approve(tenant, usd):
        return approvals.answer_approve(desk.db, desk.cache, Approve(id, tenant, usd=Decimal(usd)))

    assert (await approve("beta", 1)).code == "not_found"
    assert (await approve("acme", 3)).code == "invalid"
    assert await approve("acme", 2)
    assert await desk.admit(7, tenant="acme")


async def test_stop_finds_the_tenant_and_can_be_undone(desk):
    await desk.start("x", tenant="acme")
    assert "of tenant acme" in desk.run("stop", "--execution", "x", "--reason", "looping")
    refusal = await desk.check(tenant="acme", execution="child", ancestors=("x",))
    assert refusal.aborts and "looping" in refusal.message
    assert await desk.check(tenant="beta", execution="x")
    desk.run("stop", "--execution", "x", "--undo")
    assert await desk.check(tenant="acme", execution="x")
    assert "not stopped" in desk.refusal("stop", "--execution", "x", "--undo")


async def test_stop_never_silently_stops_nothing_or_the_wrong_thing(desk):
    assert "no tenant has" in desk.refusal("stop", "--thread", "t")
    await desk.admit(1, tenant="acme", thread="t")
    await desk.spend(1, tenant="beta", thread="t")
    assert '"acme", "beta"' in desk.refusal("stop", "--thread", "t")
    assert "name" in desk.refusal("stop", "--thread", "", "--tenant", "acme")
    assert "No call" not in desk.run("stop", "--thread", "t", "--tenant", "acme")
    assert not await desk.check(tenant="acme", thread="t")
    assert await desk.check(tenant="acme")
    assert "No call" not in desk.run("stop", "--tenant", "beta")
    assert "No call has come" in desk.run("stop", "--tenant", "acne")
    assert not await desk.check(tenant="acne")


async def test_holds_are_listed_and_cleared(desk):
    desk.budgets(PLAN)
    for tenant, id in (("acme", "a"), ("acme", "both"), ("beta", "both")):
        await desk.abandon(1, tenant=tenant, id=id)
    await desk.admit(1, tenant="acme", id="live")
    assert [hold["id"] for hold in desk.json("holds", "list", "--tenant", "acme")] == ["a", "both"]
    assert "no unsettled hold" in desk.refusal("holds", "clear", "a", "live")
    assert "several tenants" in desk.refusal("holds", "clear", "both")
    assert "1 hold, freeing $1" in desk.run("holds", "clear", "a")
    assert "1 hold" in desk.run("holds", "clear", "--all", "--tenant", "acme")
    assert (await desk.check(tenant="acme")).remaining_usd == 5
    assert "beta" in desk.run("holds", "list")
    assert desk.run("audit").count("clear hold") == 2
    await desk.verify()


async def test_the_audit_log_says_who_changed_what(desk):
    desk.budgets(PLAN)
    for tenant in ("acme", "acme", "beta"):
        await desk.editor.set_key("plan", tenant, {"max_usd": len(desk.json("audit"))})
    desk.run("stop", "--tenant", "acme")
    assert "max_usd 2 -> 3" in desk.run("audit", "acme", "--actor", "ada")
    records = await audit.list_records(desk.db, tenant="acme")
    assert [each.action for each in records] == ["set stop", "set key", "set key"]
    assert await audit.list_records(desk.db, tenant="acme", after=records[0].id) == records[1:]
