"""One change to a price or a discount: what it keeps, when it starts, and what is questioned."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from costbook.core.errors import InvalidInputError
from costbook.core.pricing.book import PriceBook
from costbook.core.pricing.cautions import cautions
from costbook.core.pricing.discounts import NetPrices
from costbook.core.pricing.edits import edited_discount, edited_price
from costbook.core.pricing.preview import Edit, every_rate, preview
from costbook.core.pricing.versions import in_force, versions_of, written_start

NOW = datetime(2026, 11, 20, 12, tzinfo=UTC)
NOVEMBER = datetime(2026, 11, 1, tzinfo=UTC)
SONNET, HOUSE = "anthropic:claude-sonnet-4-5", "house:large"


class Prices:
    def __init__(self, open_since=None):
        self.own, self.open_since, self.now = {}, open_since, NOW

    def net(self):
        return NetPrices(PriceBook(self.own), self.own, {})

    def set(self, name, replace=False, service_tier=None, **fields):
        before, options = self.net(), {"replace": replace, "service_tier": service_tier}
        entry = edited_price(before, name, fields, self.now, self.open_since, **options)
        edit = Edit("price", name, self.own.get(name), entry)
        self.own = self.own | {name: entry}
        self.preview = preview(edit, before, self.net(), self.now)
        self.warnings = cautions(edit, before, self.net(), PriceBook(), self.now, self.open_since)
        return self

    def rates(self, name):
        found = every_rate(self.net().book.find(None, name, self.now).price)
        return {str(key): rate for key, rate in found.items()}

    def inputs(self, name):
        return {written_start(v): v["input_per_1m"] for v in versions_of(self.own[name])}


def test_one_rate_changes_at_every_tier_and_the_others_stay():
    before, prices = Prices().rates(SONNET), Prices().set(SONNET, input_per_1m="1.5")
    halved = {key: rate / 2 for key, rate in before.items() if key.startswith("input_per_1m")}
    assert len(halved) == 4 and prices.rates(SONNET) == before | halved
    shown = {each.rate: each.change for each in prices.preview.rates}
    assert shown == dict.fromkeys(before, "kept") | dict.fromkeys(halved, "changed")
    plain = prices.preview.samples[0]
    assert (plain.before_usd, plain.after_usd) == (Decimal("0.045"), Decimal("0.03"))
    assert prices.warnings == []


def test_rates_are_dropped_only_on_request():
    prices = Prices().set(SONNET, cache_read_per_1m=None, tiers=None)
    assert not any("cache_read" in key for key in prices.rates(SONNET))
    assert "input_per_1m (above 200,000 tokens)" not in prices.rates(SONNET)
    assert "input_per_1m (batch)" in prices.rates(SONNET)
    prices.set(SONNET, replace=True, input_per_1m=3, output_per_1m=15)
    assert prices.rates(SONNET) == {"input_per_1m": 3, "output_per_1m": 15}
    assert {each.change for each in prices.preview.rates} == {"kept", "dropped"}
    with pytest.raises(InvalidInputError, match="did you mean cache_read_per_1m"):
        prices.set(SONNET, cache_reed_per_1m=None)


def test_a_guess_at_a_models_price_lends_only_its_caches_share_of_the_input_rate():
    name = "anthropic:claude-opus-4-10"  # loosely that of claude-opus-4-1, at $15
    rates = Prices().set(name, input_per_1m=8, output_per_1m=40).rates(name)
    assert (rates["cache_read_per_1m"], rates["cache_write_per_1m"]) == (Decimal("0.8"), 10)


def test_without_a_date_a_change_corrects_the_open_months_only():
    prices = Prices().set(HOUSE, input_per_1m=1).set(HOUSE, input_per_1m=2)
    assert prices.inputs(HOUSE) == {"": "2"}
    prices.open_since = NOVEMBER
    prices.set(HOUSE, input_per_1m=3000).set(HOUSE, input_per_1m=3)
    assert prices.inputs(HOUSE) == {"": "2", "2026-11-01": "3"}


def test_a_change_after_a_dated_one_starts_now_and_repeating_it_adds_nothing():
    prices = Prices(NOVEMBER).set(HOUSE, input_per_1m=1, effective_from="2026-11-01")
    prices.set(HOUSE, input_per_1m=2)
    prices.now += timedelta(hours=1)
    prices.set(HOUSE, input_per_1m=2)
    assert prices.inputs(HOUSE) == {"2026-11-01": "1", NOW.isoformat(): "2"}


def test_a_first_discount_covers_the_open_months_and_a_later_one_starts_now():
    entry = None
    for percent in (15, 15, 20):
        entry = edited_discount(entry, "openai:*", {"percent_off": percent}, NOW, NOVEMBER)
    found = {written_start(each): each["percent_off"] for each in versions_of(entry)}
    assert found == {"2026-11-01": "15", NOW.isoformat(): "20"}


days = st.sampled_from([None, None, "2026-10-10", "2026-11-01", "2026-11-10", "2027-01-01"])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(days, st.integers(1, 4), st.booleans()), min_size=2, max_size=7))
def test_an_undated_change_applies_now_and_spares_dated_versions_and_closed_months(steps):
    prices, dated = Prices(), {}
    closed = [NOVEMBER - timedelta(days=each) for each in (1, 100)]
    for day, rate, closes in steps:
        prices.now += timedelta(minutes=1)
        prices.open_since = NOVEMBER if closes else prices.open_since
        before = [in_force(prices.own.get(HOUSE), at) for at in closed]
        prices.set(HOUSE, input_per_1m=rate, effective_from=day)
        if day:
            dated[day] = str(rate)
        else:
            assert prices.rates(HOUSE)["input_per_1m"] == rate
            if prices.open_since:
                assert [in_force(prices.own[HOUSE], at) for at in closed] == before
        assert dated.items() <= prices.inputs(HOUSE).items()


@pytest.mark.parametrize(
    ("name", "fields", "warning"),
    [
        ("openai:gpt-4.1", {"output_per_1m": "0.000008"}, "a million times lower than the cat"),
        ("openai:gpt-4.1", {"input_per_1m": 200}, "a hundred times higher than the catalogue's $2"),
        ("openai:gpt-4.1", {"input_per_1m": 0}, "cache_read_per_1m is $0.50, more than the input"),
        ("openai:gpt-4.1", {"cache_read_per_1m": None}, "it drops cache_read_per_1m"),
        (SONNET, {"input_per_1m": "2.55", "output_per_1m": "12.75"}, f"discount {SONNET} 15"),
        (HOUSE, {"input_per_1m": "0.000002", "output_per_1m": 1}, "far from what any usual"),
        (HOUSE, {"input_per_1m": 1}, "there is no output_per_1m"),
        (HOUSE, {"alias": "openai:gtp-4.1"}, "no price is known for openai:gtp-4.1"),
        ("openai:gpt-4.1", {"input_per_1m": 1, "effective_from": "2026-10-31"}, "closed months"),
    ],
)
def test_what_is_questioned(name, fields, warning):
    [said] = Prices(NOVEMBER).set(name, **fields).warnings
    assert warning in said


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("openai:gpt-4.1", {"input_per_1m": "1.1", "output_per_1m": 30}),
        ("openai:text-embedding-3-small", {"input_per_1m": "0.01"}),
        ("house:embedder", {"input_per_1m": "0.01"}),
        ("vllm:*", {"input_per_1m": 0, "output_per_1m": 0}),
    ],
)
def test_what_is_not(name, fields):
    assert Prices(NOVEMBER).set(name, **fields).warnings == []


def test_rates_that_are_kept_are_not_dated_back_over_different_ones():
    prices, name = Prices(), "openai:o3"  # It was cut from $10 to $2 on 10 June 2025.
    prices.set(name, cache_read_per_1m="0.4").set(name, cache_read_per_1m="0.3")
    assert prices.inputs(name) == {"2025-06-10": "2"}
    whole = Prices().set(name, input_per_1m=3, output_per_1m=9, cache_read_per_1m=1)
    assert whole.inputs(name) == {"": "3"}


def test_an_estimates_other_rates_are_kept_and_questioned():
    name = "aws:eu.amazon.nova-lite-v1:0"
    prices = Prices().set(name, input_per_1m="0.078")
    assert prices.rates(name)["output_per_1m"] == Decimal("0.24")
    assert "comes from an estimate" in prices.warnings[0]
