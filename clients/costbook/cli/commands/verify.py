"""Proving the counters against the log, and restoring them from it."""

from typing import TYPE_CHECKING

import typer

from costbook.cli.session import actor, shown, with_database

if TYPE_CHECKING:
    from costbook.store.projection import Verification

app = typer.Typer()

_MOST_SHOWN = 50


@app.command(rich_help_panel="Operate")
def verify() -> None:
    """Check every counter against the log. Exits with 1 on any difference."""
    from costbook.store import projection

    found = with_database(projection.verify)
    _show(found)
    if found.differences:
        typer.echo(f"{len(found.differences):,} differences; `costbook rebuild` mends them.")
        raise typer.Exit(1)
    typer.echo(f"Verified: {found.counters:,} counters agree with {found.entries:,} entries.")


@app.command(rich_help_panel="Operate")
def rebuild() -> None:
    """Restore the counters from the log. Safe while traffic runs."""
    from costbook.store import projection

    found = with_database(lambda db: projection.rebuild(db, actor()))
    _show(found)
    typer.echo(f"Mended {len(found.differences):,} differences in {found.counters:,} counters.")


def _show(found: "Verification") -> None:
    for place, budget, field, stored, expected in found.differences[:_MOST_SHOWN]:
        where = " ".join(filter(None, (budget or place.scope, place.key, place.period.name)))
        typer.echo(shown(f"{where}: {field} is {stored:,}, and the log gives {expected:,}"))
