"""A name's public price: the catalogue's, completed and corrected by facts.toml."""

import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple, Protocol

from costbook.core import facts
from costbook.core.model_names import undated
from costbook.core.money import EXACT
from costbook.core.pricing.catalogue import Catalogue, without_route
from costbook.core.pricing.price import Price
from costbook.core.pricing.rate_card import RATES

_MOST_REWRITES = 4  # as in "model:online:nitro"


class Entry(Protocol):
    @property
    def name(self) -> str: ...

    def changes(self, at: datetime) -> Iterator[datetime]: ...

    def price(self, at: datetime) -> Price | None: ...


class Listing(NamedTuple):
    entry: Entry
    exact: bool  # it is surely this model's price at this seller


class _Fixed(NamedTuple):
    name: str
    fixed: Price

    def changes(self, at: datetime) -> Iterator[datetime]:
        return iter(())

    def price(self, at: datetime) -> Price:
        return self.fixed


class _Multiple(NamedTuple):
    name: str
    base: Entry
    times: Decimal

    def changes(self, at: datetime) -> Iterator[datetime]:
        return self.base.changes(at)

    def price(self, at: datetime) -> Price | None:
        if (base := self.base.price(at)) is None:
            return None
        rates: dict[str, Any] = {n: EXACT.multiply(r, self.times) for n, r in base.rates.items()}
        return Price(**rates)


def find_listing(
    catalogue: Catalogue, provider: str, model: str, rewrites: int = 0
) -> Listing | None:
    """`model` is in lower case."""
    name = f"{provider}:{without_route(model)}"
    entry, is_named = catalogue.find(provider, model) or (None, False)
    is_anothers = entry and entry.resold and not any(facts.about("resale", name))
    is_its_own = is_named and not is_anothers
    is_certain = all("rate" in doubt for doubt in facts.about("uncertain", name))

    def applies(fact: facts.Fact) -> bool:
        if entry is None or not is_its_own:
            return True
        return entry.model.id == fact.get("instead_of") or fact["model"] == "free"

    if (fact := _fact_for(name)) and applies(fact):
        return Listing(_fixed(fact["model"]), is_certain)
    for fact in filter(applies, facts.about("like", name) if rewrites < _MOST_REWRITES else ()):
        if like := _like(catalogue, name, fact, rewrites):
            return like
    return Listing(entry, is_its_own and is_certain) if entry else None


def added_entries(catalogue: Catalogue) -> Iterator[Entry]:
    """The prices that only facts.toml has."""
    for name in _facts_by_name():
        provider, _, model = name.partition(":")
        listing = find_listing(catalogue, provider, model)
        if listing and isinstance(listing.entry, _Fixed):
            yield listing.entry


@cache
def free_price() -> Price:
    zeros: dict[str, Any] = dict.fromkeys(set(RATES) - {"request_per_1k"}, 0)
    return Price(**zeros)


def _like(catalogue: Catalogue, name: str, fact: facts.Fact, rewrites: int) -> Listing | None:
    if fact["model"] == "free":
        return Listing(_Fixed(name, free_price()), exact=True)
    provider, _, model = re.sub(fact["models"], fact["model"], name, count=1).partition(":")
    if (other := find_listing(catalogue, provider, model, rewrites + 1)) is None:
        return None
    entry = _Multiple(name, other.entry, fact["times"]) if "times" in fact else other.entry
    return Listing(entry, other.exact and fact.get("exact", False))


def _fact_for(name: str) -> facts.Fact | None:
    # What follows a fine-tuned model's base names its owner. Bedrock's rates are those of the US.
    name = re.sub(r"(:ft:[^:]+):.*", r"\1", name).replace("aws:us.", "aws:")
    return _facts_by_name().get(name) or _facts_by_name().get(undated(name))


@cache
def _facts_by_name() -> dict[str, facts.Fact]:
    return {fact["model"]: fact for fact in facts.rows("price")}


@cache
def _fixed(name: str) -> _Fixed:
    return _Fixed(name, Price(**_facts_by_name()[name]["rates"]))
