"""Corrections: further entries, each with a reason and an author. The log is never edited."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any
from uuid import uuid4

import msgspec
from sqlalchemy import exists, func, literal, select

from costbook.core import values
from costbook.core.admission.decide import normalise
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import TAG_PREFIX
from costbook.core.errors import ConflictError, InvalidInputError, NotFoundError
from costbook.core.ledger.corrections import OWNERS, WORKINGS, correction, negated
from costbook.core.ledger.events import Entry, Event
from costbook.core.money import MAX_CALL_USD, Amount, usd
from costbook.store import queries, tables
from costbook.store.config import Change, changing
from costbook.store.database import Database
from costbook.store.ledger import log, retired, stored
from costbook.store.tables import standing
from costbook.wire.codec import build

_CREDITED = (*OWNERS, "provider", "model", "service")
_credit_content = attrgetter("cost_usd", "counted_at", "tags", *_CREDITED)


async def adjust(
    db: Database, id: str, cost_usd: Amount, *, tenant: str | None, reason: str, actor: str
) -> list[Entry]:
    """Say what an event really cost. Returns the new entries, none if it cost that already.

    An event is named by its id and the tenant that it was recorded under. With no `tenant`,
    the id must be that of one event only.
    """
    cost = usd(cost_usd, "cost_usd", most=MAX_CALL_USD)

    def changes(event: Entry) -> dict[str, Any]:
        if event.cost_usd == cost and event.cost_source != "estimate":
            return {}
        source = "api" if event.model else "tool"
        return {"cost_usd": cost, "cost_source": source} | dict.fromkeys(WORKINGS)

    return await _correct(db, id, tenant, "adjust", changes, reason, actor)


async def void(
    db: Database, id: str, *, tenant: str | None, reason: str, actor: str
) -> list[Entry]:
    """Take an event out of every total, for good."""
    return await _correct(db, id, tenant, "void", lambda _: None, reason, actor)


async def reassign(
    db: Database, id: str, to: Mapping[str, str], *, tenant: str | None, reason: str, actor: str
) -> list[Entry]:
    """Move an event to another owner. `to` may name tags; an empty value removes one."""
    if not to:
        raise InvalidInputError("say whom the event belongs to, such as tenant=acme")

    def changes(event: Entry) -> dict[str, Any]:
        given = _attributes(to, OWNERS, event.tags)
        moved, _ = build(Event, {"id": id, "cost_usd": 0, **given})
        return {n: getattr(moved, n) for n in given if getattr(moved, n) != getattr(event, n)}

    return await _correct(db, id, tenant, "reassign", changes, reason, actor)


async def credit(
    db: Database,
    amount_usd: Amount,
    to: Mapping[str, str],
    *,
    at: datetime,
    reason: str,
    actor: str,
    id: str | None = None,
) -> list[Entry]:
    """Lower the spend of the periods that hold `at`. With an `id`, posting again adds nothing."""
    reason, amount = required_reason(reason), usd(amount_usd, "amount", most=MAX_CALL_USD)
    if not amount:
        raise InvalidInputError("amount: must be more than 0")
    fields = {"id": id or uuid4().hex, "cost_usd": amount, "occurred_at": at, "cost_source": "api"}
    event, _ = build(Event, _attributes(to, _CREDITED, None) | fields)
    entry = negated(Entry(**msgspec.structs.asdict(event)))
    normalise(entry)
    entry.kind, entry.calls, entry.corrects, entry.counted_at = "credit", 0, "", at
    entry.category, entry.reason, entry.author = event.category, reason, actor
    async with changing(db, actor) as change:
        if at > change.now:
            raise InvalidInputError("a credit cannot be dated in the future")
        row = tables.entries.c
        same_id = row.corrects == "", row.tenant == entry.tenant, row.id == entry.id
        for posted in (await stored.entries(db, tables.entries, *same_id)).values():
            if _credit_content(posted) != _credit_content(entry):
                raise ConflictError(f"another credit has the id {entry.id!r}")
            return []
        if await retired.among(db, [(entry.tenant, entry.id)], events=False):
            return []
        await post(change, [entry])
        change.audit("credit", (entry.tenant, entry.id), {"amount_usd": amount, "reason": reason})
    return [entry]


async def post(change: Change, entries: Sequence[Entry]) -> None:
    await log.append(change, Worksheet(change.config, change.now), entries)


def required_reason(reason: str) -> str:
    if not reason.strip():
        raise InvalidInputError("reason: is required")
    return values.reason(reason.strip())


async def _correct(
    db: Database,
    id: str,
    tenant: str | None,
    kind: str,
    changes_to: Callable[[Entry], dict[str, Any] | None],
    reason: str,
    actor: str,
) -> list[Entry]:
    reason, id = required_reason(reason), values.name(id)
    tenant = await _tenant_of(db, id, tenant)
    original = (standing.c.kind == "usage") & (standing.c.tenant == tenant) & (standing.c.id == id)
    restated = (standing.c.corrects_tenant == tenant) & (standing.c.corrects == id)
    async with changing(db, actor) as change:
        found = list((await stored.entries(db, standing, original | restated)).values())
        if not found:
            if kind == "void":
                return []
            raise InvalidInputError(f"the event {id!r} is void")
        if (changes := changes_to(found[-1])) == {}:
            return []
        entries = correction(found[-1], kind, changes, reason, actor)
        await post(change, entries)
        detail = {name: value for name, value in (changes or {}).items() if value is not None}
        change.audit(kind, (tenant, id), {**detail, "reason": reason})
    return entries


async def _tenant_of(db: Database, id: str, tenant: str | None) -> str:
    row = tables.entries.c
    names = select(literal(tenant).collate("C").label("name")).cte("names")
    if tenant is None:  # the index leads with the tenant, so step from each tenant to the next
        first = select(func.min(row.tenant).label("name")).where(row.kind == "usage")
        names = first.cte("names", recursive=True)
        following = first.where(row.tenant > names.c.name).scalar_subquery()
        names = names.union_all(select(following).where(names.c.name.is_not(None)))
    event = select(row.id).where(row.kind == "usage", row.tenant == names.c.name, row.id == id)
    query = select(names).where(exists(event.offset(0))).limit(2)
    found: list[str] = [each.name for each in await queries.rows(db, query)]
    if not found:
        await retired.refuse_archived(db, tenant, id, events=True)
        whose = "" if tenant is None else f" under the tenant {tenant!r}"
        raise NotFoundError(f"no event was recorded as {id!r}{whose}")
    if len(found) > 1:
        raise InvalidInputError(f"several tenants have an event {id!r}; say which, with --tenant")
    return found[0]


def _attributes(
    given: Mapping[str, str], allowed: Sequence[str], tags: Mapping[str, str] | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in given.items():
        name = values.attribute(name)
        if name.startswith(TAG_PREFIX):
            tags = {**(tags or {}), name.removeprefix(TAG_PREFIX): value}
            fields["tags"] = {tag: text for tag, text in tags.items() if text} or None
        elif name in allowed:
            fields[name] = value or None
        else:
            raise InvalidInputError(f"{name}: is not one of {', '.join(allowed)}, tag:NAME")
    return fields
