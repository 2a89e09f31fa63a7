"""Passes a table's rows through a function, and stores those that it changes."""

from collections.abc import AsyncIterator, Callable
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from psycopg import sql
from sqlalchemy import Table, Text, cast, func, select

from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import ROWS_AT_ONCE, Expression

Row = dict[str, Any]  # as Postgres writes it in JSON
Changed = list[tuple[Row, Row]]  # before and after

decode = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
_UPDATE = sql.SQL("""
    update costbook.{table} as stored set ({columns}) = row({new})
    from json_array_elements(%s) as pair,
        json_populate_record(null::costbook.{table}, pair -> 0) as earlier,
        json_populate_record(null::costbook.{table}, pair -> 1) as later
    where ({stored_key}) = ({earlier_key})
""")


class Edit(NamedTuple):
    table: Table
    columns: str  # those that `change` needs beside the key, with spaces between
    where: Expression  # rules out most of the rows that it would leave as they are
    change: Callable[[Row], Row]

    def only(self, condition: Expression) -> "Edit":
        return self._replace(where=self.where & condition)


async def changes(db: Database, edit: Edit) -> AsyncIterator[Changed]:
    """In batches. It needs a transaction, and writes nothing."""
    names = dict.fromkeys([*edit.table.primary_key.columns.keys(), *edit.columns.split()])
    chosen = select(*edit.table.c[*names]).where(edit.where).subquery("chosen")
    async with queries.streamed(
        db, select(cast(func.to_json(chosen.table_valued()), Text))
    ) as found:
        while batch := await found.fetchmany(ROWS_AT_ONCE):
            pairs = ((row, edit.change(row)) for row in (decode(text) for (text,) in batch))
            if changed := [(before, after) for before, after in pairs if before != after]:
                yield changed


async def write(db: Database, table: Table, changed: Changed) -> None:
    def listed(names: list[str], *source: str) -> sql.Composable:
        return sql.SQL(",").join(sql.Identifier(*source, name) for name in names)

    key = table.primary_key.columns.keys()
    columns = [
        name for name in changed[0][0] if any(old[name] != new[name] for old, new in changed)
    ]
    statement = _UPDATE.format(
        table=sql.Identifier(table.name),
        columns=listed(columns),
        new=listed(columns, "later"),
        stored_key=listed(key, "stored"),
        earlier_key=listed(key, "earlier"),
    )
    pairs = [({n: old[n] for n in key}, {n: new[n] for n in columns}) for old, new in changed]
    await db.execute(statement, [encode(pairs).decode()])
