"""What a change to a price or a discount comes to: every rate, and some calls, before and after."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec

from costbook.core.pricing.discounts import NetPrices
from costbook.core.pricing.lookup import BEGINNING, Match
from costbook.core.pricing.price import Price
from costbook.core.pricing.rate_card import RATES
from costbook.core.pricing.versions import (
    Versioned,
    in_force,
    next_start,
    start_of,
    versions_of,
)
from costbook.core.usage.model import Usage


class RateKey(NamedTuple):
    rate: str
    service_tier: str = ""
    above_input_tokens: int = -1

    def __str__(self) -> str:
        above = f"above {self.above_input_tokens:,} tokens" * (self.above_input_tokens >= 0)
        where = ", ".join(filter(None, (self.service_tier, above)))
        return f"{self.rate} ({where})" if where else self.rate


class RateChange(msgspec.Struct):
    rate: str
    before: Decimal | None
    after: Decimal | None
    change: Literal["kept", "changed", "added", "dropped"]


class SampleCall(msgspec.Struct):
    """Net of any discount. None is unpriced."""

    call: str
    before_usd: Decimal | None
    after_usd: Decimal | None
    exact: bool  # afterwards


class Preview(msgspec.Struct):
    name: str
    model: str  # that the sample calls are to: for a provider's discount, one of its models
    effective_from: datetime | None
    until: datetime | None  # when a later version takes over
    price_before: str | None  # as an event's price_entry
    price_after: str | None
    rates: list[RateChange]  # list rates, so there are none for a discount
    samples: list[SampleCall]


class Edit(NamedTuple):
    """One entry that differs between two sets of prices."""

    kind: str  # price or discount
    name: str
    before: Versioned | None
    after: Versioned | None

    def new_starts(self) -> list[datetime]:
        old = versions_of(self.before)
        return [start_of(each) for each in versions_of(self.after) if each not in old]

    def instant_within(self, start: datetime, now: datetime) -> datetime:
        """The one nearest to now at which the version from `start` is in force."""
        end = next_start(self.after, start)
        return max(start, min(now, end - timedelta(microseconds=1)) if end else now)

    def shown_at(self, now: datetime) -> datetime:
        """An instant at which the change shows."""
        starts = self.new_starts() or [
            start_of(each)
            for each in versions_of(self.before)
            if each not in versions_of(self.after)
        ]
        instants = (self.instant_within(start, now) for start in starts)
        return min(instants, key=lambda at: abs(at - now), default=now)


def every_rate(price: Price | None) -> dict[RateKey, Decimal]:
    found: dict[RateKey, Decimal] = {}
    for service_tier, each in {"": price, **price.service_tiers}.items() if price else ():
        for above, rates in {-1: each.rates, **each.tiers}.items():
            found |= {RateKey(n, service_tier, above): rates[n] for n in RATES if n in rates}
    return found


def preview(edit: Edit, before: NetPrices, after: NetPrices, now: datetime) -> Preview:
    at = edit.shown_at(now)
    model = edit.name if edit.kind == "price" else discounted_model(edit.name, before, after, at)
    old, new = (each.book.find(None, model, at) for each in (before, after))
    version = in_force(edit.after, at)
    start = start_of(version) if version else BEGINNING
    return Preview(
        edit.name,
        model,
        effective_from=None if start == BEGINNING else start,
        until=next_start(edit.after, at),
        price_before=old.entry if old else None,
        price_after=new.entry if new else None,
        rates=list(_rate_changes(old, new)) if edit.kind == "price" else [],
        samples=[
            _sample(call, usage, model, before, after, at)
            for call, usage in _sample_calls([each.price for each in (old, new) if each])
        ],
    )


def discounted_model(name: str, before: NetPrices, after: NetPrices, at: datetime) -> str:
    """For a whole provider, its model with the most rates; the name itself if it has none."""
    if not name.endswith("*"):
        return name
    prices = {match.alias or match.name: match.price for match in after.book.entries(at)}
    covered = (
        model
        for model in prices
        if model.startswith(name[:-1])
        and name in (each.discount(None, model, None, at).name for each in (before, after))
    )
    return max(covered, key=lambda model: len(every_rate(prices[model])), default=name)


def _rate_changes(before: Match | None, after: Match | None) -> Iterator[RateChange]:
    old, new = (every_rate(each.price if each else None) for each in (before, after))
    in_order = sorted(old | new, key=lambda key: (*key[1:], RATES.index(key.rate)))
    for key in in_order:
        was, now = old.get(key), new.get(key)
        if was is None or now is None:
            yield RateChange(str(key), was, now, "added" if was is None else "dropped")
        else:
            yield RateChange(str(key), was, now, "kept" if was == now else "changed")


def _sample_calls(prices: list[Price]) -> Iterator[tuple[str, Usage]]:
    """A plain call, and one for each part of these prices that it would not touch."""
    rates = {key for price in prices for key in every_rate(price)}
    if RateKey("input_per_1m") not in rates:
        return
    output = 1000 * (RateKey("output_per_1m") in rates)
    out = ", 1,000 out" if output else ""
    yield f"10,000 tokens in{out}", Usage(input_tokens=10_000, output_tokens=output)
    if RateKey("cache_read_per_1m") in rates:
        cached = Usage(input_tokens=100_000, cache_read_tokens=90_000, output_tokens=output)
        yield f"100,000 in, 90,000 of them cached{out}", cached
    if longest := max((above for price in prices for above in price.tiers), default=0):
        long = longest + 100_000
        yield f"{long:,} in{out}", Usage(input_tokens=long, output_tokens=output)
    if any(key.service_tier == "batch" for key in rates):
        batched = Usage(input_tokens=10_000, output_tokens=output, service_tier="batch")
        yield f"10,000 in{out}, in a batch", batched


def _sample(
    call: str, usage: Usage, model: str, before: NetPrices, after: NetPrices, at: datetime
) -> SampleCall:
    costs, exact = [], False
    for prices in (before, after):
        priced = prices.book.price(None, model, None, usage, at)
        exact = priced is not None and priced.exact
        priced = priced and (prices.discounted(priced, None, model, None, at) or priced)
        costs.append(priced.cost_usd if priced else None)
    return SampleCall(call, costs[0], costs[1], exact)
