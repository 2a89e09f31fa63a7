"""Finds what a response counts that no reader knows, so that a new kind of charge is seen."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from costbook.core.usage.kinds import UNKNOWN
from costbook.core.usage.reading import MOST_UNKNOWN, Reading, fields_of

# Timings, and costs, which are read apart.
_NEVER_CHARGED = (
    r"(queue|prompt|completion|total|start|end)_time$|time_(to|info)|latency|ttft|_per_sec"
    r"|^cost|estimated_cost|cost_estimate|is_byok"
)
_MOST_DEPTH = 4
_MOST_COUNT = 10**9
_MOST_NAME_LENGTH = 128


def names(text: str) -> frozenset[str]:
    """The fields that a reader knows, at any depth, in snake_case and in camelCase."""
    snake = text.split()
    return frozenset(snake + [re.sub(r"_(\w)", lambda m: m[1].upper(), name) for name in snake])


def unknown_units(reading: Reading) -> dict[str, int]:
    found = dict.fromkeys(sorted(reading.unknown_tools), 1)
    for usage, known in reading.stated.values():
        found.update(_unknown_counts(usage, known, _MOST_DEPTH))
    return {UNKNOWN + label(name): count for name, count in islice(found.items(), MOST_UNKNOWN)}


def label(name: str) -> str:
    """The provider chose the name, and an odd one must not cost the event its money."""
    return re.sub(r"[^\w.:/-]", "-", name[:_MOST_NAME_LENGTH], flags=re.ASCII)


def _unknown_counts(value: Any, known: frozenset[str], depth: int) -> Iterator[tuple[str, int]]:
    if isinstance(value, list | tuple):
        for item in value if depth else ():
            yield from _unknown_counts(item, known, depth - 1)
        return
    for name, inner in fields_of(value).items():
        if type(inner) is str and name not in known and _is_count_as_text(str(name), inner):
            inner = int(inner)
        if not inner or (name in known and type(inner) is int) or isinstance(inner, str | bool):
            continue
        if name not in known and not _may_be_charged(str(name)):
            continue
        if not isinstance(inner, int | float | Decimal):
            # Under an unknown name, even a familiar field is not one that was read.
            within = known if name in known else frozenset()
            for path, count in _unknown_counts(inner, within, depth - 1) if depth else ():
                yield f"{name}.{path}", count
        elif name not in known and inner == inner and inner > 0:  # NaN is not itself
            yield str(name), math.ceil(min(inner, _MOST_COUNT))


def _is_count_as_text(name: str, text: str) -> bool:
    return text.isdecimal() and len(text) < 10 and not name.lower().endswith(("id", "version"))


@lru_cache(maxsize=256)
def _may_be_charged(name: str) -> bool:
    return not name.startswith("_") and re.search(_NEVER_CHARGED, name.lower()) is None
