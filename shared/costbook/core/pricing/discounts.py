"""Negotiated discounts: a percentage off whatever list price a call gets."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from costbook.core import facts
from costbook.core.model_names import full_name, identify, undated
from costbook.core.money import EXACT, ZERO, plain, rounded
from costbook.core.pricing.book import HOLD_HORIZON, MAX_CACHED, PriceBook
from costbook.core.pricing.lookup import BEGINNING, MAX_ALIAS_STEPS, Name
from costbook.core.pricing.rate_card import Priced
from costbook.core.pricing.versions import Versioned, in_force, start_of, versions_of
from costbook.core.usage.kinds import OF_MODEL

# Their responses state the cost, which is booked as it is. So their holds are not discounted.
STATE_THEIR_COSTS = ("openrouter", "perplexity", "x-ai")


class Discount(NamedTuple):
    name: str  # of its entry
    percent_off: Decimal

    def off(self, amount: Decimal) -> Decimal:
        """What is left to pay, unrounded."""
        return EXACT.multiply(amount, EXACT.subtract(100, self.percent_off)).scaleb(-2, EXACT)


NO_DISCOUNT = Discount("", ZERO)
_percent_off = attrgetter("percent_off")


class NetPrices:
    """A book of list prices, the operator's `prices` that it was made from, and the discounts.

    A discount's versions each have a `percent_off`. Like the book, this never changes.
    """

    def __init__(
        self, book: PriceBook, prices: Mapping[str, Versioned], discounts: Mapping[str, Versioned]
    ) -> None:
        self.book, self.prices, self.discounts = book, prices, discounts
        entries = (*prices.values(), *discounts.values()) if discounts else ()
        # Between two of these no discount or alias changes, so answers are kept for each span.
        self._changes = sorted({BEGINNING, *(start_of(v) for e in entries for v in versions_of(e))})
        self._snapshots: dict[Name, list[str]] = {}
        for name in discounts:
            provider, model = _name_of(name)
            if undated(model) != model:
                self._snapshots.setdefault((provider, undated(model)), []).append(name)
        self._cached_choice = lru_cache(MAX_CACHED)(self._choose)
        self._cached_least = lru_cache(MAX_CACHED)(self._least)
        self._cached_least_from = lru_cache(MAX_CACHED)(self._least_from)

    def discount(
        self, provider: str | None, model: str, response_model: str | None, at: datetime
    ) -> Discount:
        """The one that a call gets: its model's, or else its provider's."""
        return self._cached_choice(provider, model, response_model, self._span_start(at))

    def discounted(
        self,
        priced: Priced,
        provider: str | None,
        model: str,
        response_model: str | None,
        at: datetime,
    ) -> Priced | None:
        """A list cost with every charge discounted, or None if none of them is."""
        own = self.discount(provider, model, response_model, at)
        charges, exact_total, total, any_off = {}, ZERO, ZERO, False
        for kind, (count, rate, cost) in priced.charges.items():
            other = kind.partition(OF_MODEL)[2]
            discount = self.discount(provider, other, None, at) if other else own
            any_off = any_off or bool(discount.percent_off)
            # Rounding the running total, not each charge, keeps the sum within the hold.
            exact_total = EXACT.add(exact_total, discount.off(cost))
            before, total = total, rounded(exact_total)
            charges[kind] = count, Decimal(plain(discount.off(rate))), EXACT.subtract(total, before)
        return Priced(total, priced.exact, priced.entry, charges) if any_off else None

    def discounted_hold(
        self, usd: Decimal, provider: str | None, model: str, at: datetime, *, uses_others: bool
    ) -> Decimal:
        """A worst case at list prices, less the least discount that the call can get.

        `uses_others` is whether other models may do a part of its work.
        """
        first, last = (bisect_right(self._changes, each) for each in (at, at + HOLD_HORIZON))
        spans = self._changes[first - 1 : last]
        least = (self._cached_least(provider, model, uses_others, start) for start in spans)
        return rounded(max(discount.off(usd) for discount in least))

    def _span_start(self, at: datetime) -> datetime:
        return self._changes[bisect_right(self._changes, at) - 1]

    def _choose(
        self, provider: str | None, model: str, response_model: str | None, at: datetime
    ) -> Discount:
        names = self._names(identify(provider, model.lower()), at)
        seller = _seller(names)
        if response_model:
            served = self._names(identify(seller, response_model.lower()), at)
            if undated(served[0][1]) == undated(names[0][1]):  # a snapshot is more specific
                names = [served[0], *names]
            elif _models(served) & _models(names) or self._has_own_price(names[0], at):
                names = [*names, *served]
            else:  # another model answered, and the call is at that model's price
                names = served
        return self._first_in_force([*_spellings(names, seller), (seller, "*")], at)

    def _least(self, provider: str | None, model: str, uses_others: bool, at: datetime) -> Discount:
        """Over every model that may answer the call, or do part of its work."""
        names = self._names(identify(provider, model.lower()), at)
        if (seller := _seller(names)) in STATE_THEIR_COSTS:
            return NO_DISCOUNT
        own = self._choose(provider, model, None, at)
        snapshots = (
            name
            for stem in _models(names)
            for owner in (seller, None)
            for name in self._snapshots.get((owner, stem), ())
        )
        found = [own, *(self._choose(provider, model, name, at) for name in snapshots)]
        is_router = any(facts.about("router", full_name(*names[-1])))
        # A deployment with a price but no discount of its own gets that of whatever answers.
        takes_any = own.name in ("", f"{seller}:*") and self._has_own_price(names[0], at)
        if uses_others or is_router or takes_any:
            found.append(self._cached_least_from(seller, at))
        return min(found, key=_percent_off)

    def _least_from(self, seller: str | None, at: datetime) -> Discount:
        """Over all of a provider's models."""
        whole = (seller, "*")
        names = (name for name in map(_name_of, self.discounts) if name[0] in (seller, None))
        found = (self._first_in_force([name, whole], at) for name in (whole, *names))
        return min(found, key=_percent_off)

    def _names(self, name: Name, at: datetime) -> list[Name]:
        """The name, those that its aliases lead through, and the catalogue's for the last."""
        names = [name]
        while len(names) <= MAX_ALIAS_STEPS and (match := self.book.find(*names[-1], at)):
            version = in_force(self.prices.get(match.alias or ""), at)
            if version and "alias" in version:
                names.append(identify(None, version["alias"]))
                continue
            listed = identify(None, match.name.lower())
            if match.source == "catalogue" and match.exact and listed[0] == names[-1][0]:
                names.append(listed)
            break
        return names

    def _has_own_price(self, name: Name, at: datetime) -> bool:
        match = self.book.find(*name, at)
        return match is not None and (match.source == "operator" or match.alias is not None)

    def _first_in_force(self, names: Iterable[Name], at: datetime) -> Discount:
        for name in (full_name(*each) for each in names):
            begun = [v for v in versions_of(self.discounts.get(name)) if start_of(v) <= at]
            percents = [Decimal(version["percent_off"]) for version in begun]
            # A 0 ends a discount. With none before it to end, it exempts the model.
            if percents and (percents[-1] or not any(percents)):
                return Discount(name, percents[-1])
        return NO_DISCOUNT


def _name_of(entry: str) -> Name:
    return identify(None, entry)


def _seller(names: list[Name]) -> str | None:
    """Who sends the bill: an Azure deployment of OpenAI's model is still Azure's."""
    return next((provider for provider, _ in names if provider), None)


def _models(names: list[Name]) -> set[str]:
    return {undated(model) for _, model in names}


def _spellings(names: list[Name], seller: str | None) -> Iterator[Name]:
    """The names that a model's discount may be under, the most specific first."""
    for _, model in names:
        for spelling in (model, undated(model)) if model != "*" else ():
            yield from ((seller, spelling), (None, spelling))
