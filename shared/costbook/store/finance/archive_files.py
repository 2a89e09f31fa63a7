"""An archived month's Parquet file: writing it, checking it, and reading it back."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Iterator
from datetime import date
from io import BufferedReader
from pathlib import Path
from typing import Any

from psycopg import sql
from sqlalchemy import Column, MetaData, Table, select
from sqlalchemy.sql.visitors import replacement_traverse

from costbook.core.errors import InvalidInputError
from costbook.formats.columns import ARCHIVE_COLUMNS, COLUMNS
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.finance import export, layouts
from costbook.store.reports.selection import Selection
from costbook.store.tables import archives, entries, finance_entries

# A file's rows, until the transaction ends. `ancestors` is JSON here, as it is in the file.
LOADED = Table(
    "loaded_archive",
    MetaData(),
    *(Column(name, entries.c[name].type) for name in ARCHIVE_COLUMNS),
    schema="pg_temp",
)
_CREATE_LOADED = """
    create temporary table loaded_archive on commit drop as
    select *, null::bigint as digest from finance.entries limit 0;
    alter table pg_temp.loaded_archive alter ancestors type json using null
"""


async def pieces(
    db: Database, month: date, progress: export.Progress | None
) -> AsyncIterator[bytes]:
    """The month's Parquet export, with one more column."""
    file = await export.export(db, Selection(month=month), "parquet", progress=progress)
    plain = layouts.csv(tuple(COLUMNS), for_spreadsheets=False, for_tenant=False)
    event = entries.alias("event").c
    digest = select(event.digest).where(event.seq == finance_entries.c.seq).scalar_subquery()
    file.layout = plain._replace(select=plain.select.add_columns(digest))
    file.columns = tuple(ARCHIVE_COLUMNS)
    return aiter(file)


def path_of(archive: Any, folder: Path | None) -> Path:
    """Where a row of `archives` has its file, or would have it in another folder."""
    return folder / Path(archive.path).name if folder else Path(archive.path)


def sync_folder(path: Path) -> None:
    """A file's name is safe from a power cut only once the folders that hold it are synced."""
    for folder in path.parents[:2]:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror or error}") from None


def sha256_of(path: Path) -> str:
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def require_unchanged(archive: Any, folder: Path | None) -> Path:
    path = path_of(archive, folder)
    if await asyncio.to_thread(sha256_of, path) != archive.file_sha256:
        raise InvalidInputError(f"{path} is not the file that was archived")
    return path


async def differences(db: Database, folder: Path | None) -> list[str]:
    found = []
    for archive in await queries.rows(db, select(archives).order_by(archives.c.month)):
        try:
            await require_unchanged(archive, folder)
        except InvalidInputError as error:
            found.append(f"{archive.month:%Y-%m}: {error}")
    return found


async def load(db: Database, path: Path, month: date, digest: str) -> None:
    """Read a file into LOADED, and refuse it unless it gives the closed month's digest."""
    from costbook.formats import parquet  # pyarrow is slow to import

    await db.execute(_CREATE_LOADED)
    with _opened(path) as file:
        try:
            names = sql.SQL(",").join(map(sql.Identifier, parquet.columns_in(file)))
            statement = sql.SQL("copy pg_temp.loaded_archive ({}) from stdin (format csv)")
            async with db.cursor().copy(statement.format(names)) as copy:
                for page in parquet.to_csv(file):
                    await copy.write(page)
        except ValueError as error:
            raise InvalidInputError(f"cannot read {path}: {error}") from None
    if await _digest_of_loaded(db, month) != digest:
        raise InvalidInputError(f"{path} does not have the entries that {month:%Y-%m} closed with")


async def _digest_of_loaded(db: Database, month: date) -> str:
    def from_loaded(element: Any, **_: Any) -> Any:
        return (
            LOADED.c[element.name] if getattr(element, "table", None) is finance_entries else None
        )

    columns = await export.columns_of(db, month)
    layout = layouts.csv(columns, for_spreadsheets=True, for_tenant=False)
    cells = (replacement_traverse(each, {}, from_loaded) for each in layout.select.selected_columns)
    query, values = queries.compiled(select(*cells).order_by(LOADED.c.seq))
    digest = hashlib.sha256(layout.header)
    async with db.cursor().copy(
        f"copy ({query}) to stdout ({layout.copy_options})", values
    ) as copy:
        async for row in copy:
            digest.update(row)
    return digest.hexdigest()
