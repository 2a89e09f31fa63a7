"""What each release stored still opens whole. Never change or remove a release's folder."""

import os
import shutil
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import pytest

from costbook.sdk import AsyncClient, BudgetPausedError
from tests.released.make import OLD_EVENT
from tests.support.history import in_dump
from tests.support.stack import Stack
from tests.support.workers import pay, raw

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/ledger.dump"))
TOTAL = "select sum(cost_usd), sum(calls) from finance.entries"


def test_there_is_a_release():
    assert RELEASES


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def restored(release, private_folder, empty_database_url, nats, monkeypatch):
    stack = Stack(private_folder, empty_database_url, nats)
    for name, value in stack.env.items():
        monkeypatch.setenv(name, value)
    try:
        stack.cli("restore", release / "ledger.dump")
        stack.cli("migrate")
        stack.start("ledger")
        stack.start("enforcer")
        yield stack
    finally:
        stack.close()


async def test_the_database_migrates_verifies_and_goes_on(restored):
    assert "1 closed month" in restored.cli("verify").stdout
    assert restored.sql(TOTAL) == [(9, 6)]
    [(hold,)] = restored.sql("select id from costbook.holds")
    async with raw(restored) as other, AsyncClient() as book:
        old = OLD_EVENT | {"occurred_at": OLD_EVENT["occurred_at"].isoformat()}
        assert await other.statuses(old) == ["duplicate"]
        await other.send({"id": hold, "tenant": "acme", "service": "slow", "cost_usd": 1})
        assert (await book.check(tenant="acme")).remaining_usd == 90
        assert (await book.check(tenant="globex")).code == "limit.stopped"
        with pytest.raises(BudgetPausedError) as paused:
            await pay(book, 1, tenant="acme", execution="job")
        restored.cli("approvals", "approve", paused.value.approval.id)
        await pay(book, 1, tenant="acme", execution="job")
    restored.verify()


def test_a_closed_month_exports_as_it_did_and_the_rest_has_list_costs(restored):
    [(month, digest)] = restored.sql("select month, digest from finance.closed_months")
    restored.cli("prices", "discount", "house:*", "10")
    text = restored.cli("export", "--format", "csv", "--month", f"{month:%Y-%m}").stdout
    assert digest.endswith(sha256(text.encode()).hexdigest())
    (file := restored.folder / "month.csv").write_text(text)
    assert "Imported 0 rows" in restored.cli("import", file).stdout
    for view in ("entries", "daily_spend"):
        assert restored.sql(f"select sum(list_cost_usd) from finance.{view}") == [(9,)]


def test_the_spool_drains(release, restored):
    shutil.copytree(release / "spool", os.environ["COSTBOOK_SPOOL_DIR"], dirs_exist_ok=True)
    restored.cli("spool", "drain")
    assert restored.sql(TOTAL) == [(Decimal("9.25"), 7)]
    assert len(restored.sql("select 1 from costbook.quarantine")) == 1


def test_it_is_archived_restored_and_erased(restored):
    limits = "select budget, limit_usd, spent_usd from finance.budget_actuals order by 1, 2, 3"
    before = restored.sql(limits)
    restored.cli("archive", "move", restored.folder, "--before", "2026-12")
    assert in_dump(restored, "\told\t") == {}
    restored.verify()
    restored.cli("archive", "restore", "2026-11")
    restored.cli("erase", "--tenant", "acme", "--yes")
    assert in_dump(restored, "acme", "\tchat\t", "émoji") == {}
    restored.cli("archive", "move", restored.folder, "--before", "2026-12")
    restored.verify()
    restored.sql("truncate costbook.counters, costbook.approvals, costbook.rollups")
    restored.cli("rebuild")
    assert (restored.sql(TOTAL), restored.sql(limits)) == ([(9, 6)], before)
