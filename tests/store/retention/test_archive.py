"""An archived month keeps its totals and its ids, and its entries come back as they were."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from pyarrow import parquet

from costbook.cli.files import writing
from costbook.core.errors import InvalidInputError
from costbook.store.erasure import erase
from costbook.store.finance import archiving, closing, proof
from costbook.store.finance.export import export
from costbook.store.finance.reprice import reprice
from costbook.store.ledger import corrections, credits
from costbook.store.ledger.retired import ArchivedError
from costbook.store.reports import activity, past, threads
from costbook.store.reports.selection import Selection
from costbook.store.reports.spend import spend
from costbook.store.reports.status import Attention
from tests.support.books import MONTH, START, WHO, Books, event, varied_events
from tests.support.history import BUDGETS, History, answers, in_dump, rebuild_from_nothing

NOVEMBER = date(2025, 11, 1)
FOR_EVER = '[budgets.ever]\nscope = "tag:team"\nmax_usd = 100000\n'
ROWS = "select to_jsonb(entries), charges::text from costbook.entries order by seq"


@pytest.fixture
def books(desk):
    return Books(desk.db, desk.stack)


async def archive(books, month=MONTH, writing=writing):
    return await archiving.archive(books.db, month, books.stack.folder, writing, actor="ana")


async def busy_month(books):
    """A run of 40 calls, a second apart."""
    run = {"tenant": "acme", "user": "ada", "thread": "chat", "execution": "loop"}
    calls = [
        event(n, "0.5", START + timedelta(seconds=n), trace_id=f"trace-{n}", **run)
        for n in range(40)
    ]
    await books.record(*calls)
    await closing.close(books.db, MONTH, actor="ana")
    return calls


async def totals(desk):
    # Archived estimates can no longer be repriced, so they stop asking for attention.
    found = [each for each in await answers(desk) if not isinstance(each, Attention)]
    found += await threads.list_threads(desk.db)
    for by in (
        ["month", "tenant", "user"],
        ["hour", "model"],
        ["execution", "tag:team", "cost_source"],
    ):
        found += await spend(desk.db, Selection(), by, timezone="Asia/Kathmandu")
    sums = (
        "select booked_month, tenant, sum(cost_usd), sum(list_cost_usd), sum(calls),"
        " sum(input_tokens) from finance.entries group by 1, 2 order by 1, 2"
    )
    return (
        found
        + desk.sql(sums)
        + desk.sql("select id, spent_usd from costbook.counters where spent_calls > 0 order by 1")
    )


async def test_totals_stay_also_after_a_rebuild_and_the_entries_come_back(desk, books):
    await books.record(*varied_events(400, seed=3, days=0.02))
    await books.seed()
    await History(desk, 0, BUDGETS + FOR_EVER).make(120)
    before, rows, exported = await totals(desk), desk.sql(ROWS), await books.exported(month=MONTH)
    assert in_dump(desk.stack, "3-399")

    moved = await archive(books)
    assert moved.summaries < moved.entries == parquet.read_table(moved.path).num_rows
    assert in_dump(desk.stack, "\t3-399\t") == {}
    assert await totals(desk) == before
    await rebuild_from_nothing(desk)
    assert await totals(desk) == before

    await archiving.restore(desk.db, MONTH, None, actor="ana")
    assert desk.sql(ROWS) == rows and await books.exported(month=MONTH) == exported
    assert desk.sql("select * from costbook.retired_ids") == [] and await books.verified()


async def test_a_budget_that_is_added_later_counts_what_was_archived(desk, books):
    await busy_month(books)
    assert (await archive(books)).summaries == 1
    desk.budgets('[budgets.ever]\nscope = "user"\nmax_usd = 25')
    assert (await desk.check(tenant="acme", user="ada")).remaining_usd == 5
    await rebuild_from_nothing(desk)
    assert (await desk.start("loop", 100, tenant="acme")).resumed_usd == 20


async def test_an_archived_id_is_neither_counted_nor_held_again(desk, books):
    refund = {"at": START, "id": "refund", **WHO}
    await books.record(event("wrong", tenant="acme"))
    await corrections.adjust(desk.db, "wrong", 2, tenant=None, **WHO)
    await corrections.credit(desk.db, 1, {"tenant": "acme"}, **refund)
    calls = await busy_month(books)
    exported, before = await books.exported(), await books.total()
    await archive(books)
    receipts = await books.record(calls[0], event(1, "9", tenant="acme"))
    assert [each.status for each in receipts] == ["duplicate", "conflict"]
    assert not await desk.admit(1, id="0", tenant="acme")
    assert await desk.admit(1, id="0", tenant="globex")
    assert await corrections.credit(desk.db, 1, {"tenant": "acme"}, **refund) == []
    with pytest.raises(ArchivedError):
        await credits.reverse(desk.db, "refund", tenant=None, **WHO)
    assert (await books.load(exported)).added == 0
    assert await books.total() == before


async def test_what_needs_the_entries_is_refused(desk, books):
    await books.record(event("first", tenant="globex"))
    between, cursor = datetime.now(UTC), (await export(desk.db, Selection())).cursor
    await busy_month(books)
    latest = (await export(desk.db, Selection())).cursor
    await archive(books)
    db, chat = desk.db, activity.Subject("thread", "acme", "chat")
    for asking in (
        lambda: corrections.void(db, "3", tenant=None, **WHO),
        lambda: export(db, Selection()),
        lambda: export(db, Selection(month=MONTH)),
        lambda: export(db, Selection(), after=cursor),
        lambda: reprice(db, Selection(), **WHO),
        lambda: spend(db, Selection(), ["trace_id"]),
        lambda: spend(db, Selection(START + timedelta(seconds=10))),
        lambda: past.status_at(db, between),
        lambda: activity.calls(db, chat, before=None, limit=10),
        lambda: erase.preview(db, "acme", "ada"),
        lambda: erase.erase(db, "acme", None, actor="ana"),
    ):
        with pytest.raises(ArchivedError, match="costbook archive restore 2025-10"):
            await asking()
    await books.record(event("new", at=datetime.now(UTC), tenant="acme", user="bo"))
    assert (await erase.erase(db, "acme", "bo", actor="ana")).rows
    assert b",new," in b"".join(
        [each async for each in await export(db, Selection(), after=latest)]
    )
    assert await books.verified()


async def test_an_erasure_between_a_restore_and_a_new_archive_reaches_the_file(desk, books):
    calls = await busy_month(books)
    await archive(books)
    await archiving.restore(desk.db, MONTH, None, actor="ana")
    erased = await erase.erase(desk.db, "acme", "ada", actor="ana")
    moved = await archive(books)
    assert set(parquet.read_table(moved.path)["user"].to_pylist()) == {erased.alias}
    assert (await books.record(calls[0]))[0].status == "duplicate" and await books.verified()


async def test_nothing_leaves_unless_the_file_reads_back_whole(desk, books, monkeypatch):
    await busy_month(books)
    rows, load = desk.sql(ROWS), archiving.archive_files.load
    for spoil, problem in (
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cannot read"),
        (lambda path: parquet.write_table(parquet.read_table(path)[1:], path), "does not have"),
    ):

        def spoiled(db, path, *more, spoil=spoil):
            spoil(path)
            return load(db, path, *more)

        monkeypatch.setattr(archiving.archive_files, "load", spoiled)
        with pytest.raises(InvalidInputError, match=problem):
            await archive(books)
        assert desk.sql(ROWS) == rows and await books.verified()


async def test_a_changed_summary_fails_verify(desk, books):
    await busy_month(books)
    await archive(books)
    desk.sql("set session_replication_role = replica; update costbook.entries set agent = 'x'")
    assert "2025-10: digest was" in (await proof.verify(desk.db)).altered[0]


async def test_the_commands_move_verify_and_restore_in_order(desk, books):
    await busy_month(books)
    await books.record(event("later", at=START + timedelta(days=40)))
    await closing.close(desk.db, NOVEMBER, actor="ana")
    with pytest.raises(InvalidInputError, match="not the oldest"):
        await archive(books, NOVEMBER)
    (first := desk.stack.folder / "first").mkdir()
    assert desk.run("archive", "move", first, "--before", "2026-01").count("Archived") == 2
    second = first.rename(desk.stack.folder / "second")
    assert "2025-10: cannot read" in desk.stack.cli("verify", check=False).stdout
    desk.run("verify", "--archives", second)
    october = min(second.iterdir())
    whole = october.read_bytes()
    october.write_bytes(whole + b"!")
    assert "not the file" in (await proof.verify(desk.db, second)).files[0]
    october.write_bytes(whole)
    assert desk.run("archive", "restore", "2025-10", "--from", second).count("Restored") == 2
    assert await books.verified()


async def test_archiving_again_leaves_the_file_that_a_backup_needs(books):
    await busy_month(books)
    first = Path((await archive(books)).path)
    content = first.read_bytes()
    await archiving.restore(books.db, MONTH, None, actor="ana")
    await erase.erase(books.db, "acme", "ada", actor="ana")
    assert (await archive(books)).path != str(first) and first.read_bytes() == content
