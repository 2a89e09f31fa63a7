"""Pages of a list. A cursor holds where the last item stands, so new items shift nothing."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from fastapi import Query
from msgspec import Meta

from costbook.api.endpoints import decoded
from costbook.core.errors import CostbookError, InvalidInputError

T = TypeVar("T")

Cursor = Annotated[
    str | None, Query(pattern="^[A-Za-z0-9_-]*$", description="The `next` of the page before.")
]
Limit = Annotated[int, Query(ge=1, le=1000)]
Number = Annotated[int, Meta(ge=0, lt=2**62)]


class Page(msgspec.Struct, Generic[T]):
    items: list[T]
    next: Annotated[str | None, Meta(description="Null on the last page.")]


def page(found: list[T], limit: int, position: Callable[[T], object]) -> Page[T]:
    """`found` was asked for with a limit one higher, which tells whether there is more."""
    if len(found) <= limit:
        return Page(found, None)
    cursor = urlsafe_b64encode(msgspec.json.encode(position(found[limit - 1])))
    return Page(found[:limit], cursor.decode().rstrip("="))


def position_of(cursor: str | None, kind: Any, start: Any = None) -> Any:
    if not cursor:
        return start
    try:
        return decoded(msgspec.json.Decoder(kind).decode, urlsafe_b64decode(cursor + "=="))
    except (ValueError, CostbookError):
        raise InvalidInputError("cursor: is not the `next` of a page of this list") from None
