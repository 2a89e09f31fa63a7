"""Everything that is wrong with a file or a form, reported at once."""

import json
import re
from collections.abc import Sequence

import msgspec

from costbook.core.errors import InvalidInputError

Path = tuple[str, ...]

_MOST_SHOWN = 100
_BARE = re.compile(r"[A-Za-z0-9_-]+")


class Fault(msgspec.Struct, frozen=True):
    code: str
    place: str  # as in TOML: budgets.tenant-daily.max_usd
    message: str

    def __str__(self) -> str:
        return f"{self.place}{self.place and ': '}{self.message} [{self.code}]"


class FaultsError(InvalidInputError):
    """Nothing was changed."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(faults)
        self.faults = list(faults)

    def __str__(self) -> str:
        count = len(self.faults)
        if count == 1:
            return str(self.faults[0])
        lines = [f"{count:,} faults", *map(str, self.faults[:_MOST_SHOWN])]
        if count > _MOST_SHOWN:
            lines.append(f"and {count - _MOST_SHOWN:,} more")
        return "\n  ".join(lines)


class Faults(list[Fault]):
    def add(self, code: str, path: Path, message: str) -> None:
        self.append(Fault(code, dotted(path), message))

    def raise_any(self) -> None:
        if self:
            raise FaultsError(self)


def dotted(path: Path) -> str:
    return ".".join(part if _BARE.fullmatch(part) else quoted(part) for part in path)


def quoted(value: object) -> str:
    """A user's value within a message: short, and with nothing that a terminal would obey."""
    text = str(value)
    text = text if len(text) <= 80 else text[:80] + "..."
    return json.dumps(text, ensure_ascii=not text.isprintable())
