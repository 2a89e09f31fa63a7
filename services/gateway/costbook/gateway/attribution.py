"""Whose a call is: what its key fixes, and what its headers add."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from costbook.core import values
from costbook.core.admission.requests import Check
from costbook.core.errors import InvalidInputError
from costbook.core.faults import field
from costbook.core.text import is_storable, quoted
from costbook.core.token_form import KEY_ATTRIBUTES, read_tags
from costbook.gateway.proxy.refusals import forbidden
from costbook.sdk.client import AsyncClient
from costbook.sdk.fields import merged
from costbook.store.tokens import Token
from costbook.wire.codec import build
from costbook.wire.gateway_keys import HELD_HEADER

PREFIX = "x-costbook-"
_NAMES = ("tenant", "user", "agent", "workflow", "thread", "execution", "caller")
_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(_NAMES, values.name),
    "tags": read_tags,
    "max-usd": values.usd,
}
_MOST_REMEMBERED = 10_000


def attributes_of(key: Token, headers: Mapping[str, str]) -> tuple[dict[str, Any], Decimal | None]:
    """The call's attributes, and the cap that it asks for on its execution."""
    given = _from_headers(headers)
    max_usd = given.pop("max-usd", None)
    if max_usd is not None and "execution" not in given:
        raise InvalidInputError(f"{PREFIX}max-usd caps an execution; name it in {PREFIX}execution")
    fixed = {name: value for name in ("tenant", *KEY_ATTRIBUTES) if (value := getattr(key, name))}
    fields = merged(given, fixed)
    for name, value in given.items():
        is_kept = value.items() <= fields[name].items() if name == "tags" else value == fields[name]
        if not is_kept:
            raise forbidden(f"{PREFIX}{name} differs from what this key is bound to")
    return fields, max_usd


def _from_headers(headers: Mapping[str, str]) -> dict[str, Any]:
    given = {}
    for header, text in headers.items():
        header = header.lower().replace("_", "-")
        if header.startswith(PREFIX) and text and header != HELD_HEADER:
            name = header.removeprefix(PREFIX)
            if name not in _READERS:  # A misspelt cap must not pass for none.
                known = ", ".join(_READERS)
                raise InvalidInputError(f"{quoted(header)} is unknown; after {PREFIX} come {known}")
            if name in given:
                raise InvalidInputError(f"{header} is given twice")
            with field(header):
                given[name] = _READERS[name](_decoded(text))
    return given


def _decoded(text: str) -> str:
    """UTF-8, or else Latin-1, in which Node and Python's http.client write headers."""
    return text if is_storable(text) else text.encode(errors="surrogateescape").decode("latin-1")


class ExecutionCaps:
    """The ledger keeps an execution's lowest cap, so each needs to be sent only once."""

    def __init__(self, book: AsyncClient) -> None:
        self._book = book
        self._sent: set[tuple[str, str, Decimal]] = set()

    async def set(self, fields: dict[str, Any], max_usd: Decimal) -> None:
        if (cap := (fields["tenant"], fields["execution"], max_usd)) in self._sent:
            return
        start = self._book.fields | fields | {"start": {"max_usd": max_usd}}
        await self._book.engine.require(*build(Check, start), self._book.wait_policy)
        if len(self._sent) >= _MOST_REMEMBERED:
            self._sent.clear()
        self._sent.add(cap)
