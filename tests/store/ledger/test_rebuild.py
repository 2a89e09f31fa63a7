"""All that decides money or admission follows from the log: verified, and rebuilt from nothing."""

from decimal import Decimal

import psycopg
import pytest

from costbook.store.admission import approvals, grants
from costbook.store.finance import proof
from costbook.store.ledger import verification
from tests.support.history import BUDGETS, History, answers, rebuild_from_nothing

RECORDS = {
    "setting_changes": "actor",
    "grants": "actor",
    "approval_requests": "at",
    "approval_decisions": "actor",
    "executions": "app",
    "run_limits": "at",
}


@pytest.mark.parametrize("seed", range(4))
async def test_every_projection_is_rebuilt_from_nothing(desk, seed):
    await History(desk, seed).make(220)
    before = await answers(desk)
    await rebuild_from_nothing(desk)
    assert await answers(desk) == before


def without(note):
    return f"counters set notes = (notes::jsonb - '{note}')::text where notes like '%%\"{note}\"%%'"


EDITS = [
    "update costbook.counters set granted_usd = 999999 where budget = 'plan'",
    "update costbook.counters set granted_calls = 0",
    "update costbook.counters set tenant = 'other' where budget = 'plan'",
    "update costbook.counters set period_end = now() where budget = 'plan'",
    "update costbook.counters set notes = 'oops' where budget = ''",
    *(f"update costbook.{without(note)}" for note in ("budget", "run", "others", "approval")),
    *(f"update costbook.{without(note)}" for note in ("rejected", "self_approved_usd")),
    "delete from costbook.counters where budget = ''",
    "update costbook.settings set value = value || '{\"max_usd\": 1}' where kind = 'budget'",
    "update costbook.settings set value = '{\"scope\": 7}' where kind = 'budget'",
    "update costbook.settings set source = 'cli'",
    "delete from costbook.settings where kind = 'key'",
    "insert into costbook.settings values ('stop', '{tenant,acme,acme}', '{}', 'cli', 1)",
    "update costbook.approvals set status = 'pending'",
    "update costbook.approvals set granted = 50",
    "insert into costbook.approvals (id, counter, body) values ('made-up', '', '{}')",
    "update costbook.folded set timezone = 'Asia/Tokyo'",
    "update costbook.threads set calls = 0",
]


async def test_a_hand_edit_fails_verify_and_is_undone(desk):
    await History(desk, 1).make(220)
    assert (await desk.admit(99, tenant="initech", user="di")).code == "limit.budget"
    assert (await desk.admit(9, tenant="initech", user="di")).approval
    before = await answers(desk)
    for edit in EDITS:
        desk.sql(edit)
        assert (await proof.verify(desk.db)).differences, edit
        await proof.rebuild(desk.db, "ada")
        assert (await proof.verify(desk.db)).differences == 0, edit
    assert await answers(desk) == before


@pytest.mark.parametrize(("table", "column"), RECORDS.items())
async def test_a_record_cannot_be_changed(desk, table, column):
    for statement in (
        f"update costbook.{table} set {column} = {column}",
        f"delete from costbook.{table}",
    ):
        with pytest.raises(psycopg.errors.RestrictViolation):
            desk.sql(statement)


async def test_a_grant_and_an_exhausted_run_outlive_their_counters(desk):
    desk.budgets(BUDGETS.replace('"pause"', '"stop"').replace("self_approve", "# "))
    await grants.grant(desk.db, "plan", "acme", {"usd": 50}, actor="ada")
    await desk.start("r1", 2, tenant="acme")
    await desk.spend(2, tenant="acme", execution="r1")
    desk.sql("truncate costbook.counters, costbook.settings")
    failed = desk.stack.cli("verify", check=False)
    assert failed.returncode == 1 and "granted_usd is 0, and the log gives 50" in failed.stdout
    desk.run("rebuild")
    assert (await desk.check(tenant="acme")).remaining_usd == Decimal(88)
    assert (await desk.admit(1, tenant="acme", execution="r1")).code == "limit.budget"


async def test_an_approval_that_is_decided_during_a_rebuild_stays_closed(desk, monkeypatch):
    desk.budgets(BUDGETS)
    id = (await desk.admit(9, tenant="acme", user="ada")).approval.id
    desk.sql("truncate costbook.counters")
    verify = verification.verify

    async def interrupted(db):
        monkeypatch.setattr(verification, "verify", verify)
        found = await verify(db)
        await approvals.decide(db, id, accept=True, amount=1, actor="ada")
        return found

    monkeypatch.setattr(verification, "verify", interrupted)
    await proof.rebuild(desk.db, "ada")
    await desk.verify()
    assert (await desk.admit(9, tenant="acme", user="ada")).approval.id != id
