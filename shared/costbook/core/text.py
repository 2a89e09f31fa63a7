"""Users' text: whether Postgres can store it, and how a message shows it."""

import difflib
import json
import re
from functools import lru_cache

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def is_storable(text: str) -> bool:
    return "\x00" not in text if text.isascii() else not _UNSTORABLE.search(text)


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def has_nul(json: bytes) -> bool:
    """Whether JSON text holds a NUL, which Postgres cannot store, and not just its spelling."""
    return b"\\u0000" in json.replace(b"\\\\", b"")


def quoted(value: object) -> str:
    """A user's value within a message: short, and with nothing that a terminal would obey."""
    text = str(value)
    text = text if len(text) <= 80 else text[:80] + "..."
    return json.dumps(text, ensure_ascii=not text.isprintable())


@lru_cache(maxsize=256)
def closest(word: str, choices: tuple[str, ...]) -> str | None:
    return next(iter(difflib.get_close_matches(word[:64], choices, 1)), None)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
