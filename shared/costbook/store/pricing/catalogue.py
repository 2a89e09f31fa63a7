"""Putting a refreshed copy of the catalogue in force."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from costbook.core.budgets.config import Setting
from costbook.core.pricing.book import PriceBook
from costbook.core.pricing.editions import RefreshedCopy, refreshed_copy
from costbook.core.pricing.feed import read_catalogue
from costbook.store.config import ConfigCache, changing
from costbook.store.database import Database


class CatalogueChange(msgspec.Struct):
    """Names of models, by what happens to their current rates."""

    added: list[str]
    changed: list[str]
    removed: list[str]


async def replace_catalogue(
    db: Database,
    data: bytes | None,
    *,
    actor: str,
    from_publisher: bool = False,
    force: bool = False,
    dry_run: bool = False,
    source: str = "api",
    cache: ConfigCache | None = None,
) -> CatalogueChange:
    """`data` is a feed; None goes back to the installed one. An older feed needs `force`."""
    cache = cache or ConfigCache()
    config = await cache.refresh(db)
    copy = None
    if data is not None:
        downloaded_on = datetime.now(UTC).date() if from_publisher else None
        copy = refreshed_copy(read_catalogue(data), config.catalogue, downloaded_on, force=force)
    before, after = _rates(config.catalogue), _rates(copy)
    stored = msgspec.json.decode(msgspec.json.encode(copy))
    if not dry_run and stored != config.of("catalogue").get(()):
        async with changing(db, actor, cache, hold_traffic=False) as change:
            change.put([Setting("catalogue", (), stored)], source)
            change.queue("lock_all")
    return CatalogueChange(
        sorted(after.keys() - before.keys()),
        sorted(name for name in after if before.get(name, after[name]) != after[name]),
        sorted(before.keys() - after.keys()),
    )


def _rates(copy: RefreshedCopy | None) -> dict[str, dict[str, Any]]:
    matches = PriceBook({}, copy and copy.providers).entries(datetime.now(UTC))
    return {match.name: match.price.arguments() for match in matches}
