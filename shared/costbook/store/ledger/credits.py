"""The credits that have been posted: listing them, and reversing one."""

from datetime import date, datetime
from decimal import Decimal

import msgspec
from sqlalchemy import select

from costbook.core import values
from costbook.core.errors import ConflictError, NotFoundError
from costbook.core.ledger.corrections import credit_reversal
from costbook.core.ledger.events import Entry
from costbook.core.text import quoted
from costbook.store import queries, tenants
from costbook.store.config import changing
from costbook.store.database import Database
from costbook.store.ledger import retired, stored
from costbook.store.ledger.corrections import post, required_reason
from costbook.store.queries import LIMIT, equals_if_given, fields_of, of_tenant, parameter
from costbook.store.tables import entries


class Credit(msgspec.Struct):
    seq: int
    id: str
    tenant: str
    amount_usd: Decimal
    counted_at: datetime
    booked_month: date
    recorded_at: datetime
    author: str | None
    reason: str | None
    reversed_at: datetime | None
    reversed_by: str | None
    reversal_reason: str | None


_credit, _reversal = entries.c, entries.alias("reversal")
_reverses_it = (
    (_reversal.c.kind == "credit")
    & (_reversal.c.corrects == _credit.id)
    & (_reversal.c.tenant == _credit.tenant)
)
_derived = {
    "amount_usd": -_credit.cost_usd,
    "reversed_at": _reversal.c.recorded_at,
    "reversed_by": _reversal.c.author,
    "reversal_reason": _reversal.c.reason,
}
_PAGE = (
    select(*fields_of(Credit, entries, **_derived))
    .outerjoin_from(entries, _reversal, _reverses_it)
    .where(_credit.corrects == "", of_tenant(_credit.tenant))
    .where(equals_if_given(_credit.id, parameter("id")))
    .order_by((_credit.seq + 0).desc())  # the sum keeps the planner from walking the whole log
    .limit(LIMIT)
)


async def list_credits(
    db: Database, *, id: str | None = None, tenant: str | None = None, limit: int | None = 100
) -> list[Credit]:
    """Newest first."""
    return await queries.records(db, Credit, _PAGE, id=id, tenant=tenant, limit=limit)


async def reverse(db: Database, id: str, *, tenant: str | None, reason: str, actor: str) -> Entry:
    """Put the amount back in the periods that the credit lowered. Its id stays taken."""
    reason, named = required_reason(reason), f"credit {quoted(id)}"
    async with changing(db, actor) as change:
        if not (found := await list_credits(db, id=values.name(id), tenant=tenant, limit=None)):
            await retired.refuse_archived(db, tenant, id, events=False)
            raise NotFoundError(f"there is no {named}")
        tenants.only_one(sorted({each.tenant for each in found}), named)
        if found[0].reversed_at:
            raise ConflictError(f"{named} was already reversed, by {found[0].reversed_by}")
        (credit,) = (await stored.entries(db, entries, _credit.seq == found[0].seq)).values()
        reversal = credit_reversal(credit, reason, actor)
        await post(change, [reversal])
        detail = {"amount_usd": reversal.cost_usd, "reason": reason}
        change.audit("reverse credit", (credit.tenant, id), detail)
    return reversal
