"""Checks all that follows from the log against it, and rebuilds what differs."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from costbook.cli.output import say
from costbook.cli.session import actor, with_database
from costbook.core.text import counted
from costbook.store.finance import proof
from costbook.wire.codec import encode

_MAX_SHOWN = 50
_ALTERED = "The log of a closed month was altered; only a backup can mend that."
_FILES = "If the archives were moved, give their folder with --archives."


def verify(
    archives: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the archives' files are, if moved.")
    ] = None,
) -> None:
    found = with_database(proof.verify, archives)
    _show(found)
    if found.differences:
        mends = "them" if found.mendable == found.differences else f"{found.mendable:,}"
        remedies = [f"`costbook rebuild` mends {mends}."] * bool(found.mendable)
        remedies += [_ALTERED] * bool(found.altered) + [_FILES] * bool(found.files)
        say(f"{counted(found.differences, 'difference')}. {' '.join(remedies)}")
        raise typer.Exit(1)
    say(
        f"Verified: {found.counters.counters:,} counters agree with {found.counters.entries:,} "
        "entries, as do the settings, approvals, rollups and "
        f"{counted(found.closed_months, 'closed month')}."
    )


def rebuild() -> None:
    found = with_database(proof.rebuild, actor())
    _show(found)
    say(f"Mended {counted(found.mendable, 'difference')}.")
    if found.altered:
        say(_ALTERED)
        raise typer.Exit(1)


def _show(found: proof.Proof) -> None:
    for counter, field, stored, expected in found.counters.differences[:_MAX_SHOWN]:
        names = counter.budget_name or counter.scope, counter.key, counter.period.name
        where = " ".join(filter(None, names))
        say(f"{where}: {field} is {_shown(stored)}, and the log gives {_shown(expected)}")
    for name, rows in found.tables.items():
        say(f"{name}: differs from the log in {counted(rows, 'row')}")
    for line in (*found.altered, *found.files):
        say(line)


def _shown(value: object) -> str:
    if isinstance(value, Decimal | int):
        return f"{value:,}"
    return value if isinstance(value, str) else encode(value).decode()
