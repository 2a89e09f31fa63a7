"""The dated versions of an operator's price or discount.

An entry is stored as `{"versions": [...]}`, oldest first. A version has an `effective_from`
unless it has always applied.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, time
from typing import Any

from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.pricing.lookup import BEGINNING

MAX_VERSIONS = 1000

Version = Mapping[str, Any]
Versioned = Mapping[str, Any]


def versions_of(entry: Versioned | None) -> list[Version]:
    return entry["versions"] if entry else []


def start_of(version: Version) -> datetime:
    start = version.get("effective_from")
    return datetime.fromisoformat(start) if start else BEGINNING


def starting(start: datetime | None) -> dict[str, str]:
    """The field that dates a version."""
    return {} if start is None or start == BEGINNING else {"effective_from": start.isoformat()}


def in_force(entry: Versioned | None, at: datetime) -> Version | None:
    return next((each for each in reversed(versions_of(entry)) if start_of(each) <= at), None)


def next_start(entry: Versioned | None, at: datetime) -> datetime | None:
    return next((start for start in map(start_of, versions_of(entry)) if start > at), None)


def with_version(entry: Versioned | None, version: Version) -> dict[str, Any]:
    """It joins the others, in place of one with the same start."""
    others = [each for each in versions_of(entry) if start_of(each) != start_of(version)]
    if len(others) >= MAX_VERSIONS:
        raise InvalidInputError(f"an entry has at most {MAX_VERSIONS} versions")
    return {"versions": sorted([*others, version], key=start_of)}


def without_version(entry: Versioned, start: datetime) -> dict[str, Any] | None:
    """None if it was the only one."""
    others = [each for each in versions_of(entry) if start_of(each) != start]
    if len(others) == len(versions_of(entry)):
        starts = ", ".join(written_start(each) or "the start" for each in others)
        raise NotFoundError(f"no version is from {spoken(start)}; they are from {starts}")
    return {**entry, "versions": others} if others else None


def written_start(version: Version) -> str:
    """Exactly, as --effective-from takes it. Empty if the version has always applied."""
    return str(version.get("effective_from", "")).removesuffix("T00:00:00+00:00")


def spoken(start: datetime) -> str:
    """A start within a sentence."""
    start = start.astimezone(UTC)
    return f"{start:%Y-%m-%d}" if start.time() == time() else f"{start:%Y-%m-%d %H:%M} UTC"
