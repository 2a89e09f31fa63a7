"""Prices calls and their worst cases, quickly. A book never changes: new prices make a new one."""

import shlex
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from costbook.core.model_names import full_name, identify, joined_tiers, tier_and_region
from costbook.core.money import EXACT, ZERO
from costbook.core.pricing.listing import free_price
from costbook.core.pricing.lookup import BEGINNING, END, Match, Moment, PriceLookup
from costbook.core.pricing.rate_card import Priced, RateCard
from costbook.core.pricing.rating import doubts_of, rating
from costbook.core.usage.kinds import FEES, OF_MODEL, Metered, by_other_model, counts_of
from costbook.core.usage.model import Usage

MAX_CACHED = 8192
HOLD_HORIZON = timedelta(hours=1)
# Tiers that are never dearer than the standard one, so that its rates bound theirs.
_DISCOUNT_TIERS = ("batch", "flex")

# Both caches hold the span of time for which the answer stands, and then the answer.
_Rates = tuple[datetime, datetime, list[int], list[RateCard], str, bool]
_Ceilings = tuple[datetime, datetime, list[int], list["_Ceiling"]]
_Answer = TypeVar("_Answer")


class _Ceiling(NamedTuple):
    """The highest rates that may apply. None where there is no rate."""

    per_input: Decimal | None
    per_output: Decimal | None
    per_call: Decimal
    per_unit: dict[str, Decimal]


class PriceBook:
    """`prices` are the operator's entries as stored, and `catalogue` a refreshed one, if any.

    Every `at` must have a time zone.
    """

    def __init__(
        self, prices: Mapping[str, Any] = MappingProxyType({}), catalogue: Any | None = None
    ) -> None:
        self._lookup = PriceLookup(prices, catalogue)
        self._rates: dict[tuple[str | None, ...], _Rates] = {}
        self._ceilings: dict[tuple[str | bool | None, ...], _Ceilings] = {}

    def price(
        self,
        provider: str | None,
        model: str,
        response_model: str | None,
        usage: Metered,
        at: datetime,
    ) -> Priced | None:
        """The cost of a call for `model` that `response_model` answered, or None if unknown."""
        if usage.units and (others := by_other_model(usage.units)):
            return self._price_shared_work(provider, model, response_model, usage, others, at)
        key = (provider, model, response_model, usage.service_tier)
        rates = self._rates.get(key)
        if rates is None or not rates[0] <= at < rates[1]:
            rates = _remember(self._rates, key, self._find_rates(*key, at))
        _, _, thresholds, cards, entry, exact = rates
        if not cards:
            return None
        card = cards[bisect_left(thresholds, usage.input_tokens)] if thresholds else cards[0]
        return card.price(usage, entry, exact)

    def _price_shared_work(
        self,
        provider: str | None,
        model: str,
        response_model: str | None,
        usage: Metered,
        others: dict[str, dict[str, int]],
        at: datetime,
    ) -> Priced | None:
        """Each model's part pays its own rates. One with no price stays with the call's model."""
        tier, region = tier_and_region(usage.service_tier)
        shared_tier = joined_tiers(tier if tier == "batch" else None, region)
        own = {name: count for name, count in counts_of(usage).items() if OF_MODEL not in name}
        parts = {}
        for other, counts in others.items():
            part = Usage.of(counts, service_tier=shared_tier)
            is_within = all(count <= own.get(name, 0) for name, count in counts.items())
            if is_within and (priced := self.price(provider, other, None, part, at)):
                parts[other] = priced
                own |= {name: own[name] - count for name, count in counts.items() if count}
        rest = Usage.of(own, service_tier=usage.service_tier)
        if (whole := self.price(provider, model, response_model, rest, at)) is None:
            return None
        whole.exact &= len(parts) == len(others) and all(part.exact for part in parts.values())
        for other, priced in parts.items():
            whole.cost_usd = EXACT.add(whole.cost_usd, priced.cost_usd)
            whole.charges |= {f"{k}{OF_MODEL}{other}": c for k, c in priced.charges.items()}
        return whole

    def worst_case(
        self,
        provider: str | None,
        model: str,
        *,
        input_tokens: int,
        max_output_tokens: int,
        service_tier: str | None = None,
        web_searches: int = 0,
        units: Mapping[str, int] | None = None,
        audio: bool = False,
        at: datetime,
    ) -> Decimal | None:
        """The most that such a call can cost within the next hour, or None if that is unknown."""
        key = (provider, model, service_tier, audio)
        known = self._ceilings.get(key)
        if known is None or not known[0] <= at < known[1]:
            known = _remember(self._ceilings, key, self._find_ceilings(*key, at))
        _, _, thresholds, ceilings = known
        if not ceilings:
            return None
        ceiling = ceilings[bisect_left(thresholds, input_tokens)]
        per_input, per_output, total, per_unit = ceiling
        if per_input is not None:
            total = per_input.fma(input_tokens, total, EXACT)
        elif input_tokens or not units or not units.keys() <= per_unit.keys():
            return None
        # A fee with no rate is left out of the cost that is booked, so it is left out here too.
        for fee, count in units.items() if units else ():
            total = per_unit.get(fee, ZERO).fma(count, total, EXACT)
        if max_output_tokens:
            if per_output is None:
                return None
            total = per_output.fma(max_output_tokens, total, EXACT)
        if web_searches:
            return per_unit["web_searches"].fma(web_searches, total, EXACT)
        return total

    def missing_price_command(
        self,
        provider: str | None,
        model: str,
        *,
        service_tier: str | None = None,
        at: datetime,
    ) -> str:
        """The command to run next when `worst_case` gives None: a price comes before its tiers."""
        match, (tier, _) = self.find(provider, model, at), tier_and_region(service_tier)
        if match and tier and not _bounds(match, _called(provider, model), service_tier):
            return set_price_command(provider, model, "--service-tier", tier)
        return set_price_command(provider, model)

    def find(self, provider: str | None, model: str, at: datetime) -> Match | None:
        """The price that a name gets, and where it comes from."""
        return self._lookup.find(provider, model, None, Moment(at))

    def history(self, name: str, at: datetime) -> Iterator[tuple[datetime, Match | None]]:
        """The name's price then and each one before it, with when it began."""
        while True:
            match = self._lookup.find(None, name, None, moment := Moment(at))
            yield moment.start, match
            if moment.start == BEGINNING:
                return
            at = moment.start - timedelta(microseconds=1)

    def entries(self, at: datetime) -> list[Match]:
        """Every price in force, the operator's first."""
        return list(self._lookup.everything(at))

    def preload(self) -> None:
        """Load the catalogue now, which takes a fraction of a second, not at the first call."""
        _ = self._lookup.catalogue, free_price()

    def _find_rates(
        self,
        provider: str | None,
        model: str,
        response_model: str | None,
        service_tier: str | None,
        at: datetime,
    ) -> _Rates:
        moment = Moment(at)
        match = self._lookup.find(provider, model, response_model or model, moment)
        if match is None:
            return moment.start, moment.end, [], [], "", False
        thresholds, cards, exact, _ = rating(match, _called(provider, model), service_tier)
        return moment.start, moment.end, thresholds, cards, match.entry, exact

    def _find_ceilings(
        self, provider: str | None, model: str, service_tier: str | None, audio: bool, at: datetime
    ) -> _Ceilings:
        first = last = Moment(at)
        matches = self._lookup.candidates(provider, model, first)
        while matches and last.end <= at + HOLD_HORIZON:
            last = Moment(last.end)
            matches += self._lookup.candidates(provider, model, last)
        end = first.end if last.end == END else min(first.end, last.end - HOLD_HORIZON)
        # Looking further ahead than an earlier call needs would make its hold too large.
        start = first.start if last is first else max(first.start, last.start - HOLD_HORIZON)
        called = _called(provider, model)
        if not matches or not all(_bounds(match, called, service_tier) for match in matches):
            return start, end, [], []
        ladders = [
            rating(match, called, tier)[:2]
            for match in matches
            for tier in _tiers_served(match, service_tier)
        ]
        times = max((d.get("hold_times", 1) for m in matches for d in doubts_of(m)), default=1)
        thresholds = sorted({above for steps, _ in ladders for above in steps})
        no_output = all(_writes_nothing(match) for match in matches)
        ceilings = []
        for longest in (*thresholds, float("inf")):
            # A call may come in under its declared input, and so at any shorter tier's rates.
            cards = [c for steps, cs in ladders for c in cs[: bisect_left(steps, longest) + 1]]
            ceilings.append(_ceiling(cards, times, audio=audio, no_output=no_output))
        return start, end, thresholds, ceilings


