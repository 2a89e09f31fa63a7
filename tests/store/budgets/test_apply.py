"""Changing budgets, and what follows for their counters."""

import asyncio
import itertools
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from costbook.core.budgets.file import read_budgets
from costbook.core.faults import FaultsError
from costbook.store import config, database
from costbook.store.budgets import edits, listing
from costbook.store.budgets.recount import Recount
from costbook.store.ledger import verification

OPEN = 'uncapped = ["app", "execution"]\n'
PLAN = '[budgets.plan]\nscope = "tenant"\nperiod = "year"\nmax_usd = 5\n'


def summary(applied):
    return [(each.action, *each.name) for each in applied.differences if each.kind != "policy"]


async def test_apply_shows_the_difference_and_a_dry_run_changes_nothing(desk):
    desk.run("budgets", "apply", desk.file(OPEN + PLAN + "keys.acme.max_usd = 40"))
    file = desk.file(OPEN + PLAN.replace("5", "7.5") + "keys.beta.exempt = true")
    difference = [
        "~ budget plan: max_usd $5 -> $7.50",
        "+ key beta of plan: exempt true",
        "- key acme of plan: max_usd $40",
    ]
    assert desk.run("budgets", "apply", file, "--dry-run").splitlines()[:-1] == difference
    assert (await desk.check(tenant="acme")).remaining_usd == 40
    assert desk.run("budgets", "apply", file).splitlines() == [*difference, "Made 3 changes."]
    assert (await desk.check(tenant="acme")).remaining_usd == Decimal("7.5")
    assert (await desk.check(tenant="beta")).remaining_usd is None
    assert desk.run("budgets", "apply", file) == "Nothing to change.\n"


async def test_a_file_with_a_fault_changes_nothing(desk):
    file = desk.file(OPEN + PLAN + '[budgets.b]\nscope = "user"\nmax_usd = "five"\nperod = "day"')
    for command in ("check", "apply"):
        error = desk.refusal("budgets", command, file)
        assert "budgets.b.max_usd" in error and "did you mean period? [field.unknown]" in error
    assert (await config.load(desk.db)).revision == 0
    assert "1 budget" in desk.run("budgets", "check", desk.file(OPEN + PLAN))


async def test_a_file_does_not_undo_what_was_set_through_the_api(desk):
    text = OPEN + PLAN + "keys.acme.max_usd = 40\n"
    desk.budgets(text)
    await desk.editor.set_key("plan", "acme", {"max_usd": 90})
    await desk.editor.set_key("plan", "beta", {"max_usd": 20})
    await desk.editor.set_budget("extra", {"scope": "user", "max_usd": 1})
    output = desk.run("budgets", "apply", desk.file(text))
    assert "! key acme of plan: stays as set through the API" in output and "--overwrite" in output
    assert (await desk.check(tenant="acme")).remaining_usd == 90
    desk.run("budgets", "apply", desk.file(text), "--overwrite")
    assert (await desk.check(tenant="acme")).remaining_usd == 40
    assert (await desk.check(tenant="beta")).remaining_usd == 20
    assert (await desk.check(tenant="beta", user="ann")).remaining_usd == 1


async def test_a_file_that_agrees_takes_a_setting_over(desk):
    desk.budgets(PLAN)
    await desk.editor.set_key("plan", "acme", {"max_usd": 40})
    assert summary(desk.budgets(PLAN + "keys.acme.max_usd = 40")) == []
    assert summary(desk.budgets(PLAN)) == [("remove", "plan", "", "acme")]


async def test_renaming_a_budget_does_not_lose_the_keys_set_through_the_api(desk):
    desk.budgets(PLAN)
    await desk.editor.set_key("plan", "acme", {"max_usd": 40})
    file = desk.file(OPEN + PLAN.replace("plan", "tier"))
    assert "[keys.in_use]" in desk.refusal("budgets", "apply", file)
    desk.run("budgets", "apply", file, "--overwrite")
    assert (await config.load(desk.db)).of("key") == {}


async def test_a_file_must_fit_with_what_the_api_has_set(desk):
    await desk.editor.set_budget("mine", {"scope": "execution", "max_usd": 1})
    with pytest.raises(FaultsError, match=r"default\.repeated"):
        desk.budgets('[budgets.theirs]\nscope = "execution"\nmax_usd = 2')


async def test_no_single_change_removes_a_cap(desk):
    desk.budgets(PLAN)
    for change in (
        desk.editor.delete_budget("plan"),
        desk.editor.set_budget("plan", {"action": "warn"}, merge=True),
        desk.editor.set_policy({"uncapped": []}),
    ):
        with pytest.raises(FaultsError, match=r"cap\.missing"):
            await change
    desk.run("budgets", "policy", "--uncapped", "app,tenant,execution", "--require", "user")
    desk.run("budgets", "delete", "plan")
    assert (await desk.check()).code == "attribute.required"
    assert (await desk.check(user="ann")).remaining_usd is None


async def test_a_form_s_faults_are_placed_at_its_fields(desk):
    with pytest.raises(FaultsError) as caught:
        await desk.editor.set_budget("run", {"scope": "app", "max_usd": "x", "period": "eon"})
    assert {fault.place for fault in caught.value.faults} == {"name", "max_usd", "period"}


async def test_a_new_budget_starts_from_its_period_s_events_and_holds(desk):
    await desk.spend(2, tenant="acme")
    await desk.spend(50, tenant="acme", occurred_at=datetime.now(UTC) - timedelta(days=400))
    await desk.abandon(1, tenant="acme")
    assert desk.budgets(PLAN).recounted == ["plan"]
    assert (await desk.check(tenant="acme")).remaining_usd == 2
    assert desk.budgets(PLAN.replace("5", "6")).recounted == []
    await desk.verify()


