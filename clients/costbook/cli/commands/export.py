"""The log as a file."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from costbook.cli.files import read_file, writing
from costbook.cli.options import Month, Since, Tenant, Until, Where
from costbook.cli.output import progress_bar
from costbook.cli.selection import read_selection
from costbook.cli.session import with_database
from costbook.core.errors import InvalidInputError
from costbook.core.text import counted
from costbook.store.database import Database
from costbook.store.finance import export as exports
from costbook.store.reports.spend import spend

Format = Literal["csv", "jsonl", "parquet", "focus"]
_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys((".csv", ".txt", ""), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".parquet": "parquet",
}


def export(
    file: Annotated[Path, typer.Argument(help="Where to write; - is standard output.")] = Path("-"),
    format: Annotated[
        Format | None, typer.Option(help="The layout.", show_default="by the file's ending")
    ] = None,
    since: Since = None,
    until: Until = None,
    month: Month = None,
    tenant: Tenant = None,
    where: Where = None,
    cursor: Annotated[
        Path | None,
        typer.Option(help="Export only what is new since this file was written, and update it."),
    ] = None,
    zero_billed: Annotated[
        bool, typer.Option("--zero-billed", help="FOCUS: set BilledCost to 0, for merging.")
    ] = False,
    for_tenant: Annotated[
        bool, typer.Option("--for-tenant", help="To hand to the --tenant: no rates or notes.")
    ] = False,
) -> None:
    if for_tenant and tenant is None:
        raise InvalidInputError("--for-tenant needs --tenant")
    format = format or _BY_SUFFIX.get(file.suffix.lower())
    if format is None:
        raise InvalidInputError("give --format, or end the name with .csv, .jsonl or .parquet")
    to_screen = str(file) == "-" and sys.stdout.isatty()
    if to_screen and format == "parquet":
        raise InvalidInputError("Parquet is not text; name a file to write it to")
    after = None
    if cursor:
        if file.is_file() or file.resolve() == cursor.resolve():
            raise InvalidInputError(f"{file} is in use; each incremental export needs a new name")
        if cursor.exists():
            after = read_file(cursor).decode(errors="replace").strip() or "empty"

    async def work(db: Database) -> str:
        selection = await read_selection(db, since, until, month, tenant, where)
        with progress_bar("Exporting", wanted=not to_screen) as progress:
            snapshot = await exports.export(
                db,
                selection,
                format,
                after=after,
                zero_billed=zero_billed,
                for_tenant=for_tenant,
                progress=progress,
            )
            # The cursor's file is opened first, so that it can fail early, and appears last.
            with writing(cursor) if cursor else contextlib.nullcontext() as cursor_output:
                with writing(file) as output:
                    async for piece in snapshot:
                        output.write(piece)
                if cursor_output:
                    cursor_output.write(f"{snapshot.cursor}\n".encode())
        summary = f"Exported {counted(snapshot.rows, 'row')}."
        if format == "focus" and not cursor:
            (total,) = await spend(db, selection)
            if total.unpriced_calls > 0:
                summary += f" FOCUS cannot show {counted(total.unpriced_calls, 'unpriced call')}."
        return summary

    typer.echo(with_database(work), err=True)
