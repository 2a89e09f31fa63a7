"""Taking back a credit, or a whole import."""

import asyncio
import json

import pytest
from alembic import command

from costbook.core.errors import ConflictError, InvalidInputError
from costbook.store.database import connect
from costbook.store.finance import closing, import_reversal, importing
from costbook.store.finance.import_reversal import reverse_import
from costbook.store.finance.imports import list_imports
from costbook.store.ledger import corrections, credits
from costbook.store.migrate import alembic_config
from tests.support.books import BUDGETS, MONTH, START, WHO, event
from tests.support.stack import Stack

HEADER = "id,occurred_at,tenant,cost_usd\n"
FILE = HEADER + "".join(f"row-{n},2025-10-0{n},acme,{n}\n" for n in range(1, 6))
STANDING = "select coalesce(corrects, id), tenant, cost_usd from costbook.standing order by 1"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(importing, "_ROWS_PER_LOCK", 3)
    monkeypatch.setattr(import_reversal, "_ENTRIES_PER_LOCK", 2)


async def test_a_credit_is_posted_once_listed_and_reversed_once(books):
    books.stack.budgets(BUDGETS)
    await books.record(event("refund", "10", tenant="acme"))  # an event may share a credit's id
    post = ("correct", "credit", "4", "tenant=acme", "--date", "2025-10-01", "--id", "refund")
    assert "credits reverse refund" in books.cli(*post, "--reason", "outage").stdout
    assert "nothing was posted" in books.cli(*post, "--reason", "outage").stdout
    assert "another credit" in books.cli(*post, "user=bo", "--reason", "x", check=False).stderr
    assert (await books.total()).cost_usd == 6

    await closing.close(books.db, MONTH, actor="ana", force=True)
    reverse = ("credits", "reverse", "refund", "--reason", "a mistake")
    assert "$4 for tenant acme" in books.cli(*reverse, env={"COSTBOOK_ACTOR": "bo"}).stdout
    assert "already reversed, by bo" in books.cli(*reverse, check=False).stderr
    books.cli(*post, "--reason", "outage")
    assert ((await books.total()).cost_usd, (await books.total(month=MONTH)).cost_usd) == (10, 6)
    assert books.sql("select spent_usd from finance.budget_actuals") == [(10,)]
    assert books.sql(STANDING) == [("refund", "acme", 10)]
    (listed,) = json.loads(books.cli("credits", "list", "--json").stdout)
    assert (listed["id"], listed["amount_usd"], listed["reversed_by"]) == ("refund", "4", "bo")
    assert "outage" in books.cli("credits", "list").stdout
    assert await books.verified()


async def test_a_reversed_credit_is_exported_and_imported(books, other_books):
    for tenant in ("acme", "globex"):
        await corrections.credit(books.db, 4, {"tenant": tenant}, at=START, id="c", **WHO)
    with pytest.raises(InvalidInputError, match="tenant"):
        await credits.reverse(books.db, "c", tenant=None, **WHO)
    await credits.reverse(books.db, "c", tenant="acme", **WHO)
    for added in (3, 0):
        assert (await other_books.load(await books.exported())).added == added
    assert await other_books.costs("tenant") == await books.costs("tenant")
    assert (await other_books.total()).cost_usd == -4
    with pytest.raises(ConflictError):
        await credits.reverse(other_books.db, "c", tenant="acme", **WHO)


async def test_an_import_is_reversed_as_it_stands_and_nothing_else_is(books):
    books.stack.budgets(BUDGETS)
    await books.load(HEADER + "row-1,2025-10-01,acme,1")
    made = await books.load(FILE)
    await books.record(event("live", "100", tenant="acme"))
    await corrections.adjust(books.db, "row-2", "20", tenant=None, **WHO)
    await corrections.reassign(books.db, "row-3", {"tenant": "globex"}, tenant=None, **WHO)
    await corrections.void(books.db, "row-4", tenant=None, **WHO)
    await closing.close(books.db, MONTH, actor="ana", force=True)

    done = await reverse_import(books.db, made.id, **WHO)
    assert (done.entries, done.cost_usd, done.of.reversed_by) == (3, -28, "ana")
    assert books.sql(STANDING) == [("live", "acme", 100), ("row-1", "acme", 1)]
    assert (await books.total()).cost_usd == 101
    assert (await books.total(month=MONTH)).cost_usd == 129
    assert await books.verified()


