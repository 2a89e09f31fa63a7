"""Erasing a user or a tenant."""

from typing import Annotated

import typer

from costbook.cli.options import AsJson
from costbook.cli.output import print_json, say
from costbook.cli.session import actor, with_database
from costbook.core.text import counted, quoted
from costbook.store.erasure import erase as erasure


def erase(
    tenant: Annotated[str, typer.Option(help="Without --user, the whole of it is erased.")],
    user: Annotated[str | None, typer.Option(help="One of that tenant's users.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do it. It cannot be undone.")] = False,
    as_json: AsJson = False,
) -> None:
    if yes:
        found = with_database(erasure.erase, tenant, user, actor=actor())
    else:
        found = with_database(erasure.preview, tenant, user)
    if as_json:
        print_json(found)
    elif not found.rows:
        say("Nothing in the ledger has that name. Names are compared exactly, case and all.")
    else:
        _show(found)
    if found.rows and not yes:
        typer.echo("Nothing was changed. Add --yes to erase; it cannot be undone.", err=True)
        raise typer.Exit(1)


def _show(found: erasure.Erased) -> None:
    say(f"Erased. Their spend is now under {found.alias}." if found.alias else "This would change:")
    for table, rows in found.rows.items():
        say(f"  {table}: {counted(rows, 'row')}")
    for month in found.closed_months:
        say(f"  the digest of the closed month {month:%Y-%m}")
    for name in found.shared:
        say(f"Kept, as it is not theirs alone: {name}")
    for name in found.namesakes:
        say(f"Kept in a budget, as another tenant has one of that name: {name}")
    for user in found.spelt_alike:
        say(f"Kept, as names are compared case and all: the user {quoted(user)}")
    for tenant in found.moved_to:
        say(f"Some calls were reassigned to the tenant {quoted(tenant)}, and keep their names.")
    say("A later call under the old name is recorded with it, and has no stop and empty counters.")
