"""Where the catalogue's data comes from: the installed package, or a download."""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from costbook.core.errors import InvalidInputError
from costbook.core.pricing.catalogue import Catalogue, CatalogueEntry, match_rules

CATALOGUE_URL = "https://genai-prices.pydantic.dev/v1/prices"
MAX_CATALOGUE_BYTES = 64 * 2**20


@cache
def _bundled() -> Catalogue:
    from genai_prices.data import providers

    return Catalogue(providers)


def load_catalogue(stored: Any | None) -> Catalogue:
    """The catalogue in its stored form, or the bundled one for None."""
    if stored is None:
        return _bundled()
    from genai_prices.types import _providers_from_raw

    return Catalogue(_providers_from_raw(stored))


def read_catalogue(data: bytes) -> list[Any]:
    """Check a download from CATALOGUE_URL, and give the form in which it is stored."""
    if len(data) > MAX_CATALOGUE_BYTES:
        raise InvalidInputError(f"the catalogue is larger than {MAX_CATALOGUE_BYTES >> 20} MiB")
    try:
        # Numbers are kept as their digits, so that no store can turn them into floats.
        feed = json.loads(data, parse_float=str)
        providers = feed["providers"] if isinstance(feed, dict) else feed
        stored = [{k: v for k, v in each.items() if k != "extractors"} for each in providers]
        now = datetime.now(UTC)
        priced = 0
        for entry in load_catalogue(stored).entries():
            for rule, text in match_rules(entry.model.match):
                re.compile(text if rule == "regex" else "")
            priced += sum(entry.price(at) is not None for at in _instants(entry, now))
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        RecursionError,
        StopIteration,
        TypeError,
        ValueError,
        re.error,
    ) as error:
        reason = " ".join(str(error).split())[:300]
        raise InvalidInputError(f"this is not a genai-prices catalogue: {reason}") from None
    if not priced:
        raise InvalidInputError("the catalogue has no prices")
    return stored


def _instants(entry: CatalogueEntry, now: datetime) -> list[datetime]:
    """One in each period of an entry's history."""
    changes = list(entry.changes(now))
    return [min(changes, default=now) - timedelta(days=1), *changes]
