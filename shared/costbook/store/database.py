"""Connections and transactions."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Escaping, TransactionStatus

from costbook.core.errors import InvalidInputError, UnavailableError
from costbook.wire.environment import required

Database = psycopg.AsyncConnection[tuple[Any, ...]]
T = TypeVar("T")

# No prepared statements, so that PgBouncer's transaction mode works; the hot paths call
# functions, whose plans the server keeps anyway.
CONNECTION_OPTIONS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
_DEFAULTS = {
    "connect_timeout": "3",
    "client_encoding": "UTF8",
    # The system's own settings take from minutes to hours to notice that a host is gone.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}
_NOT_MIGRATED = ("3F000", "42P01")
_OUTAGES = ("08", "25", "40", "53", "55P03", "57", "58", "28", "3D")


def is_outage(error: psycopg.Error) -> bool:
    """Whether trying the same thing later may work. The exception's class does not tell."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate.startswith(_OUTAGES)


@contextlib.contextmanager
def outages_as_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate in _NOT_MIGRATED:
            raise UnavailableError("the database has no ledger; run `costbook migrate`") from error
        if is_outage(error):
            reason = str(error).strip().partition("\n")[0]
            raise UnavailableError(f"Postgres is unavailable: {reason}") from error
        raise


def connection_options(url: str | None) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url or required("DATABASE_URL"))
    except psycopg.ProgrammingError:
        # Its message would repeat the URL, password and all.
        raise InvalidInputError("COSTBOOK_DATABASE_URL is not a Postgres URL") from None
    if any("," in str(given.get(name)) for name in ("host", "hostaddr")):
        given.setdefault("target_session_attrs", "read-write")  # a standby may be listed first
    # Tells one replica's sessions from another's.
    given.setdefault("application_name", f"costbook {os.getpid()}@{socket.gethostname()}")
    return _DEFAULTS | given | CONNECTION_OPTIONS


@contextlib.asynccontextmanager
async def connect(url: str | None = None) -> AsyncIterator[Database]:
    """A connection in autocommit mode, to `url` or COSTBOOK_DATABASE_URL."""
    with outages_as_errors():
        async with await Database.connect(**connection_options(url)) as db:
            yield db


class Session:
    """One task's own connection, opened again after any failure."""

    def __init__(
        self, url: str | None = None, timeout_seconds: float = 10, doubt_seconds: float = 0
    ) -> None:
        """After `doubt_seconds`, a silent connection is given up for a new one."""
        self._options = connection_options(url)
        self._timeout_seconds = timeout_seconds
        self._doubt_seconds = doubt_seconds or timeout_seconds
        self._db: Database | None = None
        self._severed = False

    async def run(self, work: Callable[[Database], Awaitable[T]]) -> T:
        """Raises UnavailableError. `work` may run twice, so it must be safe to repeat."""
        if self._db is not None:
            try:
                return await self._attempt(work, self._doubt_seconds)
            except UnavailableError:
                pass  # the server may have restarted while this connection was idle
        return await self._attempt(work, self._timeout_seconds)

    async def _attempt(self, work: Callable[[Database], Awaitable[T]], seconds: float) -> T:
        self._severed = False
        try:
            with outages_as_errors():
                if self._db is None:
                    self._db = await Database.connect(**self._options)
                timer = asyncio.get_running_loop().call_later(seconds, self._sever, self._db)
                try:
                    return await work(self._db)
                finally:
                    timer.cancel()
        except BaseException as error:
            await self.close()
            if self._severed and isinstance(error, UnavailableError):
                raise UnavailableError("Postgres did not answer in time") from None
            raise

    def _sever(self, db: Database) -> None:
        """Shut the socket. Cancelling the query would itself wait on the silent server, and
        would make a commit visible before a synchronous standby has it."""
        self._severed = True
        with (
            contextlib.suppress(OSError, psycopg.Error),
            socket.socket(fileno=os.dup(db.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    async def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            await db.close()


class OutdatedError(Exception):
    """Another transaction has changed what this one read before it took its lock."""


class Transaction:
    """Calls the schema's functions, holding back each one whose result is not needed.

    What is held back travels with the next call or the commit: round trips are most of
    the cost of a small batch. A function that returns false raises OutdatedError.
    Within `one_transaction` it is a part of that, and commits or rolls back with it.
    """

    def __init__(self, db: Database, *, read_only: bool = False) -> None:
        self.db = db
        self._read_only = read_only  # each call then stands alone
        self._is_part = db.pgconn.transaction_status == TransactionStatus.INTRANS
        self._queued = [] if read_only or self._is_part else [b"begin"]

    def queue(self, function: str, *arguments: bytes) -> None:
        quote = Escaping(self.db.pgconn).escape_literal
        listed = b",".join(map(quote, arguments))
        self._queued.append(b"select costbook.%b(%b)" % (function.encode(), listed))

    async def call(self, function: str, *arguments: bytes) -> bytes:
        self.queue(function, *arguments)
        return await self.flush()

    async def flush(self) -> bytes:
        """Send what is held back; needed before using `db` directly."""
        if not self._queued:
            return b""
        statements, self._queued = b";".join(self._queued), []
        cursor = await self.db.execute(statements)
        while True:
            result = cursor.pgresult
            value = (result and result.ntuples and result.get_value(0, 0)) or b""
            if value == b"f":
                raise OutdatedError
            if not cursor.nextset():
                return value

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        if self._read_only:
            return
        if self._is_part:
            if kind is None:
                await self.flush()
            return
        try:
            if kind is None:
                self._queued.append(b"commit")
                await self.flush()
        finally:
            status = self.db.pgconn.transaction_status
            if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with contextlib.suppress(psycopg.Error):
                    await self.db.execute("rollback")


Step = Callable[[], Awaitable[None]]
_after_commit: ContextVar[list[Step]] = ContextVar("after_commit")


@contextlib.asynccontextmanager
async def one_transaction(db: Database) -> AsyncIterator[None]:
    """Every Transaction in the block commits at its end, and keeps its locks until then."""
    steps: list[Step] = []
    token = _after_commit.set(steps)
    try:
        async with db.transaction():
            yield
    finally:
        _after_commit.reset(token)
    for step in steps:
        await step()


async def after_commit(step: Step) -> None:
    """For what follows a Transaction and must not hold its locks. Runs at once if it can."""
    if (steps := _after_commit.get(None)) is None:
        await step()
    else:
        steps.append(step)
