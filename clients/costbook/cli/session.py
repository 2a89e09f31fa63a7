"""A command's connection to the database, and in whose name it acts."""

import asyncio
import getpass
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from costbook.store.database import Database

T = TypeVar("T")


def with_database(work: Callable[["Database"], Awaitable[T]]) -> T:
    from costbook.store.database import connect

    async def main() -> T:
        async with connect() as db:
            return await work(db)

    return asyncio.run(main())


def actor() -> str:
    """Who the audit log says made a change."""
    return os.environ.get("COSTBOOK_ACTOR") or getpass.getuser()
