"""Grants as records, and budgets as they were."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from costbook.core.faults import FaultsError
from costbook.store import database
from costbook.store.admission import approvals, granted, grants, stops
from costbook.store.reports import status
from costbook.store.reports.past import status_at

PLAN = """
uncapped = ["app", "tenant"]
[budgets.plan]
scope = "tenant"
period = "year"
max_usd = 80
[budgets.job]
scope = "execution"
max_usd = 2
action = "pause"
"""
LIMITS = "select key, limit_usd from finance.budget_actuals where budget = 'plan'"


async def test_a_grant_is_listed_and_reversed_once(desk):
    desk.budgets(PLAN)
    said = desk.run("budgets", "grant", "plan", "--key", "acme", "--usd", 50, "--reason", "launch")
    assert "costbook grants reverse 1" in said
    await desk.spend(100, tenant="acme")
    (grant,) = desk.json("grants", "list")
    assert (grant["usd"], grant["actor"], grant["reason"]) == ("50", "ada", "launch")
    assert "$50 less" in desk.run("grants", "reverse", 1, "--reason", "unpaid")
    assert (await desk.check(tenant="acme")).aborts
    assert desk.notices("exhausted")[-1]["state"]["limit"] == "80"
    assert desk.json("grants", "list") == []
    assert "reversed by ada" in desk.run("grants", "list", "--all")
    assert "already reversed, by ada" in desk.refusal("grants", "reverse", 1)
    assert "no grant 2" in desk.refusal("grants", "reverse", 2)
    await desk.verify()


async def test_two_people_reverse_one_grant_at_once(desk):
    desk.budgets(PLAN)
    id, _ = await grants.grant(desk.db, "plan", "acme", {"usd": 50}, actor="ada")

    async def reverse(actor):
        async with database.connect(desk.stack.database_url) as db:
            return await granted.reverse(db, id, actor=actor)

    ends = await asyncio.gather(reverse("ada"), reverse("bo"), return_exceptions=True)
    first, second = sorted(ends, key=lambda end: isinstance(end, Exception))
    assert f"already reversed, by {first.reversed_by}" in str(second)
    assert (await desk.check(tenant="acme")).remaining_usd == 80


async def test_another_period_is_refused_while_it_would_lose_a_grant(desk):
    desk.budgets(PLAN)
    id, _ = await grants.grant(desk.db, "plan", "acme", {"usd": 50}, actor="ada")
    with pytest.raises(FaultsError, match="would lose 1 active grant"):
        await desk.editor.set_budget("plan", {"period": "month"}, merge=True)
    await desk.editor.set_budget("plan", {"match": {"app": "default"}}, merge=True)
    assert (await desk.check(tenant="acme")).remaining_usd == 130
    await granted.reverse(desk.db, id, actor="ada")
    await desk.editor.set_budget("plan", {"period": "month"}, merge=True)
    await desk.verify()


async def test_a_budget_that_is_deleted_and_added_again_has_no_grants(desk):
    desk.budgets(PLAN)
    await grants.grant(desk.db, "plan", "acme", {"usd": 50}, actor="ada")
    await desk.editor.delete_budget("plan")
    desk.budgets(PLAN)
    assert (await desk.check(tenant="acme")).remaining_usd == 80
    assert [each.status for each in await granted.list_grants(desk.db)] == ["ended"]
    assert "has ended" in desk.refusal("grants", "reverse", 1)
    await desk.verify()


async def test_a_past_period_keeps_the_limit_that_it_ended_with(desk):
    def backdate(years):
        desk.sql(
            "set session_replication_role = replica; update costbook.setting_changes"
            f" set at = at - interval '{years} years' where at > now() - interval '1 day'"
        )

    desk.budgets(PLAN)
    backdate(2)
    await desk.editor.set_budget("plan", {"max_usd": 90}, merge=True)
    await desk.editor.set_key("plan", "globex", {"max_usd": 7})
    backdate(1)
    await desk.editor.set_budget("plan", {"max_usd": 200}, merge=True)
    await desk.editor.delete_key("plan", "globex")
    now = datetime.now(UTC)
    for years in range(4):
        at = datetime(now.year - years, 1, 1, tzinfo=UTC)
        for tenant in ("acme", "globex"):
            await desk.spend(1, tenant=tenant, occurred_at=at)
    limits = [limit for _, limit in desk.sql(f"{LIMITS} order by key, period_start")]
    assert limits == [80, 80, 90, 200, 80, 80, 7, 200]


async def test_status_at_an_earlier_time_is_what_status_said_then(desk):
    desk.budgets(PLAN)
    said = []

    async def note():
        now = await status.status(desk.db)
        said.append((datetime.now(UTC), now))

    await desk.start("r1", 3, tenant="acme")
    await desk.spend(2, tenant="acme", execution="r1")
    await desk.spend(5)
    await note()
    paused = await desk.check(tenant="acme", execution="r1")
    await grants.grant(desk.db, "plan", "acme", {"usd": 50}, actor="ada")
    await stops.stop(desk.db, "tenant", "default", actor="ada", reason="runaway")
    await note()
    await approvals.decide(desk.db, paused.approval.id, accept=True, actor="ada")
    await desk.start("r1", 1, tenant="acme")
    await granted.reverse(desk.db, 1, actor="ada")
    await stops.undo(desk.db, "tenant", "default", actor="ada")
    await desk.editor.set_budget("plan", {"max_usd": 9, "period": "month"}, merge=True)
    await desk.spend(1, tenant="acme", occurred_at=datetime.now(UTC) - timedelta(seconds=30))
    await note()
    for at, then in said:
        past = await status_at(desk.db, at)
        assert (past.budgets, past.attention) == (then.budgets, then.attention)
        assert (past.approvals, past.stops) == (then.approvals, then.stops)
    at = said[1][0].isoformat()
    (plan,) = desk.json("status", "plan", "--at", at, "--tenant", "acme")["budgets"]
    assert [Decimal(each["limits"][0]["state"]["limit"]) for each in plan["counters"]] == [130]
    assert "$2 of $130" in desk.run("status", "--at", at, "--key", "acme")
    assert "in the future" in desk.refusal("status", "--at", "2999-01-01")


async def test_a_reversed_grant_that_is_sent_again_says_so(desk):
    desk.budgets(PLAN)
    grant = "budgets", "grant", "plan", "--key", "acme", "--usd", 50, "--id", "invoice-1"
    desk.run(*grant)
    desk.run("grants", "reverse", 1)
    assert "is now reversed" in desk.run(*grant)
    assert "at that time" in desk.refusal("status", "plan", "--at", "1d")
    desk.sql("delete from costbook.folded")
    assert "costbook rebuild" in desk.refusal("report")
