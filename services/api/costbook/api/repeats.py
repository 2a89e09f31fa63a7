"""The headers that make a change safe to send again, or late: Idempotency-Key and If-Match."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Concatenate, ParamSpec, TypeVar, cast
from urllib.parse import unquote

from fastapi import Depends, Header, Request

from costbook.api.dependencies import Auth, Changing
from costbook.api.routing import JsonRequest
from costbook.core.budgets.etags import read_etag
from costbook.core.faults import field
from costbook.store import idempotency
from costbook.store.database import Database
from costbook.store.idempotency import Keeping, Key

P = ParamSpec("P")
T = TypeVar("T")

_KEY = "With one, a repeat gets the first answer and changes nothing."
_ETAG = 'The `etag` that you read, or "none" for what is new. If it has changed, this is a 412.'


@dataclass
class Changer:
    """Makes a request's change: once, if it has a key. A repeat's answer is encoded already."""

    db: Database
    key: Key | None
    content: object

    async def __call__(
        self,
        change: Callable[Concatenate[Database, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Runs `change(db, ...)`."""
        return await self.run(partial(change, self.db, *args, **kwargs))

    async def run(self, change: Callable[[], Awaitable[T]], keeping: Keeping = "briefly") -> T:
        """`change` must use `db`."""
        if self.key is None:
            return await change()
        return cast(T, await idempotency.once(self.db, self.key, self.content, change, keeping))


async def _changer(
    request: Request,
    auth: Auth,
    db: Changing,
    text: Annotated[str | None, Header(alias="Idempotency-Key", description=_KEY)] = None,
) -> Changer:
    with field("Idempotency-Key"):
        token = auth.token
        key = None if text is None else Key(idempotency.read_key(text), token.tenant, token.role)
    path = [unquote(segment) for segment in request.scope["path"].split("/")]
    body = await request.json() if isinstance(request, JsonRequest) else None
    return Changer(db, key, (request.method, path, dict(request.query_params), body))


async def _if_match(
    text: Annotated[str | None, Header(alias="If-Match", description=_ETAG)] = None,
) -> str | None:
    with field("If-Match"):
        return None if text is None else read_etag(text)


Once = Annotated[Changer, Depends(_changer)]
IfMatch = Annotated[str | None, Depends(_if_match)]