async def test_a_reversal_that_is_cut_short_or_run_twice_at_once_adds_up(books):
    made = await books.load(FILE)

    def interrupt(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        await reverse_import(books.db, made.id, progress=interrupt, **WHO)
    assert (await books.total()).cost_usd == 12
    assert (await list_imports(books.db))[0].reversed_at is None
    async with connect(books.stack.database_url) as other:
        both = await asyncio.gather(
            *(reverse_import(db, made.id, **WHO) for db in (books.db, other))
        )
    assert sum(each.entries for each in both) == 3
    assert books.sql("select sum(cost_usd), sum(calls) from finance.entries") == [(0, 0)]
    assert len(books.sql("select 1 from costbook.audit where action = 'reverse import'")) == 1


async def test_an_imported_export_is_reversed_with_its_corrections_and_credits(books, other_books):
    await books.record(*(event(name, "5") for name in "abc"))
    await other_books.load(await books.exported())
    before = other_books.sql(STANDING)
    await books.record(event("new"), event("gone"))
    await corrections.adjust(books.db, "a", "7", tenant=None, **WHO)
    await corrections.reassign(books.db, "a", {"tenant": "acme"}, tenant=None, **WHO)
    await corrections.adjust(books.db, "new", "8", tenant=None, **WHO)
    for id in ("b", "gone"):
        await corrections.void(books.db, id, tenant=None, **WHO)
    for id in ("kept", "undone"):
        await corrections.credit(books.db, 2, {}, at=START, id=id, **WHO)
    await credits.reverse(books.db, "undone", tenant=None, **WHO)

    made = await other_books.load(await books.exported())
    assert other_books.sql(STANDING) == books.sql(STANDING) != before
    for _ in range(2):
        await reverse_import(other_books.db, made.id, **WHO)
        assert other_books.sql(STANDING) == before
        assert (await other_books.total()).cost_usd == 15
    with pytest.raises(InvalidInputError, match="line 7: id: a correction"):
        await other_books.load(await books.exported(), id_prefix="x")
    assert await other_books.verified()


async def test_a_reversed_file_is_booked_again_only_under_new_ids(books, tmp_path):
    (file := tmp_path / "history.csv").write_text(FILE)
    assert "imports reverse 1`" in books.cli("import", file).stdout
    reverse = ("imports", "reverse", 1, "--reason", "the wrong zone")
    assert "5 rows costing $15" in books.cli(*reverse).stdout
    assert "nothing was left" in books.cli(*reverse).stdout
    assert "--id-prefix" in books.cli("import", file).stdout
    assert (await books.total()).cost_usd == 0
    for _ in range(2):
        books.cli("import", file, "--id-prefix", "2-")
    assert (await books.total()).cost_usd == 15
    _, second, first = books.cli("imports", "list").stdout.splitlines()
    assert "reversed by" in first and second.endswith("15.00")
    assert "no import 9" in books.cli("imports", "reverse", 9, *reverse[3:], check=False).stderr


def test_an_import_by_the_first_release_is_reversible_if_nothing_came_between(
    empty_database_url, private_folder, nats
):
    stack = Stack(private_folder, empty_database_url, nats)
    with alembic_config(empty_database_url) as alembic:
        command.upgrade(alembic, "0001")

    def commit(*ids):
        row = {"cost_usd": 1, "cost_source": "tool", "booked_month": MONTH}
        rows = [{"id": id, "occurred_at": START, "counted_at": START, **row} for id in ids]
        stack.sql("select costbook.put_entries(%s)", json.dumps(rows, default=str))

    def log_import(name, entries):
        detail = json.dumps({"entries": entries, "cost_usd": str(entries)})
        stack.sql("select costbook.put_audit('ana', 'import', %s, %s)", f'["{name}"]', detail)

    commit("live-1")
    commit("a-1", "a-2")
    commit("a-3")
    log_import("alone.csv", 3)
    commit("b-1", "b-2")
    commit("live-2")
    commit("b-3")
    log_import("mixed.csv", 3)
    commit("live-3")
    stack.cli("migrate")

    stack.cli("imports", "reverse", 1, "--reason", "x")
    assert (
        "did not record" in stack.cli("imports", "reverse", 2, "--reason", "x", check=False).stderr
    )
    left = [row[0] for row in stack.sql(STANDING)]
    assert left == ["b-1", "b-2", "b-3", "live-1", "live-2", "live-3"]
