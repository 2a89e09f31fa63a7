"""Listing the imports that have been made, and reversing one."""

from typing import Annotated

import typer

from costbook.cli.options import AsJson, Limit, Reason
from costbook.cli.output import Table, progress_bar, say, utc_time
from costbook.cli.session import actor, with_database
from costbook.core.money import dollars
from costbook.core.text import counted
from costbook.store.finance.import_reversal import reverse_import
from costbook.store.finance.imports import Import, list_imports

group = typer.Typer()


@group.command("list")
def list_(limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the imports that added something, newest first. `costbook import` makes one."""
    table = Table(with_database(list_imports, limit=limit), "Nothing has been imported.", limit)
    table.column("Id", lambda each: each.id)
    table.column("Made", lambda each: utc_time(each.at))
    table.column("By", lambda each: each.actor)
    table.column("File", lambda each: each.name)
    table.column("Rows", lambda each: each.entries)
    table.column("USD", lambda each: each.cost_usd)
    table.column("", _status)
    table.print(as_json)


def _status(made: Import) -> str:
    if made.reversed_by:
        return f"reversed by {made.reversed_by}"
    return "" if made.reversible else "cannot be reversed"


@group.command()
def reverse(
    id: Annotated[int, typer.Argument(min=1, max=2**62, help="From `costbook imports list`.")],
    reason: Reason,
) -> None:
    """Take a whole import back, by further entries. Safe to repeat or to interrupt."""
    with progress_bar("Reversing") as progress:
        done = with_database(reverse_import, id, reason=reason, actor=actor(), progress=progress)
    if done.entries:
        rows = counted(done.entries, "row")
        say(f"Reversed import {id}: {rows} costing {dollars(-done.cost_usd)}.")
    else:
        say(f"Import {id} is {_status(done.of)}; nothing was left to take back.")
