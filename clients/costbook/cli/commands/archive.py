"""Old closed months' entries, to Parquet files and back."""

from pathlib import Path
from typing import Annotated

import typer

from costbook.cli.files import writing
from costbook.cli.output import progress_bar, say
from costbook.cli.session import actor, with_database
from costbook.core.errors import InvalidInputError
from costbook.formats.spans import read_month
from costbook.store.database import Database
from costbook.store.finance import archiving

group = typer.Typer()


@group.command()
def move(
    folder: Annotated[Path, typer.Argument(help="Where to write a file for each month.")],
    before: Annotated[str, typer.Option(metavar="YYYY-MM", help="The first month to leave.")],
) -> None:
    """Move the entries of closed months to files. Their totals stay in the ledger."""
    first_kept = read_month(before)
    if not folder.is_dir():  # Making it could hide a disk that is not mounted.
        raise InvalidInputError(f"{folder} is not a folder; make it first")

    async def work(db: Database) -> None:
        if not (months := await archiving.due(db, first_kept)):
            say(f"No closed month before {first_kept:%Y-%m} has entries left to archive.")
        for each in months:
            with progress_bar(f"Archiving {each.month:%Y-%m}") as progress:
                moved = await archiving.archive(
                    db, each.month, folder, writing, actor=actor(), progress=progress
                )
            say(
                f"Archived {moved.month:%Y-%m} to {moved.path}. "
                f"Entries: {moved.entries:,}. Summaries in their place: {moved.summaries:,}."
            )

    with_database(work)


@group.command()
def restore(
    month: Annotated[str, typer.Argument(metavar="YYYY-MM", help="The oldest month wanted.")],
    folder: Annotated[
        Path | None, typer.Option("--from", metavar="DIR", help="Where the files are, if moved.")
    ] = None,
) -> None:
    """Bring back the entries of a month, and of those archived after it."""
    for moved in with_database(archiving.restore, read_month(month), folder, actor=actor()):
        say(f"Restored {moved.month:%Y-%m}. Only earlier backups still need {moved.path}.")
