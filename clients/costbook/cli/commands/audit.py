"""Who changed what."""

from typing import Annotated

import typer

from costbook.cli.options import AsJson, Limit, Tenant
from costbook.cli.output import print_json, print_table, when
from costbook.cli.session import with_database

app = typer.Typer()


@app.command(rich_help_panel="Operate")
def audit(
    subject: Annotated[str | None, typer.Argument(help="A budget, key, model or id.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as grant, budget or price.")] = None,
    actor: Annotated[str | None, typer.Option(help="Only this person's changes.")] = None,
    tenant: Tenant = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the changes that people have made, newest first."""
    from costbook.cli.differences import changed
    from costbook.store.audit import list_records

    found = with_database(
        lambda db: list_records(
            db, tenant=tenant, actor=actor, action=action, subject=subject, limit=limit
        )
    )
    if as_json:
        return print_json(found)
    rows = [
        (
            when(each.at),
            each.actor,
            each.action,
            " / ".join(filter(None, each.subject)),
            changed(each.before, each.after),
        )
        for each in found
    ]
    print_table(("When", "Who", "Did", "To", "Detail"), rows, "No changes are logged.", limit)
