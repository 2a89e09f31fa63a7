"""What could not be booked: listing it, trying it again and giving up on it."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

import msgspec
from sqlalchemy import func, select

from costbook.core import values
from costbook.core.errors import ConflictError, InvalidInputError, NotFoundError
from costbook.core.ledger.events import Rejected
from costbook.core.ledger.receipts import Receipt
from costbook.core.text import storable
from costbook.store import audit, queries
from costbook.store.config import ConfigCache, add_audit_record
from costbook.store.database import Database, Transaction
from costbook.store.ledger import log
from costbook.store.queries import AFTER, LIMIT, equals_if_given, if_given, of_tenant, parameter
from costbook.store.tables import quarantine
from costbook.wire.codec import encode, read_events

Status = Literal["open", "retried", "dismissed"]

BODY_BYTES_LISTED = 4096


class Quarantined(msgspec.Struct):
    id: int
    at: datetime
    status: Status
    conflict: bool
    tenant: str | None
    event_id: str | None
    reason: str
    body: str = ""  # the start of it


_start = func.substr(quarantine.c.body, 1, BODY_BYTES_LISTED)
_PAGE = (
    select(*queries.fields_of(Quarantined, quarantine, body=_start))
    .where(equals_if_given(quarantine.c.status, parameter("status")))
    .where(of_tenant(quarantine.c.tenant), if_given(AFTER, quarantine.c.id < AFTER))
    .order_by(quarantine.c.id.desc())
    .limit(LIMIT)
)


async def list_quarantined(
    db: Database,
    *,
    tenant: str | None = None,
    status: Status | None = "open",
    after: int | None = None,
    limit: int = 100,
) -> list[Quarantined]:
    """Newest first; `after` is the id of the last on the page before."""
    found = await queries.records(
        db, dict, _PAGE, tenant=tenant, status=status, after=after, limit=limit
    )
    for row in found:
        row["body"] = storable(row["body"].decode(errors="replace"))
    return [Quarantined(**row) for row in found]


async def body_of(db: Database, id: int) -> bytes:
    """The whole body, as it arrived."""
    return (await _find(db, id))[2]


async def retry(
    db: Database,
    id: int,
    *,
    actor: str,
    changes: Mapping[str, Any] = {},
    body: bytes | None = None,
    cache: ConfigCache | None = None,
) -> list[Receipt]:
    """Book an item, with `changes` to its fields (None removes one) or with another `body`.

    If it still cannot be booked, this raises InvalidInputError and the item stays open.
    """
    at, status, stored = await _find(db, id)
    if status != "open":
        raise await _already_settled(db, id)
    body = stored if body is None else body
    events = []
    for item in read_events(_changed(body, changes) if changes else body):
        if isinstance(item, Rejected):
            raise InvalidInputError(f"it still cannot be booked: {item.reason}")
        item.queued_at = item.queued_at or at  # it belongs to the day that it came, not to today
        events.append(item)
    if not events:
        raise InvalidInputError("it holds no event; dismiss it instead")
    cache = cache or ConfigCache()
    (await cache.refresh(db)).prices.preload()  # now, rather than under the lock
    detail = {"events": [event.id for event in events], "changes": changes}
    async with Transaction(db) as transaction:
        transaction.queue("lock_log")
        await _claim(transaction, id, "retried", actor, detail)
        receipts = (await log.book(transaction, cache, events)).each
        if taken := next((each.id for each in receipts if each.status == "conflict"), None):
            raise InvalidInputError(
                f"another event is recorded as {taken!r}; if this is a different call, "
                "retry it with a new id, and if not, dismiss it"
            )
    return receipts


async def dismiss(db: Database, id: int, *, actor: str, reason: str = "") -> None:
    """The item stays on record, and is never booked."""
    async with Transaction(db) as transaction:
        await _claim(transaction, id, "dismissed", actor, {"reason": values.reason(reason)})


async def _find(db: Database, id: int) -> tuple[datetime, Status, bytes]:
    cursor = await db.execute(
        "select at, status, body from costbook.quarantine where id = %s", (id,)
    )
    if (row := await cursor.fetchone()) is None:
        raise NotFoundError(f"there is no quarantined item {id}")
    return row


def _changed(body: bytes, changes: Mapping[str, Any]) -> bytes:
    try:
        fields = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode(body)
    except (ValueError, RecursionError):
        raise InvalidInputError("it is not one JSON object, so give a whole new body") from None
    return encode({name: v for name, v in {**fields, **changes}.items() if v is not None})


async def _claim(
    transaction: Transaction, id: int, status: Status, actor: str, detail: Any
) -> None:
    """Of two that claim an item at once, the second waits, and is then told of the first."""
    await transaction.flush()
    cursor = await transaction.db.execute(
        "update costbook.quarantine set status = %s where id = %s and status = 'open'",
        (status, id),
    )
    if not cursor.rowcount:
        raise await _already_settled(transaction.db, id)
    action = "retry" if status == "retried" else "dismiss"
    add_audit_record(transaction, actor, f"{action} quarantined", [str(id)], detail)


async def _already_settled(db: Database, id: int) -> ConflictError:
    _, status, _ = await _find(db, id)
    logged = await audit.list_records(db, action="quarantined", subject=str(id), limit=1)
    who = f", by {logged[0].actor}" if logged else ""
    return ConflictError(f"quarantined item {id} was already {status}{who}")
