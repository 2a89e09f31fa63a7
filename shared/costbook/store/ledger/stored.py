"""Entries read back from the log."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

from sqlalchemy import ARRAY, Table, Text, any_, func, select

from costbook.core.attributes import Identity
from costbook.core.ledger.events import Charges, Entry
from costbook.store import queries, tables
from costbook.store.database import Database
from costbook.store.queries import Expression, parameter

_FIELDS = [name for name in Entry.__struct_fields__ if name != "queued_at"]

# The events with these tenants and ids. A subquery for each keeps the planner to their index.
_asked = func.unnest(parameter("tenants", ARRAY(Text)), parameter("ids", ARRAY(Text)))
_pairs, _event = _asked.table_valued("tenant", "id").render_derived(), tables.entries.alias().c
_seq = select(_event.seq).where(
    _event.kind == "usage", _event.tenant == _pairs.c.tenant, _event.id == _pairs.c.id
)
_seqs = select(_seq.scalar_subquery()).select_from(_pairs).scalar_subquery()
_IS_ASKED = tables.entries.c.seq == any_(func.array(_seqs))
_CORRECTS_ONE = tables.entries.c.corrects == any_(parameter("ids", ARRAY(Text)))


async def entries(
    db: Database, source: Table, *where: Expression, **values: Any
) -> dict[int, Entry]:
    """By seq. `source` is `entries`, or `standing` for events as corrections have left them."""
    query = select(*source.c["seq", *_FIELDS]).where(*where).order_by(source.c.seq)
    found = {}
    for row in await queries.records(db, dict, query, **values):
        seq = row.pop("seq")
        entry = found[seq] = Entry(**row)
        entry.ancestors = tuple(entry.ancestors or ())
        entry.charges, entry.list_charges = _charges(row["charges"]), _charges(row["list_charges"])
    return found


async def events(db: Database, identities: Collection[Identity]) -> dict[int, Entry]:
    """Those that are in the log, as they were recorded, by seq."""
    tenants, ids = [each[0] for each in identities], [each[1] for each in identities]
    return await entries(db, tables.entries, _IS_ASKED, tenants=tenants, ids=ids)


async def corrections_of(db: Database, ids: Collection[str]) -> dict[int, Entry]:
    """Of the events and credits with these ids, in any tenant, by seq."""
    return await entries(db, tables.entries, _CORRECTS_ONE, ids=list(ids))


def _charges(stored: dict[str, Any] | None) -> Charges | None:
    return stored and {
        kind: (count, Decimal(rate), Decimal(cost)) for kind, (count, rate, cost) in stored.items()
    }
