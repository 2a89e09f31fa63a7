"""Notes the ids in the answers that a provider stores, so that only their tenant can use them."""

import logging
import re
from collections.abc import Collection, Set
from functools import partial

import msgspec

from costbook.core.errors import UnavailableError
from costbook.core.exchange.request import Body
from costbook.core.text import quoted
from costbook.gateway.proxy.refusals import RefusedError
from costbook.service.batcher import Batcher
from costbook.store import stored_ids
from costbook.store.database import Session
from costbook.store.stored_ids import StoredId

log = logging.getLogger("costbook")

MAX_IDS = 20_000  # in one request
_is_id = re.compile(r"[!-~]{1,256}").fullmatch


class _Item(msgspec.Struct):
    id: str | None = None


class _Answer(_Item):
    """Only where the provider itself puts ids: elsewhere it may repeat what the caller wrote."""

    output: list[_Item] | None = None


class _AnswerOrEvent(_Answer):
    response: _Answer | None = None
    interaction: _Item | None = None
    message: _Item | None = None


_decode = msgspec.json.Decoder(_AnswerOrEvent).decode


def is_stored(path: str, body: Body) -> bool:
    """Whether the provider keeps this request's answer for later ones to build on."""
    if path in ("/responses", "/interactions"):
        return body.get("store") is not False or body.get("background") is True
    return path == "/messages" and bool(body.get("thread"))


def ids_in(data: bytes) -> list[str]:
    try:
        given = _decode(data)
    except (ValueError, RecursionError):
        return []
    answer = given.response or given
    items = (given.interaction or given.message or answer, *(answer.output or ()))
    return [item.id for item in items if item.id and _is_id(item.id)]


class Ownership:
    """Each lane is batched on one connection."""

    def __init__(self) -> None:
        adding, finding = (Session(timeout_seconds=5, doubt_seconds=1) for _ in range(2))

        async def add(ids: list[StoredId]) -> None:
            await adding.run(partial(stored_ids.add, ids=ids))

        async def find(ids: list[StoredId]) -> dict[tuple[str, str], str]:
            return await finding.run(partial(stored_ids.owners, ids=ids))

        self._adding = Batcher("new ids", add, batch_size=1000, most_waiting=100_000)
        self._finding = Batcher("stored ids", find, batch_size=1000, most_waiting=1_000_000)

    async def add(self, upstream: str, tenant: str, ids: Collection[str]) -> None:
        try:
            await self._adding.submit([StoredId(upstream, id, tenant) for id in ids])
        except UnavailableError as error:  # The answer is paid for, so it is passed on anyway.
            log.warning("a stored response cannot be continued: %s", error)

    async def require(
        self, upstream: str, tenant: str, stored: Set[str], items: Set[str] = frozenset()
    ) -> None:
        """`stored` must be the tenant's own. `items` may also be nobody's.

        A provider may look an item up by its id even if its content comes with it.
        """
        if len(ids := stored | items) > MAX_IDS:
            raise RefusedError(413, "too_large", f"a body has at most {MAX_IDS:,} items' ids")
        owners: dict[tuple[str, str], str] = {}
        if asked := [StoredId(upstream, id, tenant) for id in ids if _is_id(id)]:
            owners, _ = await self._finding.submit(asked)
        for id in ids:
            if owners.get((upstream, id), None if id in stored else tenant) != tenant:
                message = f"{quoted(id)} is not among this tenant's stored responses"
                raise RefusedError(404, "not_found", message)
