"""The whole ledger in one file, and back."""

from pathlib import Path
from typing import Annotated

import typer

from costbook.cli.files import reading, writing
from costbook.cli.output import say

app = typer.Typer()


@app.command(rich_help_panel="Operate")
def backup(
    file: Annotated[Path, typer.Argument(help="Where to write; - is standard output.")],
) -> None:
    """Save the ledger, from one snapshot. Safe while traffic runs."""
    from costbook.cli import dumps

    with writing(file) as output:
        dumps.dump(output)
    typer.echo("Saved the ledger.", err=True)


@app.command(rich_help_panel="Operate")
def restore(
    file: Annotated[Path, typer.Argument(help="From `costbook backup`.")],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder for `costbook up --data`.")
    ] = None,
) -> None:
    """Load a backup into an empty database, or a new data folder. It never overwrites."""
    from costbook.cli import dumps

    with reading(file) as source:
        if data is None:
            dumps.restore(source)
        else:
            with dumps.local_database(data) as url:
                dumps.restore(source, url)
    say("Restored. Start Costbook on it, and run `costbook verify`.")
