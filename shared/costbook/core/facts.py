"""Reads facts.toml, which describes its own sections."""

import os
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import Any

Fact = dict[str, Any]


def rows(section: str) -> list[Fact]:
    return _sections()[section]


def about(section: str, name: str) -> Iterator[Fact]:
    """The rows for a `provider:model` in lower case, in order."""
    return (row for row in rows(section) if re.match(row["models"], name))


@cache
def _sections() -> dict[str, list[Fact]]:
    import tomllib  # It is slow to import, and a process may never call a model.

    with open(os.path.join(os.path.dirname(__file__), "facts.toml"), "rb") as file:
        document = tomllib.load(file, parse_float=Decimal)
    return {
        section: [table | row for table in tables for row in table.pop("rows")]
        for section, tables in document.items()
    }
