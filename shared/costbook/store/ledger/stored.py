"""Entries read back from the log."""

from decimal import Decimal
from typing import Any

from sqlalchemy import Table, select

from costbook.core.ledger.events import Charges, Entry
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import Expression

_FIELDS = [name for name in Entry.__struct_fields__ if name != "queued_at"]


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


def _charges(stored: dict[str, Any] | None) -> Charges | None:
    return stored and {
        kind: (count, Decimal(rate), Decimal(cost)) for kind, (count, rate, cost) in stored.items()
    }
