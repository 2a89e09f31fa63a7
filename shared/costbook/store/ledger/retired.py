"""The ids of entries that were archived, or whose tenant was erased. Only a hash is kept."""

from collections.abc import Sequence
from datetime import date

from sqlalchemy import ARRAY, FromClause, Text, func, literal, select, true
from sqlalchemy.dialects.postgresql import insert

from costbook.core.attributes import Identity
from costbook.core.errors import InvalidInputError
from costbook.core.text import quoted
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import Expression, parameter
from costbook.store.tables import archives, entries, retired_ids, rollup_partitions


class ArchivedError(InvalidInputError):
    """What was asked needs entries that are now in an archive."""

    code = "archived"

    def __init__(self, needs: str, months: Sequence[date], otherwise: str = "") -> None:
        named = ", ".join(f"{month:%Y-%m}" for month in sorted(months))
        remedy = f"{otherwise}, or " if otherwise else ""
        super().__init__(
            f"{needs} needs the entries of {named}, which are archived; "
            f"{remedy}bring them back with `costbook archive restore {min(months):%Y-%m}`"
        )


def key_of(source: FromClause) -> Expression:
    return func.costbook.retired_key(source.c.kind == "usage", source.c.tenant, source.c.id)


async def add(db: Database, which: Expression, *, with_digests: bool) -> None:
    """Without its digest, an event of any content is taken as a resend."""
    kept = entries.c["cost_usd", "cost_source", *(["digest"] if with_digests else [])]
    rows = select(key_of(entries).label("key"), *kept).where(which)
    statement = insert(retired_ids).from_select(rows.selected_columns.keys(), rows)
    await queries.execute(db, statement.on_conflict_do_nothing())


async def among(db: Database, identities: Sequence[Identity], *, events: bool) -> set[Identity]:
    """`events`: these are events' ids, and not those of corrections or credits."""
    arrays = parameter("tenants", ARRAY(Text)), parameter("ids", ARRAY(Text))
    asked = func.unnest(*arrays).table_valued("tenant", "id").render_derived()
    key = func.costbook.retired_key(literal(events), asked.c.tenant, asked.c.id)
    found = select(retired_ids.c.key).where(retired_ids.c.key == key).offset(0).lateral()
    tenants, ids = [each[0] for each in identities], [each[1] for each in identities]
    query = select(asked).join(found, true())
    return set(map(tuple, await queries.rows(db, query, tenants=tenants, ids=ids)))


async def archived_months(db: Database) -> list[date]:
    query = select(archives.c.month).order_by(archives.c.month)
    return [month for (month,) in await queries.rows(db, query)]


async def refuse_archived(db: Database, tenant: str | None, id: str, *, events: bool) -> None:
    """For a correction of what the log lacks. With no tenant, each is tried."""
    if months := await archived_months(db):
        known = select(rollup_partitions["daily"].c.tenant).distinct()
        tenants = [tenant] if tenant else [name for (name,) in await queries.rows(db, known)]
        if await among(db, [(each, id) for each in tenants], events=events):
            raise ArchivedError(f"correcting {quoted(id)}", months)
