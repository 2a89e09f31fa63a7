"""Which discount a call gets, what it then costs, and that its hold still covers that."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from costbook.core.pricing.book import PriceBook
from costbook.core.pricing.discounts import NetPrices
from costbook.core.pricing.file import read_prices
from costbook.core.usage.model import Usage

NOW = datetime(2026, 11, 2, 12, tzinfo=UTC)
OWN = read_prices(b"""
[prices."azure:bot"]
alias = "openai:gpt-4.1"
[prices.helper]
alias = "openai:gpt-4.1"
[prices."azure:tuned"]
input_per_1m = 1.234567891
output_per_1m = 7.654321987
""").prices
BOOK = PriceBook(OWN)
SONNET, OPUS = "anthropic:claude-sonnet-4-5", "anthropic:claude-opus-4-5"


def net_prices(discounts):
    """Each discount is a percentage, or a dict of percentages by their start."""
    text = "[discounts]\n"
    for name, percents in discounts.items():
        for start, percent in (percents if type(percents) is dict else {"": percents}).items():
            text += f'[[discounts."{name}"]]\npercent_off = {percent}\n'
            text += start and f'effective_from = "{start}"\n'
    return NetPrices(BOOK, OWN, read_prices(text.encode()).discounts)


def net(prices, model, usage, served=None, at=NOW):
    provider, _, model = model.partition(":")
    listed = BOOK.price(provider, model, served, usage, at)
    return prices.discounted(listed, provider, model, served, at) or listed


@pytest.mark.parametrize(
    ("discounts", "model", "served", "percent"),
    [
        ({"openai": 10}, "gpt-4.1", None, 10),
        ({"openai": 10}, "azure:gpt-4.1", None, 0),
        ({"openai": 10}, "openrouter:openai/gpt-4.1", None, 0),
        ({"openai": 10, "gpt-4.1": 30}, "OpenAI/GPT-4.1", None, 30),
        ({"openai": 10, "gpt-4.1": 30}, "gpt-4.1-2025-04-14", None, 30),
        ({"openai": 10, "gpt-4.1": 30}, "gpt-4.1-mini", None, 10),
        ({"openai": 10, "gpt-4.1": 30}, "gpt-4.1", "gpt-4.1-mini", 10),
        ({"gpt-4.1": 30, "gpt-4.1-2025-04-14": 5}, "gpt-4.1", "gpt-4.1-2025-04-14", 5),
        # Whoever sends the bill gives the discount, wherever the rates come from.
        ({"openai": 10, "gpt-4.1": 30}, "azure:bot", "gpt-4.1", 0),
        ({"azure": 20}, "azure:bot", None, 20),
        ({"azure": 20, "azure:gpt-4.1": 25}, "azure:bot", None, 25),
        ({"openai": 10}, "helper", None, 10),
        # A zero alone exempts a model; after a discount, it only ends that.
        ({"openai": 10, "gpt-4.1": 0}, "gpt-4.1", None, 0),
        ({"openai": 10, "gpt-4.1": {"": 30, "2026-11-01": 0}}, "gpt-4.1", None, 10),
        ({"openai": 10, "gpt-4.1": {"2026-11-03": 30}}, "gpt-4.1", None, 10),
        ({"openai": {"2026-01-01": 5, "2026-11-02T12:00": 7}}, "gpt-4.1", None, 7),
    ],
)
def test_which_discount(discounts, model, served, percent):
    assert net_prices(discounts).discount(None, model, served, NOW).percent_off == percent


def test_it_comes_off_every_rate_tier_and_fee():
    usage = Usage(
        input_tokens=300_000,
        cache_read_tokens=200_000,
        output_tokens=1000,
        web_searches=2,
        service_tier="batch",
    )
    assert net(net_prices({"anthropic": 20}), SONNET, usage).charges == {
        "input": (100_000, Decimal("2.4"), Decimal("0.24")),
        "cache_read": (200_000, Decimal("0.24"), Decimal("0.048")),
        "output": (1000, 9, Decimal("0.009")),
        "web_searches": (2, Decimal("0.008"), Decimal("0.016")),
    }


def test_an_advisors_share_gets_the_advisors_discount():
    usage = Usage(input_tokens=3_000_000, units={"input_tokens@claude-opus-4-5": 1_000_000})
    charges = net(net_prices({SONNET: 50, OPUS: 10}), SONNET, usage).charges
    assert {kind: cost for kind, (_, _, cost) in charges.items()} == {
        "input": 6,
        "input@claude-opus-4-5": Decimal("4.5"),
    }


@pytest.mark.parametrize(
    ("discounts", "model", "uses_others", "hold"),
    [
        ({"anthropic": 15}, SONNET, False, 85),
        ({"anthropic": 15}, SONNET, True, 85),
        ({SONNET: 40, OPUS: 10}, SONNET, False, 60),
        ({"anthropic": 20, SONNET: 40, OPUS: 10}, SONNET, True, 90),
        ({SONNET: 40}, SONNET, True, 100),
        ({"anthropic": {"": 15, "2026-11-02T12:59": 5}}, SONNET, False, 95),
        ({"anthropic": {"": 15, "2026-11-02T13:01": 5}}, SONNET, False, 85),
        ({"azure": 20, "azure:gpt-5": 0}, "azure:model-router", False, 100),
        ({"xai": 50}, "x-ai:grok-4", False, 100),  # it will state a cost, which is not discounted
    ],
)
def test_a_hold_gets_the_least_discount_that_the_call_can(discounts, model, uses_others, hold):
    prices = net_prices(discounts)
    assert prices.discounted_hold(Decimal(100), None, model, NOW, uses_others=uses_others) == hold


# What is asked for, the models that may answer, and those that may advise.
CALLS = [
    (SONNET, [None, "claude-sonnet-4-5-20250929"], ["claude-haiku-4-5"]),
    ("openai:gpt-4.1", [None, "gpt-4.1-2025-04-14"], ["gpt-4.1-mini"]),
    ("azure:bot", [None, "gpt-4.1", "gpt-4.1-2025-04-14"], []),
    ("azure:tuned", [None, "gpt-4.1", "gpt-5"], []),
    ("azure:model-router", ["gpt-4.1", "gpt-5"], []),
]
percents = st.sampled_from([0, 100]) | st.decimals(0, 100, places=6).map("{:f}".format)
starts = st.sampled_from(["", "2026-11-01", "2026-11-02T12:20", "2026-11-02T12:50"])


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from(CALLS), st.integers(1, 10**6), st.integers(0, 10**5), st.data())
def test_a_net_cost_adds_up_and_is_within_its_list_cost_and_its_hold(call, read, written, data):
    name, answerers, advisors = call
    provider, _, model = name.partition(":")
    names = [f"{provider}:{each}" for each in ("*", model, *answerers, *advisors) if each]
    versions = st.dictionaries(starts, percents, min_size=1)
    prices = net_prices(data.draw(st.dictionaries(st.sampled_from(names), versions, min_size=1)))
    served = data.draw(st.sampled_from(answerers))
    advisor = data.draw(st.sampled_from([None, *advisors]))
    units = {f"input_tokens@{advisor}": data.draw(st.integers(1, read))} if advisor else {}
    usage = Usage(input_tokens=read, output_tokens=written, units=units)
    at = NOW + timedelta(minutes=data.draw(st.integers(0, 60)))

    listed = BOOK.price(provider, model, served, usage, at)
    priced = net(prices, name, usage, served, at)
    assert priced.cost_usd == sum(cost for _, _, cost in priced.charges.values())
    assert all(cost >= 0 for _, _, cost in priced.charges.values())
    # The tightest hold there could be: this call's own list cost.
    hold = prices.discounted_hold(listed.cost_usd, provider, model, NOW, uses_others=bool(units))
    assert priced.cost_usd <= hold <= listed.cost_usd