async def test_an_hour_budget_skips_history_and_keeps_its_start(desk):
    await desk.spend(3, occurred_at=datetime.now(UTC) - timedelta(hours=5))
    hourly = PLAN.replace("year", "hour")
    desk.budgets(hourly)
    since = (await config.load(desk.db)).budgets["plan"].since
    assert since.minute == 0 and datetime.now(UTC) - since < timedelta(minutes=61)
    desk.budgets(hourly.replace("5", "6"))
    assert (await config.load(desk.db)).budgets["plan"].since == since
    assert desk.sql("select count(*) from costbook.counters") == [(0,)]
    await desk.verify()


async def test_a_workflow_s_budget_takes_its_unattributed_spend_from_the_default(desk):
    default = '[budgets.default]\nscope = "execution"\nmax_usd = 5\n'
    desk.budgets(default)
    await desk.spend(1, workflow="review")
    desk.budgets(default + '[budgets.own]\nscope="execution"\nmatch.workflow="review"\nmax_usd=1')
    await desk.verify()
    desk.budgets(default)
    await desk.verify()


async def test_budgets_are_reshaped_rightly_while_events_keep_arriving(desk):
    spent, running = 0, True

    async def traffic():
        nonlocal spent
        while running:
            fields = {"tenant": f"t{spent % 3}", "user": f"u{spent % 5}", "tags": {"team": "a"}}
            await desk.admit("0.001", id=f"e{spent}", execution=f"x{spent % 7}", **fields)
            await desk.spend("0.001", id=f"e{spent}", execution=f"x{spent % 7}", **fields)
            spent += 1

    task = asyncio.create_task(traffic())
    shapes = [
        'scope="user"\nperiod="day"',
        'scope="user"\nperiod="day"\ntimezone="Asia/Kathmandu"',
        'scope="tag:team"\nperiod="minute"',
        'scope="execution"\nmatch.tenant="t1"',
        'scope="user"\nperiod="month"\nmatch.tenant=["t0","t2"]',
        'scope="tenant"',
    ]
    async with database.connect(desk.stack.database_url) as db:
        for name, shape in itertools.product("ab", shapes):
            text = f'uncapped=["app","tenant","execution"]\n[budgets.{name}]\nmax_usd=9\n{shape}'
            before = spent
            await edits.apply(db, read_budgets(text.encode()), actor="test")
            assert (await verification.verify(db)).differences == []
            while spent < before + 3 and not task.done():
                await asyncio.sleep(0.005)
    running = False
    await task
    total = desk.sql("select sum(spent_usd) from costbook.counters where budget = 'b'")
    assert total == [(Decimal(spent) / 1000,)]
    await desk.verify()


async def test_an_event_between_the_recount_and_the_lock_counts_once(desk, monkeypatch):
    await desk.spend(2, tenant="acme")
    write_ahead = Recount.write_ahead

    async def interrupted(*arguments):
        await write_ahead(*arguments)
        await desk.spend(1, tenant="acme")

    monkeypatch.setattr(Recount, "write_ahead", interrupted)
    async with database.connect(desk.stack.database_url) as db:
        await edits.apply(db, read_budgets((OPEN + PLAN).encode()), actor="test")
    assert (await desk.check(tenant="acme")).remaining_usd == 2
    await desk.verify()


async def test_a_change_between_the_recount_and_the_lock_is_noticed(desk, monkeypatch):
    desk.budgets(PLAN)
    await desk.spend(2, tenant="acme")
    start = Recount.start

    async def interrupted(self, db):
        monkeypatch.setattr(Recount, "start", start)
        await start(self, db)
        desk.budgets(PLAN.replace("year", "month"))

    monkeypatch.setattr(Recount, "start", interrupted)
    fields = {"scope": "tenant", "period": "year", "max_usd": 9}
    assert (await desk.editor.set_budget("plan", fields)).recounted == ["plan"]
    assert (await desk.check(tenant="acme")).remaining_usd == 7
    await desk.verify()


async def test_lowering_below_spent_exhausts_just_those_counters(desk):
    desk.budgets(PLAN + "keys.big.max_usd = 100\nkeys.staff.exempt = true")
    for tenant, usd in (("acme", 3), ("small", 1), ("big", 3), ("staff", 3)):
        await desk.spend(usd, tenant=tenant)
    await desk.editor.set_budget("plan", {"max_usd": 2}, merge=True)
    assert [notice["tenant"] for notice in desk.notices("exhausted")] == ["acme"]
    await desk.editor.set_key("plan", "big", {"max_usd": 3})
    assert [notice["tenant"] for notice in desk.notices("exhausted")] == ["acme", "big"]
    assert desk.notices("changed")[-1]["tenant"] == "big"
    assert (await desk.check(tenant="acme")).aborts
    assert len(desk.notices("exhausted")) == 2


async def test_many_keys_are_applied_listed_in_pages_and_summarised(desk):
    keys = "".join(f"keys.t{number:04}.max_usd = {number}\n" for number in range(2000))
    output = desk.run("budgets", "apply", desk.file(OPEN + PLAN + keys))
    assert "+ and 1,950 more keys" in output and len(output.splitlines()) < 60
    page = await listing.list_keys(desk.db, "plan", after=("", "t1997"))
    assert [(each.key, each.rule.max_usd) for each in page] == [("t1998", 1998), ("t1999", 1999)]
    assert [each.key for each in await listing.list_keys(desk.db, "plan", tenant="t0007")] == [
        "t0007"
    ]
