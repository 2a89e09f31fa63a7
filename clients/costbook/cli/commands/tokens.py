"""Tokens for the HTTP API, the dashboard and the gateway."""

from typing import Annotated

import typer

from costbook.cli.form_options import form_options
from costbook.cli.options import AsJson, Tenant
from costbook.cli.output import Table, say, utc_time
from costbook.cli.session import actor, with_database
from costbook.core.token_form import NamedRole, TokenForm
from costbook.store import tokens

group = typer.Typer()


@group.command()
@form_options(TokenForm)
def create(
    name: Annotated[str, typer.Argument(help="The audit log shows it beside each change.")],
    role: Annotated[NamedRole, typer.Option(help="Changes, records, reads, or calls models.")],
    days: Annotated[int | None, typer.Option(help="Let it expire after this many.")] = None,
    **fields: str | None,
) -> None:
    """Print a new token. It cannot be shown again."""
    form = TokenForm.parse({"name": name, "role": role, "expires_in_days": days, **fields})
    typer.echo(with_database(tokens.create, form, actor=actor()).secret)


@group.command("list")
def list_(tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List the tokens that have not been revoked."""
    found = with_database(tokens.list_tokens, tenant=tenant)
    table = Table(found, "There are no tokens: costbook tokens create NAME --role admin")
    table.column("Name", lambda each: each.name)
    table.column("Role", lambda each: each.role)
    table.column("Tenant", lambda each: each.tenant)
    table.column("Models", lambda each: ", ".join(each.models or ()))
    table.column("Created", lambda each: utc_time(each.created_at))
    table.column("By", lambda each: each.created_by)
    table.column("Expires", lambda each: utc_time(each.expires_at))
    table.print(as_json)


@group.command()
def revoke(
    name: Annotated[str, typer.Argument(help="The token's name.")], tenant: Tenant = None
) -> None:
    """End a token, its open streams, and the thread tokens that it made."""
    token = with_database(tokens.revoke, name, actor=actor(), tenant=tenant)
    say(f"Revoked the {token.role} token {token.actor}.")