def _called(provider: str | None, model: str) -> str:
    return full_name(*identify(provider, model.lower()))


def _bounds(match: Match, called: str, service_tier: str | None) -> bool:
    """Whether the price says how much a call at this tier can cost."""
    is_discounted = tier_and_region(service_tier)[0] in _DISCOUNT_TIERS
    return is_discounted or rating(match, called, service_tier).knows_tier


def _tiers_served(match: Match, service_tier: str | None) -> set[str | None]:
    """A premium call may be served at the standard tier, and a guessed discount may not come."""
    tier, region = tier_and_region(service_tier)
    is_surely_discounted = tier in _DISCOUNT_TIERS and tier in match.price.service_tiers
    return {service_tier} if is_surely_discounted else {service_tier, region}


def _writes_nothing(match: Match) -> bool:
    """Whether a missing output rate means that there is no output, not that it was forgotten."""
    return match.source == "catalogue" or "embed" in match.name or "rerank" in match.name


def _ceiling(cards: list[RateCard], times: int, *, audio: bool, no_output: bool) -> _Ceiling:
    def dearest(kind: str, missing: Decimal | None = None) -> Decimal | None:
        rates = [card.dearest(kind, audio=audio) for card in cards]
        return max((rate for rate in rates if rate is not None), default=missing)

    def raised(rate: Decimal | None) -> Decimal | None:
        return rate and EXACT.multiply(rate, times)

    fees = {fee: rate for fee in FEES if (rate := dearest(fee)) is not None}
    per_call = ZERO
    for fee in {fee for card in cards for fee in card.each_call}:
        per_call = EXACT.add(per_call, fees[fee])
    output = dearest("output", ZERO if no_output else None)
    return _Ceiling(raised(dearest("input")), raised(output), per_call, fees)


def _remember(cache: dict[Any, _Answer], key: Any, value: _Answer) -> _Answer:
    if len(cache) >= MAX_CACHED:
        cache.clear()
    cache[key] = value
    return value


def set_price_command(provider: str | None, model: str, *others: str) -> str:
    """The command that gives a model a price, with letters where the operator puts the rates."""
    name = full_name(*identify(provider, model))
    options = ["--input-per-1m", "X", "--output-per-1m", "Y", *others]
    words = [*options, "--", name] if name.startswith("-") else [name, *options]
    return shlex.join(["costbook", "prices", "set", *words])
