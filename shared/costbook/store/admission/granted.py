"""The grants that have been made: knowing a repeat, listing them, and reversing one."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, Literal

import msgspec
from sqlalchemy import ARRAY, BigInteger, Text, any_, case, func, select

from costbook.core import values
from costbook.core.admission.alerts import alert_thresholds
from costbook.core.admission.counters import Amounts
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.routing import stored_counter_key
from costbook.core.errors import ConflictError, InvalidInputError, NotFoundError
from costbook.core.ledger.aliases import ALIAS_PREFIX, BLANK
from costbook.core.money import Amount
from costbook.store import idempotency, queries
from costbook.store.admission import records, worksheets
from costbook.store.admission.grants import Granted
from costbook.store.admission.grants import grant as make_grant
from costbook.store.config import ConfigCache, changing
from costbook.store.database import Database
from costbook.store.idempotency import Key
from costbook.store.queries import (
    AFTER,
    KEY,
    LIMIT,
    equals_if_given,
    fields_of,
    if_given,
    of_tenant,
    parameter,
)
from costbook.store.tables import INSTANT, grants

# Ended: its period is over, or its budget was deleted or got another scope or period.
GrantStatus = Literal["active", "ended", "reversed"]


class Grant(msgspec.Struct):
    id: int
    at: datetime
    actor: str
    reason: str
    status: GrantStatus
    budget: str
    tenant: str  # empty where tenants share the counter
    key: str
    execution: str  # the one that a caller is within
    period_start: datetime | None
    period_end: datetime | None
    usd: Decimal
    tokens: int
    calls: int
    reversed_at: datetime | None
    reversed_by: str | None
    reversal_reason: str | None
    idempotency_key: str | None


_ID, _reversal = parameter("id", BigInteger), grants.alias("reversal")
_is_over = (grants.c.period_end <= parameter("now", INSTANT)) | ~records.is_on_present_counter(
    grants
)
_status = case((_reversal.c.id.is_not(None), "reversed"), (_is_over, "ended"), else_="active")
_about_reversal = {
    "reversed_at": _reversal.c.at,
    "reversed_by": _reversal.c.actor,
    "reversal_reason": _reversal.c.reason,
}
_ALL = (
    select(*fields_of(Grant, grants, status=_status, budget=grants.c.rule, **_about_reversal))
    .outerjoin(_reversal, _reversal.c.reverses == grants.c.id)
    .where(grants.c.reverses.is_(None))
    .where((grants.c.usd != 0) | (grants.c.tokens != 0) | (grants.c.calls != 0))
)
_PAGE = (
    _ALL.where(equals_if_given(grants.c.id, _ID), equals_if_given(_status, parameter("status")))
    .where(equals_if_given(grants.c.rule, parameter("budget")), equals_if_given(grants.c.key, KEY))
    .where(equals_if_given(grants.c.idempotency_key, parameter("idempotency_key")))
    .where(of_tenant(grants.c.tenant), if_given(AFTER, grants.c.id < AFTER))
    .order_by(grants.c.id.desc())
    .limit(LIMIT)
)
_ACTIVE_BY_BUDGET = (
    _ALL.with_only_columns(grants.c.budget, func.count().label("grants"))
    .where(grants.c.budget == any_(parameter("budgets", ARRAY(Text))), _status == "active")
    .group_by(grants.c.budget)
)
_ROW = select(grants).where(grants.c.id == _ID)


async def grant_once(
    db: Database,
    /,
    sent_with: Key | None,
    budget: str,
    key: str,
    amounts: Mapping[str, Amount | None],
    *,
    actor: str,
    cache: ConfigCache | None = None,
    **options: Any,
) -> Granted:
    """`grants.grant`, with its `options`. A key that it was `sent_with` is remembered for good."""
    make = partial(make_grant, db, budget, key, amounts, actor=actor, cache=cache, **options)
    if sent_with is None:
        return await make()

    async def make_nameless() -> Granted:
        return _naming(await make(idempotency_key=sent_with.text), tenant="", key="")

    given = {name: str(each) for name, each in {**amounts, **options}.items() if each}
    content = "grant", budget, key, given
    made = await idempotency.once(db, sent_with, content, make_nameless, "for good")
    if isinstance(made, msgspec.Raw):
        made = msgspec.json.decode(made, type=Granted)
    (row,) = await queries.rows(db, _ROW, id=made.id)
    # After an erasure, whoever sends the old name again must not learn its alias.
    tenant, key = (
        BLANK if name.startswith(ALIAS_PREFIX) else name for name in (row.tenant, row.key)
    )
    return _naming(made, tenant=tenant, key=key)


def _naming(made: Granted, **names: str) -> Granted:
    return Granted(made.id, [msgspec.structs.replace(state, **names) for state in made.states])


async def list_grants(
    db: Database,
    *,
    id: int | None = None,
    status: GrantStatus | None = None,
    budget: str | None = None,
    tenant: str | None = None,
    key: str | None = None,
    idempotency_key: str | None = None,
    after: int | None = None,
    limit: int = 100,
) -> list[Grant]:
    """Newest first; `after` is the id of the last on the page before."""
    wanted = {"id": id, "status": status, "budget": budget, "tenant": tenant, "key": key}
    wanted["idempotency_key"] = idempotency_key
    page = {"after": after, "limit": limit, "until": None, "now": datetime.now(UTC)}
    return await queries.records(db, Grant, _PAGE, **wanted, **page)


async def count_active(db: Database, budgets: Collection[str], now: datetime) -> dict[str, int]:
    return dict(
        await queries.rows(db, _ACTIVE_BY_BUDGET, budgets=list(budgets), until=None, now=now)
    )


async def reverse(
    db: Database, id: int, *, actor: str, reason: str = "", cache: ConfigCache | None = None
) -> Grant:
    """Take a grant back by a further record. What was spent under it stays spent."""
    reason = values.reason(reason)
    async with changing(db, actor, cache) as change:
        if not (found := await list_grants(db, id=id)):
            raise NotFoundError(f"there is no grant {id}")
        grant = found[0]
        if grant.status == "reversed":
            raise ConflictError(f"grant {id} was already reversed, by {grant.reversed_by}")
        if grant.status == "ended":
            raise InvalidInputError(f"grant {id} has ended, with its period or its budget")
        (row,) = await queries.rows(db, _ROW, id=id)
        counter_key = stored_counter_key(row.counter, row, change.config.budgets)
        sheet = Worksheet(change.config, change.now)
        await worksheets.load(change, sheet, [(counter_key,)])
        less = Amounts(-grant.usd, -grant.tokens, -grant.calls)
        sheet.change(counter_key).grant(less)
        await records.add_grant(change, counter_key, grant.budget, less, reason, reverses=id)
        if not counter_key.execution:  # a caller's limits are pinned on another counter
            alert_thresholds(sheet, counter_key)
        subject = grant.budget, grant.tenant, grant.key
        change.audit("reverse grant", subject, {"id": id, "reason": reason})
        change.announce(f"a grant to {counter_key.scope} {grant.key} was reversed", grant.tenant)
        worksheets.save(change, sheet)
    return (await list_grants(db, id=id))[0]
