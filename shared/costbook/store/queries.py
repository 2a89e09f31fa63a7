"""Runs SQLAlchemy Core statements on a psycopg connection.

Compiling takes longer than most of these queries do, so a statement is compiled once for as long
as it lives. Build one that runs often at import or under `cache`, with a `parameter` for each
value. Values never enter the SQL text here, and psycopg adapts them, not SQLAlchemy's types.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from psycopg import AsyncCursor
from psycopg.rows import class_row, namedtuple_row
from sqlalchemy import ClauseElement, ColumnElement, FromClause, Select, bindparam, cast
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import BigInteger, DateTime, Text

from costbook.store.database import Database

Expression = ColumnElement[Any]
Query = Select[*tuple[Any, ...]]
T = TypeVar("T")

ROWS_AT_ONCE = 5000
_DIALECT = PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
_compiled: WeakKeyDictionary[ClauseElement, tuple[str, dict[str, Any]]] = WeakKeyDictionary()


def parameter(name: str, type_: Any = Text) -> Expression:
    """A value that is given, by this name, each time the statement runs."""
    return cast(bindparam(name), type_)


TENANT, KEY = parameter("tenant"), parameter("key")
AFTER, LIMIT = parameter("after", BigInteger), parameter("limit", BigInteger)
_UNTIL = parameter("until", DateTime(timezone=True))


def if_given(value: Expression, condition: Expression) -> Expression:
    """An optional filter. Postgres plans with the values, so it drops the unused half."""
    return value.is_(None) | condition


def equals_if_given(column: Expression, value: Expression) -> Expression:
    return if_given(value, column == value)


def of_tenant(column: Expression) -> Expression:
    """Only the rows of the parameter `tenant`, unless that is None."""
    return equals_if_given(column, TENANT)


def up_to(column: Expression) -> Expression:
    """Only the rows up to the instant in the parameter `until`, unless that is None."""
    return if_given(_UNTIL, column <= _UNTIL)


def fields_of(record: type[msgspec.Struct], source: FromClause, **others: Any) -> list[Expression]:
    """A column for each field: the one in `others`, or else the source's of that name."""
    names = record.__struct_fields__
    return [others[name].label(name) if name in others else source.c[name] for name in names]


def compiled(statement: ClauseElement, /, **values: Any) -> tuple[str, dict[str, Any]]:
    """The SQL and its values, as psycopg takes them."""
    if statement not in _compiled:
        compiler = statement.compile(dialect=_DIALECT)
        assert isinstance(compiler, SQLCompiler)
        state = compiler.construct_expanded_state(values)
        constants = {name: each for name, each in state.parameters.items() if name not in values}
        _compiled[statement] = state.statement, constants
    sql, constants = _compiled[statement]
    return sql, constants | values


async def execute(db: Database, statement: ClauseElement, /, **values: Any) -> AsyncCursor[Any]:
    return await db.cursor(row_factory=namedtuple_row).execute(*compiled(statement, **values))


async def rows(db: Database, statement: ClauseElement, /, **values: Any) -> list[Any]:
    """Named tuples."""
    return await (await execute(db, statement, **values)).fetchall()


async def records(
    db: Database, record: type[T], statement: ClauseElement, /, **values: Any
) -> list[T]:
    """Each column goes to the field of its name."""
    cursor = db.cursor(row_factory=class_row(record))
    return await (await cursor.execute(*compiled(statement, **values))).fetchall()


@contextlib.asynccontextmanager
async def streamed(
    db: Database, statement: ClauseElement, /, **values: Any
) -> AsyncIterator[AsyncCursor[Any]]:
    """Named tuples from a server-side cursor, for a large result. Needs a transaction."""
    async with db.cursor("streamed", row_factory=namedtuple_row) as cursor:
        cursor.itersize = ROWS_AT_ONCE
        yield await cursor.execute(*compiled(statement, **values))
