"""Operators' prices, and the catalogue that the ledger falls back on."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from costbook.core.budgets.config import Config, Setting
from costbook.core.budgets.plan import FILE, FilePlan, Plan
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.model_names import entry_name, tier_name
from costbook.core.pricing import file as price_file
from costbook.core.pricing.book import PriceBook, set_price_command
from costbook.core.pricing.feed import read_catalogue
from costbook.core.pricing.lookup import Match
from costbook.core.text import quoted
from costbook.store.budgets.plans import Applied, carry_out, sources
from costbook.store.config import ConfigCache, changing
from costbook.store.database import Database


class ListedPrice(msgspec.Struct):
    name: str
    source: str  # operator, catalogue or self-hosted
    rates: dict[str, Any]  # the arguments of a Price; empty if nothing is in force yet
    exact: bool = True  # False if the name matched only loosely
    alias: str | None = None  # the operator's entry that leads to this one
    versions: list[dict[str, Any]] = []  # the operator's entry as it was set


class CatalogueChange(msgspec.Struct):
    """Names of models, by what happens to their current rates."""

    added: list[str]
    changed: list[str]
    removed: list[str]


def _listed(config: Config, match: Match) -> ListedPrice:
    own = match.alias or (match.name if match.source == "operator" else "")
    versions = config.of("price").get((own,), {}).get("versions", [])
    rates = match.price.arguments()
    return ListedPrice(match.name, match.source, rates, match.exact, match.alias, versions)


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
    config = await (cache or ConfigCache()).refresh(db)
    found = [_listed(config, match) for match in config.prices.entries(datetime.now(UTC))]
    in_force = {each.alias or each.name for each in found if each.versions}
    found += (
        ListedPrice(name, "operator", {}, versions=entry["versions"])
        for (name,), entry in config.of("price").items()
        if name not in in_force
    )
    found = [
        each
        for each in found
        if search.lower() in f"{each.name} {each.alias or ''}".lower()
        and source in (None, "operator" if each.alias else each.source)
    ]
    found.sort(key=lambda each: (not each.versions, each.alias or each.name))
    return found[offset:][:limit]


async def find_price(
    db: Database, name: str, *, at: datetime | None = None, cache: ConfigCache | None = None
) -> ListedPrice:
    """The price that a call to this model gets."""
    config = await (cache or ConfigCache()).refresh(db)
    name = entry_name(name)
    if (match := config.prices.find(None, name, at or datetime.now(UTC))) is None:
        command = set_price_command(None, name)
        raise NotFoundError(f"no price is known for {quoted(name)}; set one: {command}")
    return _listed(config, match)


async def set_price(
    db: Database,
    name: str,
    fields: Mapping[str, Any],
    *,
    actor: str,
    service_tier: str | None = None,
    source: str = "api",
    cache: ConfigCache | None = None,
) -> Applied:
    """`fields` are as in a prices price_file. With a `service_tier`, they are that tier's alone."""

    async def planner(config: Config, now: datetime) -> Plan:
        tier = tier_name(service_tier)
        given = _with_tier(config, name, tier, fields, now) if tier else fields
        entries = {each: entry for (each,), entry in config.of("price").items()}
        stored_name, entry = price_file.set_price(entries, name, given)
        plan = Plan(config, now)
        plan.put("price", (stored_name,), entry)
        return plan

    return await carry_out(db, planner, actor, source, cache)


def _with_tier(
    config: Config, name: str, tier: str, fields: Mapping[str, Any], now: datetime
) -> dict[str, Any]:
    """The price that would otherwise apply, with this tier's rates."""
    name = entry_name(name)
    (rates,) = price_file.read_entry(name, dict(fields))["versions"]
    start = rates.pop("effective_from", None)
    match = config.prices.find(None, name, datetime.fromisoformat(start) if start else now)
    if match is None or not match.exact:
        command = set_price_command(None, name)
        raise InvalidInputError(f"{name} needs its standard rates first: {command}")
    if start is None and "effective_from" in _latest(config, name):
        start = now.isoformat()  # without a start, this would replace the other versions
    whole = match.price.arguments()
    tiers = whole.get("service_tiers", {}) | {tier: rates}
    return whole | {"service_tiers": tiers, "effective_from": start}


def _latest(config: Config, name: str) -> Mapping[str, Any]:
    entry = config.of("price").get((name,))
    return entry["versions"][-1] if entry else {}


async def delete_price(
    db: Database, name: str, *, actor: str, source: str = "api", cache: ConfigCache | None = None
) -> Applied:
    """The model falls back to the catalogue."""
    name = entry_name(name)

    async def planner(config: Config, now: datetime) -> Plan:
        if (name,) not in config.of("price"):
            raise NotFoundError(f"no operator's price is set for {quoted(name)}")
        plan = Plan(config, now)
        plan.put("price", (name,), None)
        return plan

    return await carry_out(db, planner, actor, source, cache)


async def apply(
    db: Database,
    entries: Mapping[str, Any],
    *,
    actor: str,
    dry_run: bool = False,
    overwrite: bool = False,
    cache: ConfigCache | None = None,
) -> Applied:
    """`entries` are from `read_prices`. What was set otherwise stays, unless `overwrite`."""
    wanted: dict[tuple[str, ...], Any] = {(name,): entry for name, entry in entries.items()}

    async def planner(config: Config, now: datetime) -> Plan:
        plan = FilePlan(config, now, await sources(db, "price"), overwrite=overwrite)
        plan.merge("price", wanted)
        plan.prune("price", wanted)
        return plan

    return await carry_out(db, planner, actor, FILE, cache, dry_run=dry_run)


async def replace_catalogue(
    db: Database,
    data: bytes | None,
    *,
    actor: str,
    dry_run: bool = False,
    source: str = "api",
    cache: ConfigCache | None = None,
) -> CatalogueChange:
    """`data` is a downloaded catalogue; None goes back to the installed one."""
    cache = cache or ConfigCache()
    stored = None if data is None else read_catalogue(data)
    current = (await cache.refresh(db)).of("catalogue").get(())
    before, after = _rates(current), _rates(stored)
    if not dry_run and stored != current:
        async with changing(db, actor, cache, hold_traffic=False) as change:
            change.put([Setting("catalogue", (), stored)], source)
            change.queue("lock_all")
    return CatalogueChange(
        sorted(after.keys() - before.keys()),
        sorted(name for name in after if before.get(name, after[name]) != after[name]),
        sorted(before.keys() - after.keys()),
    )


def _rates(catalogue: Any | None) -> dict[str, dict[str, Any]]:
    matches = PriceBook({}, catalogue).entries(datetime.now(UTC))
    return {match.name: match.price.arguments() for match in matches}
