"""How recent a copy of the catalogue is, and which of two copies is used.

Neither genai-prices' package nor its feed says when it was made, so the contents must tell.
"""

import re
from contextlib import suppress
from datetime import date
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

from costbook.core.errors import InvalidInputError
from costbook.core.pricing.feed import load_catalogue

OLD_AFTER_DAYS = 45
# Only these words mark a day that had passed. The notes also announce prices months ahead.
_PAST_DAY = re.compile(
    r"\b(?:checked|verified|retrieved|read|released)\W{1,3}(?:on )?(20\d\d-\d\d-\d\d)", re.I
)


class Edition(NamedTuple):
    """Sorts from older to newer. Models are added far more often than they are removed."""

    noted_on: date  # the latest check or release that the copy's notes mention; else date.min
    models: int

    def __str__(self) -> str:
        dated = f"of {self.noted_on}" if self.noted_on > date.min else "undated"
        return f"{dated}, with {self.models:,} model{'s' * (self.models != 1)}"


class RefreshedCopy(msgspec.Struct, omit_defaults=True):
    """As it is stored."""

    providers: list[Any]
    edition: Edition
    downloaded_on: date | None = None  # if it came straight from the publisher
    forced_over: Edition | None = None  # the installed one, when this was chosen in its place


class CatalogueAge(msgspec.Struct):
    source: Literal["installed", "refreshed"]
    as_of: date | None  # it is at least this recent; None if that is unknown
    days: int | None
    old: bool


def edition_of(providers: Any | None) -> Edition:
    """Of a feed's providers, or of the installed catalogue for None."""
    models = [entry.model for entry in load_catalogue(providers).entries()]
    notes = " ".join(f"{each.price_comments} {each.description}" for each in models)
    days = [date.min]
    for text in _PAST_DAY.findall(notes):
        with suppress(ValueError):
            days.append(date.fromisoformat(text))
    return Edition(max(days), len(models))


@cache
def installed_edition() -> Edition:
    return edition_of(None)


def refreshed_copy(
    providers: list[Any], current: RefreshedCopy | None, downloaded_on: date | None, *, force: bool
) -> RefreshedCopy:
    """Raises InvalidInputError if the feed is older than a copy that is here, unless `force`."""
    edition, installed = edition_of(providers), installed_edition()
    newest = max(installed, current.edition if current else installed)
    is_older = edition < newest
    if downloaded_on:  # The publisher may drop a model or a note, so one sign is not enough.
        is_older = edition.noted_on < newest.noted_on and edition.models < newest.models
    if is_older and not force:
        raise InvalidInputError(
            f"this catalogue ({edition}) is older than the one here ({newest}); "
            "--force uses it anyway"
        )
    forced_over = installed if edition < installed else None
    return RefreshedCopy(providers, edition, downloaded_on, forced_over)


def copy_in_force(stored: Any | None) -> RefreshedCopy | None:
    """The refreshed copy, or None if there is none or the installed catalogue is newer."""
    if stored is None:
        return None
    if isinstance(stored, list):  # as 0.1.0 stored it
        copy = RefreshedCopy(stored, edition_of(stored))
    else:
        copy = msgspec.convert(stored, RefreshedCopy)
    return copy if (copy.forced_over or copy.edition) >= installed_edition() else None


def catalogue_age(copy: RefreshedCopy | None, today: date) -> CatalogueAge:
    source: Literal["installed", "refreshed"] = "refreshed" if copy else "installed"
    as_of = (copy.downloaded_on or copy.edition.noted_on) if copy else installed_edition().noted_on
    if as_of == date.min:
        return CatalogueAge(source, None, None, old=True)
    days = max((today - as_of).days, 0)
    return CatalogueAge(source, as_of, days, old=days > OLD_AFTER_DAYS)
