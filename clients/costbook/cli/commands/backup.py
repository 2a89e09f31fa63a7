"""The whole ledger in one file, and back."""

from pathlib import Path
from typing import Annotated

import typer

from costbook.cli.finance import reading, writing
from costbook.cli.listing import say

app = typer.Typer()


@app.command(rich_help_panel="Operate")
def backup(file: Path) -> None:
    """Save the ledger, from one snapshot. Safe while traffic runs."""
    from costbook.cli import dumps

    with writing(file) as output:
        dumps.dump(output)
    typer.echo("Saved the ledger.", err=True)


@app.command(rich_help_panel="Operate")
def restore(
    file: Path,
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
