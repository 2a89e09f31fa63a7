"""Discounts, from the command to the hold, the books and the exports."""

import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

from costbook.core.admission.requests import Admit
from costbook.store.finance import closing
from costbook.store.ledger import corrections
from tests.support.books import MONTH, WHO, event

# At list, $0.15 for the uncached input, $0.03 for the cached and $0.06 for the output.
CALL = {
    "model": "anthropic:claude-sonnet-4-5",
    "input_tokens": 150_000,
    "cache_read_tokens": 100_000,
    "output_tokens": 4000,
}
TOTALS = "select sum(cost_usd), sum(list_cost_usd) from finance.{}"


def totals(books):
    [found] = {books.sql(TOTALS.format(view))[0] for view in ("entries", "daily_spend")}
    return tuple(f"{each.normalize():f}" for each in found)


async def test_reprice_applies_it_from_its_date_and_not_to_a_stated_cost(books):
    late = datetime(2025, 10, 20, tzinfo=UTC)
    stated = event("stated", at=late, **CALL)
    stated.cost_usd = Decimal(1)
    await books.record(event("early", **CALL), event("late", at=late, **CALL), stated)
    books.cli("prices", "discount", "anthropic", "25%", "--effective-from", "2025-10-15")
    assert totals(books) == ("1.48", "1.48")

    reprice = ("reprice", "--month", "2025-10", "--reason", "negotiated")
    books.cli(*reprice)
    assert totals(books) == ("1.42", "1.48")
    assert (await books.total()).estimated_usd == 0
    books.cli("rebuild")
    assert totals(books) == ("1.42", "1.48") and await books.verified()

    books.cli("prices", "delete", "anthropic", "--discount")
    books.cli(*reprice)
    assert totals(books) == ("1.48", "1.48")


async def test_corrections_carry_the_list_cost(books):
    books.cli("prices", "discount", "anthropic", "25")
    await books.record(*(event(name, **CALL) for name in ("moved", "voided", "adjusted")))
    assert totals(books) == ("0.54", "0.72")
    who = {"tenant": None, **WHO}
    await corrections.reassign(books.db, "moved", {"tenant": "acme"}, **who)
    await corrections.void(books.db, "voided", **who)
    await corrections.adjust(books.db, "adjusted", "1", **who)
    assert totals(books) == ("1.18", "1.24")


async def test_a_change_without_a_date_leaves_a_closed_month_alone(books):
    await books.record(event("closed", **CALL))
    await closing.close(books.db, MONTH, actor="ana", force=True)
    await books.record(event("open", at=datetime(2025, 11, 1, tzinfo=UTC), **CALL))
    assert "from 2025-11-01" in books.cli("prices", "discount", "anthropic", "50").stdout
    books.cli("prices", "set", CALL["model"], "--output-per-1m", "30")
    books.cli("reprice", "--since", "2025-01-01", "--reason", "negotiated")
    assert books.sql("select corrects from finance.entries where calls = -1") == [("open",)]
    assert totals(books) == ("0.39", "0.54") and await books.verified()


async def test_focus_has_the_list_cost_beside_the_net(books):
    books.cli("prices", "discount", "anthropic", "25")
    books.cli("prices", "discount", "claude-opus-4-5", "10")
    advised = {"input_tokens@claude-opus-4-5": 20_000}
    await books.record(event("a", tenant="acme", units=advised, **CALL))

    def focus(*options):
        text = books.cli("export", "--format", "focus", "--tenant", "acme", *options).stdout
        columns = ("PricingUnit", "ListUnitPrice", "ListCost", "ContractedUnitPrice", "BilledCost")
        rows = csv.DictReader(io.StringIO(text))
        return {row["SkuMeter"]: " ".join(row[name] for name in columns) for row in rows}

    assert focus() == {
        "input": "1000000 Tokens 3 0.09 2.25 0.0675",
        "cache_read": "1000000 Tokens 0.3 0.03 0.225 0.0225",
        "output": "1000000 Tokens 15 0.06 11.25 0.045",
        "input@claude-opus-4-5": "1000000 Tokens 5 0.1 4.5 0.09",
    }
    assert focus("--for-tenant") == {"call": "Units 0.225 0.225 0.225 0.225"}


async def test_a_hold_is_net(desk):
    desk.budgets('[budgets.cap]\nscope = "tenant"\nmax_usd = 9')
    size = {"model": "gpt-4.1", "input_tokens": 10**6, "max_output_tokens": 10**6}
    assert not await desk.ask(Admit(id="at-list", **size))
    file = desk.file('[discounts."openai:gpt-4.1"]\npercent_off = 10')
    assert "+ discount openai:gpt-4.1: percent_off 10" in desk.run("prices", "apply", file)
    with_a_tool = Admit(id="drawing", units={"image_generations": 0}, **size)
    assert not await desk.ask(with_a_tool)  # whose model has no discount
    assert await desk.ask(Admit(id="net", **size))
    assert desk.sql("select sum(held_usd) from finance.budget_actuals") == [(9,)]


async def test_listing_and_showing(desk):
    assert desk.run("prices", "discounts") == "No discount is set.\n"
    desk.run("prices", "discount", "openai", "10")
    later = desk.run("prices", "discount", "openai", "20", "--effective-from", "2999-01-01")
    assert "~ discount openai:*: percent_off (from 2999-01-01) (unset) -> 20\n" in later
    assert [line.split()[:3] for line in desk.run("prices", "discounts").splitlines()[1:]] == [
        ["openai:*", "10%", "always"],
        ["openai:*", "20%", "2999-01-01"],
    ]
    shown = [line.split() for line in desk.run("prices", "show", "gpt-4.1").splitlines()]
    assert [Decimal(each) for each in shown[3][1:]] == [2, Decimal("1.8")]
    assert "not a percentage" in desk.refusal("prices", "discount", "openai", "ten")
    for name, warning in (("opneai", "write opneai:*"), ("openrouter", "is not discounted")):
        assert warning in desk.stack.cli("prices", "discount", name, "5", "--dry-run").stderr
    assert len(desk.json("prices", "discounts")) == 1
