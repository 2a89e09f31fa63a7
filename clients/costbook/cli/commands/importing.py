"""Past usage from a file."""

from pathlib import Path
from typing import Annotated

import typer

from costbook.cli.files import reading
from costbook.cli.options import DateOrder, DecimalMark, Encoding
from costbook.cli.output import escaped, progress_bar
from costbook.cli.session import actor, with_database
from costbook.core import values
from costbook.core.money import dollars
from costbook.core.text import counted
from costbook.formats.cells import Style
from costbook.store.finance.importing import import_history
from costbook.store.finance.imports import list_imports


def import_(
    file: Annotated[Path, typer.Argument(help="CSV or JSON Lines; - is standard input.")],
    tenant: Annotated[str | None, typer.Option(help="The tenant of every row.")] = None,
    id_prefix: Annotated[
        str, typer.Option(help="Put this before each id, to import a reversed file anew.")
    ] = "",
    timezone: Annotated[
        str | None, typer.Option(help="The zone of times that have no offset.")
    ] = None,
    date_order: DateOrder = None,
    decimal_mark: DecimalMark = None,
    encoding: Encoding = "utf-8",
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Leave these out; with commas.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the file.")] = False,
) -> None:
    style = Style(timezone and values.timezone(timezone), date_order, decimal_mark, encoding)
    with reading(file) as source, progress_bar("Importing") as progress:
        done = with_database(
            import_history,
            source,
            style,
            actor=actor(),
            name=escaped(file.name),
            tenant=tenant,
            id_prefix=id_prefix,
            ignore=[name for names in ignore or () for name in names.split(",")],
            dry_run=dry_run,
            progress=progress,
        )
    if dry_run:
        return typer.echo(f"Read {counted(done.rows, 'row')}, all valid. Nothing was imported.")
    typer.echo(
        f"Imported {counted(done.added, 'row')} costing {dollars(done.cost_usd)}; "
        f"{done.duplicates:,} were there already."
    )
    if done.id:
        typer.echo(f"`costbook imports reverse {done.id}` takes it back.")
    if done.added < done.rows and not id_prefix:
        _tell_if_reversed(escaped(file.name))
    if done.unpriced > 0:
        typer.echo(f"{counted(done.unpriced, 'call')} could not be priced; see `costbook status`.")
    if done.conflicts:
        lines = ", ".join(map(str, done.conflict_lines))
        typer.echo(
            f"error: {counted(done.conflicts, 'row')} had the id of another event (line {lines}"
            f"{', …' * (done.conflicts > len(done.conflict_lines))}); "
            "see `costbook quarantine list`",
            err=True,
        )
        raise typer.Exit(1)


def _tell_if_reversed(name: str) -> None:
    if any(each.reversed_at for each in with_database(list_imports, name=name)):
        typer.echo(
            "An import of this file was reversed. Its events stay void, and their ids taken; "
            "to book the rows anew, give --id-prefix."
        )
