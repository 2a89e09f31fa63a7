"""History from files, and a provider's figures beside the ledger's."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from costbook.core.errors import InvalidInputError
from costbook.formats.columns import COLUMNS
from costbook.store.finance import importing
from costbook.store.ledger import corrections
from tests.support.books import BUDGETS, START, WHO, event

KEPT = ", ".join(
    name if kind == "money" else f"""nullif("{name}"::text, '')"""
    for name, kind in COLUMNS.items()
    if name not in ("recorded_at", "charges", "list_charges")
)
ENTRIES = f"select {KEPT}, charges::jsonb, list_charges::jsonb from finance.entries order by seq"


def exact(rows):
    def amounts(charges):
        return {kind: list(map(Decimal, each)) for kind, each in (charges or {}).items()}

    return [(*row, amounts(net), amounts(listed)) for *row, net, listed in rows]


@pytest.mark.parametrize("format", ["csv", "jsonl"])
async def test_our_own_export_round_trips(books, other_books, format, monkeypatch):
    monkeypatch.setattr(importing, "_ROWS_PER_LOCK", 76)  # between a reversal and its restatement
    await books.seed()
    other_books.stack.budgets(BUDGETS)
    data, rows = await books.exported(format), exact(books.sql(ENTRIES))
    assert (await other_books.load(data)).added == len(rows)
    assert exact(other_books.sql(ENTRIES)) == rows
    for each in (books, other_books):
        again = await each.load(data)
        assert (again.added, again.conflicts, again.duplicates) == (0, 0, len(rows))
    assert await other_books.verified()
    [reversal] = await corrections.void(other_books.db, "1-1", tenant=None, **WHO)
    assert reversal.cost_usd == Decimal("-0.333333333333")


async def test_history_is_priced_counted_once_and_sets_off_no_alert(books, tmp_path):
    books.stack.budgets('[budgets.each]\nscope = "execution"\nmax_usd = 1')
    books.sql("delete from costbook.notices")
    file = tmp_path / "history.csv"
    file.write_text(
        "ID;Occurred at;Execution;Model;Input tokens;Cost (USD);tag:Team\r\n"
        "a;31.10.2025 23:30;e;openai:gpt-4.1;1.000.000;;ml\r\n"
        "b;01.10.2025 00:30;e;;;1.234,5;\r\n",
        encoding="utf-8-sig",
    )
    assert "line 2: occurred_at" in books.cli("import", file, check=False).stderr
    for said in ("Imported 2 rows costing $1,236.50", "Imported 0 rows"):
        assert said in books.cli("import", file, "--timezone", "Europe/Berlin").stdout
    assert await books.costs("month") == {"2025-09": Decimal("1234.5"), "2025-10": 2}
    assert (await books.costs("tag:Team"))["ml"] == 2
    assert not books.sql("select 1 from costbook.notices")


async def test_a_bad_last_row_imports_nothing(books, monkeypatch):
    monkeypatch.setattr(importing, "_ROWS_PER_LOCK", 1)
    with pytest.raises(InvalidInputError, match="line 3: cost_usd"):
        await books.load("id,occurred_at,cost_usd\na,2025-10-01,1\nb,2025-10-01,-1")
    assert not books.sql("select 1 from finance.entries")


async def test_another_event_under_a_known_id_is_kept_aside(books):
    await books.record(event("a", "1"))
    result = await books.load("id,occurred_at,service,cost_usd\na,2025-10-01,ocr,2")
    assert (result.added, result.conflict_lines) == (0, [2])
    assert books.sql("select conflict from costbook.quarantine") == [(True,)]


async def test_an_import_for_one_tenant_cannot_book_for_another(books):
    await books.load("id,occurred_at,cost_usd\na,2025-10-01,2", tenant="acme")
    with pytest.raises(InvalidInputError, match="line 2: tenant"):
        await books.load("id,occurred_at,cost_usd,tenant\nb,2025-10-01,2,globex", tenant="acme")
    assert await books.costs("tenant") == {"acme": 2}


async def test_reconcile_shows_what_either_side_lacks(books, tmp_path):
    second = datetime(2025, 10, 2, 23, tzinfo=UTC)
    await books.record(
        event(1, model="gpt-4.1", input_tokens=10**6, at=START),
        event(2, model="gpt-4.1", input_tokens=10**6, at=second),
        event(3, model="gpt-4.1-mini", input_tokens=10**6, at=second),
        event(4, model="claude-sonnet-4-5", input_tokens=10**6, at=second),
    )
    file = tmp_path / "openai.csv"
    file.write_text(
        "Date,Model,Cost\n2025-10-01,gpt-4.1-2025-04-14,$1.50\n2025-10-01,gpt-4.1,0.504\n"
        "2025-10-02,gpt-4.1,2.25\n2025-10-02,o3,7\n"
    )
    result = books.cli("reconcile", file, "--json", check=False)
    assert result.returncode == 1
    assert [(e["day"], e["model"], e["difference_usd"]) for e in json.loads(result.stdout)] == [
        ("2025-10-02", "gpt-4.1", "0.25"),
        ("2025-10-02", "gpt-4.1-mini", "-0.4"),
        ("2025-10-02", "o3", "7"),
    ]
    assert "0 of 4" in books.cli("reconcile", file, "--tolerance", "7").stdout
