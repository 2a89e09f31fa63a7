"""Reading the prices and discounts that are set."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from costbook.core.budgets.config import Config
from costbook.core.budgets.etags import ABSENT, etag_of
from costbook.core.errors import NotFoundError
from costbook.core.model_names import entry_name
from costbook.core.money import ZERO
from costbook.core.pricing.book import set_price_command
from costbook.core.pricing.lookup import Match
from costbook.core.pricing.versions import Versioned, in_force
from costbook.core.text import quoted
from costbook.store.config import ConfigCache
from costbook.store.database import Database


class ListedPrice(msgspec.Struct):
    name: str
    source: str  # operator, catalogue or self-hosted
    rates: dict[str, Any]  # the arguments of a Price; empty if nothing is in force yet
    exact: bool = True  # False if the name matched only loosely
    alias: str | None = None  # the operator's entry that leads to this one
    versions: list[dict[str, Any]] = []  # the operator's entry as it was set
    discount: str | None = None  # the entry of the one that its calls get
    percent_off: Decimal = ZERO  # which `rates` do not include
    etag: str = ABSENT  # of the operator's entry under this name


class ListedDiscount(msgspec.Struct):
    name: str
    percent_off: Decimal | None  # now; None if it has not begun
    versions: list[dict[str, Any]]
    etag: str


def _listed(config: Config, match: Match) -> ListedPrice:
    own = match.alias or (match.name if match.source == "operator" else "")
    versions = config.of("price").get((own,), {}).get("versions", [])
    rates = match.price.arguments()
    return ListedPrice(match.name, match.source, rates, match.exact, match.alias, versions)


def _completed(listed: ListedPrice, config: Config, name: str, at: datetime) -> ListedPrice:
    listed.etag = etag_of(config.of("price").get((name,)))
    if config.net_prices.discounts:
        discount = config.net_prices.discount(None, name, None, at)
        listed.discount, listed.percent_off = discount.name or None, discount.percent_off
    return listed


async def list_prices(
    db: Database,
    *,
    search: str = "",
    source: str | None = None,
    offset: int = 0,
    limit: int | None = 100,
    cache: ConfigCache | None = None,
) -> list[ListedPrice]:
    """The operator's first, even those not yet in force, and then the catalogue's."""
    config, now = await (cache or ConfigCache()).refresh(db), datetime.now(UTC)
    found = [_listed(config, match) for match in config.prices.entries(now)]
    begun = {each.alias or each.name for each in found if each.versions}
    found += (
        ListedPrice(name, "operator", {}, versions=entry["versions"])
        for (name,), entry in config.of("price").items()
        if name not in begun
    )
    found = [
        each
        for each in found
        if search.lower() in f"{each.name} {each.alias or ''}".lower()
        and source in (None, "operator" if each.alias else each.source)
    ]
    found.sort(key=lambda each: (not each.versions, each.alias or each.name))
    page = found[offset:][:limit]
    return [_completed(each, config, each.alias or each.name, now) for each in page]


async def find_price(
    db: Database, name: str, *, at: datetime | None = None, cache: ConfigCache | None = None
) -> ListedPrice:
    """The price that a call to this model gets."""
    config = await (cache or ConfigCache()).refresh(db)
    name, at = entry_name(name), at or datetime.now(UTC)
    if (match := config.prices.find(None, name, at)) is None:
        command = set_price_command(None, name)
        raise NotFoundError(f"no price is known for {quoted(name)}; set one: {command}")
    return _completed(_listed(config, match), config, name, at)


async def list_discounts(db: Database, cache: ConfigCache | None = None) -> list[ListedDiscount]:
    config, now = await (cache or ConfigCache()).refresh(db), datetime.now(UTC)
    return [
        ListedDiscount(name, _percent_off(entry, now), entry["versions"], etag_of(entry))
        for name, entry in sorted(config.entries("discount").items())
    ]


def _percent_off(entry: Versioned, at: datetime) -> Decimal | None:
    version = in_force(entry, at)
    return Decimal(version["percent_off"]) if version else None
