"""Budgets, from a file or one at a time."""

from pathlib import Path

import typer

from costbook.cli.session import actor, read_file, with_database

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Set and list budgets.")
app.add_typer(group, name="budgets", rich_help_panel="Budgets and prices")


@group.command()
def apply(file: Path) -> None:
    """Make the budgets what FILE says."""
    from costbook.core.budget_file import read_budgets
    from costbook.store import budgets

    declared = read_budgets(read_file(file))
    applied = with_database(lambda db: budgets.apply(db, declared, actor=actor()))
    typer.echo(f"{len(applied.differences):,} changes.")
