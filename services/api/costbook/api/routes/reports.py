"""Spend by any attribute over time, exports, and the audit log."""

from collections.abc import AsyncIterator
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
from fastapi import Query
from msgspec import Meta
from pydantic import AwareDatetime
from starlette.responses import Response, StreamingResponse

from costbook.api.access import VIEWERS
from costbook.api.backend import Caller
from costbook.api.endpoints import Routes, Tenant
from costbook.api.paging import Cursor, Limit, Number, Page, page, position_of
from costbook.core import values
from costbook.core.answers import Approval
from costbook.core.errors import InvalidInputError
from costbook.core.periods import period_at
from costbook.core.text import quoted
from costbook.store import audit, spend
from costbook.store.audit import AuditRecord
from costbook.store.finance.export import MEDIA_TYPES, Export, Format, export
from costbook.store.selection import Selection, attribute
from costbook.store.spend import SpendRow

routes = Routes("Reports")

Moment = Annotated[AwareDatetime | None, Query(description="With an offset, or Z.")]
Month = Annotated[
    str | None, Query(pattern=r"^2[0-9]{3}-(0[1-9]|1[0-2])$", description="A booked month.")
]
Where = Annotated[list[str] | None, Query(max_length=16, description="Each as attribute=value.")]
Word = Annotated[str | None, Query(max_length=1024)]


class Spend(msgspec.Struct):
    by: list[str]
    since: datetime | None
    timezone: str
    rows: list[SpendRow]
    more: Annotated[bool, Meta(description="Whether `limit` left rows out.")]


@routes("GET /v1/spend", VIEWERS)
async def read_spend(
    caller: Caller,
    by: Annotated[str, Query(description="As in day,tenant,tag:team.")] = "",
    since: Moment = None,
    until: Moment = None,
    month: Month = None,
    tenant: Tenant = None,
    where: Where = None,
    days: Annotated[int | None, Query(ge=1, le=3660, description="The last so many.")] = None,
    timezone: Annotated[Word, Query(description="By default the books'.")] = None,
    limit: Annotated[int, Query(ge=1, le=50_000)] = 10_000,
) -> Spend:
    """Net of corrections. In order of time if grouped by it, and then dearest first."""
    names = spend.grouping([name for name in by.split(",") if name.strip()])
    chosen = _selection(caller, since, until, month, tenant, where)
    if days and since:
        raise InvalidInputError("days: give it or `since`, not both")
    async with caller.backend.reporting() as db:
        books = (await caller.backend.cache.refresh(db)).books
        timezone = values.timezone(timezone or books.timezone)
        if days:
            first = datetime.now(ZoneInfo(timezone)) - timedelta(days - 1)
            chosen = chosen._replace(since=period_at("day", timezone, first).start)
        rows = await spend.spend(
            db, by=names, **chosen._asdict(), timezone=timezone, limit=limit + 1
        )
    return Spend(names, chosen.since, timezone, rows[:limit], len(rows) > limit)


@routes("GET /v1/export", VIEWERS, gives=tuple(dict.fromkeys(MEDIA_TYPES.values())))
async def export_entries(
    caller: Caller,
    format: Format = "csv",
    since: Moment = None,
    until: Moment = None,
    month: Month = None,
    tenant: Tenant = None,
    where: Where = None,
    after: Annotated[Word, Query(description="An earlier export's Costbook-Cursor.")] = None,
    zero_billed: Annotated[bool, Query(description="Set FOCUS's BilledCost to 0.")] = False,
) -> Response:
    """One snapshot of `finance.entries`. A failure on the way breaks the connection."""
    chosen = _selection(caller, since, until, month, tenant, where)
    async with caller.backend.exporting() as db:
        snapshot = await export(
            db,
            format,
            **chosen._asdict(),
            after=after,
            zero_billed=zero_billed,
            for_tenant=caller.token.tenant is not None,
        )
    name = "costbook.focus.csv" if format == "focus" else f"costbook.{format}"
    headers = {"Costbook-Cursor": snapshot.cursor}
    headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return StreamingResponse(_pieces(caller, snapshot), 200, headers, MEDIA_TYPES[format])


async def _pieces(caller: Caller, snapshot: Export) -> AsyncIterator[bytes]:
    """Each piece borrows a connection anew, so that a slow download holds none."""
    pieces = aiter(snapshot)
    while True:
        await caller.backend.gate.admit(caller.digest)
        async with caller.backend.exporting() as snapshot.db:
            piece = await anext(pieces, None)
        if piece is None:
            return
        yield piece


def _selection(
    caller: Caller,
    since: datetime | None,
    until: datetime | None,
    month: str | None,
    tenant: str | None,
    where: list[str] | None,
) -> Selection:
    wanted: dict[str, str] = {}
    for condition in (*(where or ()), *([f"tenant={tenant}"] if tenant else ())):
        name, equals, value = condition.partition("=")
        if not equals:
            raise InvalidInputError(f"where: write {quoted(condition)} as attribute=value")
        if wanted.setdefault(attribute(name), value) != value:
            raise InvalidInputError(f"where: {quoted(name)} is given twice")
    if (tenant := caller.tenant(wanted.get("tenant"))) is not None:
        wanted["tenant"] = tenant
    first = date.fromisoformat(f"{month}-01") if month else None
    return Selection(_in_utc(since, "since"), _in_utc(until, "until"), first, wanted)


def _in_utc(moment: datetime | None, field: str) -> datetime | None:
    if moment and not 1970 <= moment.year < 9999:
        raise InvalidInputError(f"{field}: the year is not between 1970 and 9998")
    return moment and moment.astimezone(UTC)


@routes("GET /v1/audit", VIEWERS)
async def list_audit(
    caller: Caller,
    tenant: Tenant = None,
    actor: Word = None,
    action: Word = None,
    subject: Word = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[AuditRecord]:
    """Who changed what, newest first."""
    tenant, after = caller.tenant(tenant), position_of(cursor, Number)
    asked: dict[str, Any] = {"tenant": tenant, "actor": actor, "action": action, "subject": subject}
    async with caller.backend.reading() as db:
        found = page(
            await audit.list_records(db, **asked, after=after, limit=limit + 1),
            limit,
            lambda record: record.id,
        )
    found.items = [
        record
        for record in found.items
        if record.action not in ("approve", "reject")
        or caller.sight.sees(msgspec.convert(record.after, Approval).state)
    ]
    return found
