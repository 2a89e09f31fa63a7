"""Tokens for the HTTP API and the dashboard."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import typer

from costbook.cli.options import AsJson, Tenant
from costbook.cli.output import print_json, print_table, say, when
from costbook.cli.session import actor, with_database

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Tokens for the HTTP API and the dashboard.")
app.add_typer(group, name="tokens", rich_help_panel="Operate")


@group.command()
def create(
    name: Annotated[str, typer.Argument(help="The audit log shows it beside each change.")],
    role: Annotated[
        Literal["admin", "worker", "viewer"], typer.Option(help="Changes, records, or reads.")
    ],
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Bind it to this tenant.")
    ] = None,
    days: Annotated[
        int | None, typer.Option(min=1, max=3650, help="Let it expire after this many.")
    ] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from costbook.store import tokens

    ends = datetime.now(UTC) + timedelta(days) if days else None
    issued = with_database(
        lambda db: tokens.create(db, name, role, actor=actor(), tenant=tenant, expires_at=ends)
    )
    typer.echo(issued.secret)


@group.command("list")
def list_(tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List the tokens that have not been revoked."""
    from costbook.store import tokens

    found = with_database(lambda db: tokens.list_tokens(db, tenant=tenant))
    if as_json:
        return print_json(found)
    rows = [
        (t.name, t.role, t.tenant, when(t.created_at), t.created_by, when(t.expires_at))
        for t in found
    ]
    headers = ("Name", "Role", "Tenant", "Created", "By", "Expires")
    print_table(headers, rows, "There are no tokens: costbook tokens create NAME --role admin")


@group.command()
def revoke(
    name: Annotated[str, typer.Argument(help="The token's name.")], tenant: Tenant = None
) -> None:
    """End a token, its open streams, and the thread tokens that it made."""
    from costbook.store import tokens

    token = with_database(lambda db: tokens.revoke(db, name, actor=actor(), tenant=tenant))
    say(f"Revoked the {token.role} token {token.actor}.")
