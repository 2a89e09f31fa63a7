"""A setting's etag names its version, so that an edit can say which one it saw.

It is a digest of the value, so it is the same on every replica, and after a rebuild or a restore.
"""

import re
from hashlib import blake2b
from typing import Any

import msgspec

from costbook.core.errors import ConflictError, InvalidInputError
from costbook.core.money import plain
from costbook.core.text import quoted

ABSENT, PRESENT = "none", "*"

# A proxy that compresses an answer marks its ETag as weak.
_ETAG = re.compile(rf'(?:W/)?("?)([0-9a-f]{{16}}|{ABSENT}|\*)\1')
_canonical = msgspec.json.Encoder(order="sorted", decimal_format=plain).encode


class ChangedError(ConflictError):
    """A setting is no longer as the edit saw it."""

    code = "changed"

    def __init__(self, what: str, current: Any, seen: str) -> None:
        self.current, self.etag = current, etag_of(current)
        became = "removed" if current is None else "set" if seen == ABSENT else "changed"
        super().__init__(f"the {what} has been {became} meanwhile, so nothing was done")


def etag_of(value: Any) -> str:
    return ABSENT if value is None else blake2b(_canonical(value), digest_size=8).hexdigest()


def read_etag(text: str) -> str:
    if not (found := _ETAG.fullmatch(text.strip())):
        raise InvalidInputError(
            f'{quoted(text)} is not an etag; give the one that was listed, or "{ABSENT}"'
        )
    return found[2]


def matches(seen: str, value: Any) -> bool:
    return value is not None if seen == PRESENT else seen == etag_of(value)
