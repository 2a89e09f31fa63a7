"""Which tenants have a key, for operators who name only the key."""

from psycopg import sql

from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.text import quoted
from costbook.store.database import Database

_MOST_NAMED = 5


async def having(db: Database, scope: str, key: str, tenant: str | None = None) -> list[str]:
    """A few of the tenants in which an execution, a hold or an entry has had this key."""
    executions = "select tenant from costbook.executions where {own} = {key}"
    holds = "select tenant from costbook.holds where body::json ->> {scope} = {key}"
    entries = "select tenant from costbook.entries where {column} = {key}"
    if scope == "tenant":  # a hold leaves the default tenant out of its body
        holds = "select tenant from costbook.holds where tenant = {key}"
        entries += " and kind = 'usage'"
    found = [executions] if scope == "execution" else [entries, holds, executions]
    query = sql.SQL(
        "select {distinct} tenant from ("
        + " union all ".join(found)
        + ") as found where tenant = coalesce({tenant}, tenant) limit {most}"
    ).format(
        distinct=sql.SQL("" if tenant else "distinct"),
        own=sql.Identifier("id" if scope == "execution" else scope),
        column=sql.Identifier(scope),
        scope=scope,
        key=key,
        tenant=tenant,
        most=1 if tenant else _MOST_NAMED,
    )
    return sorted(name for (name,) in await (await db.execute(query)).fetchall())


async def only_one_with(db: Database, scope: str, key: str) -> str:
    return only_one(await having(db, scope, key), f"{scope} {quoted(key)}")


def only_one(tenants: list[str], what: str) -> str:
    if not tenants:
        raise NotFoundError(f"no tenant has the {what}")
    if len(tenants) > 1:
        some = ", ".join(map(quoted, tenants[:_MOST_NAMED]))
        raise InvalidInputError(f"several tenants have the {what} ({some}); name the tenant")
    return tenants[0]
