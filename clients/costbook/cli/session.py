"""What the commands that work on the database share."""

import asyncio
import getpass
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from costbook.core.errors import InvalidInputError

if TYPE_CHECKING:
    from rich.console import Console

    from costbook.store.database import Database

T = TypeVar("T")

MAX_FILE_BYTES = 64 * 2**20


def with_database(work: Callable[["Database"], Awaitable[T]]) -> T:
    from costbook.store.database import connect

    async def main() -> T:
        async with connect() as db:
            return await work(db)

    return asyncio.run(main())


def actor() -> str:
    """Who the audit log says made a change."""
    return os.environ.get("COSTBOOK_ACTOR") or getpass.getuser()


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, so that names are shown as they are; pass them through `shown`."""
    from rich.console import Console

    terminal = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not terminal.is_terminal:
        terminal.width = 200  # a pipe has no edge to wrap at
    return terminal


def shown(text: str) -> str:
    """A user's text, with nothing in it that a terminal would obey."""
    return text if text.isprintable() else repr(text)[1:-1]


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return data
