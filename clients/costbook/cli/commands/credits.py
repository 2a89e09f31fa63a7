"""Listing the credits that have been posted, and reversing one."""

from typing import Annotated

import typer

from costbook.cli.options import AsJson, Limit, Reason, Tenant
from costbook.cli.output import Table, say, to_stderr, utc_time
from costbook.cli.session import actor, with_database
from costbook.core.money import ZERO, dollars
from costbook.store.ledger import credits, retired

group = typer.Typer()


@group.command("list")
def list_(tenant: Tenant = None, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the credits, newest first. `costbook correct credit` posts one."""
    found = with_database(credits.list_credits, tenant=tenant, limit=limit)
    table = Table(found, "There is no credit.", limit)
    table.column("Id", lambda each: each.id)
    table.column("Tenant", lambda each: each.tenant)
    table.column("USD", lambda each: each.amount_usd)
    table.column("Dated", lambda each: utc_time(each.counted_at))
    table.column("By", lambda each: each.author)
    table.column("Reversed", lambda each: utc_time(each.reversed_at))
    table.column("Reason", lambda each: each.reason)
    table.print(as_json)
    if months := with_database(retired.archived_months):
        to_stderr(f"Credits booked up to {months[-1]:%Y-%m} are archived, and not listed.")


@group.command()
def reverse(
    id: Annotated[str, typer.Argument(help="From `costbook credits list`.")],
    reason: Reason,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose, if ids repeat.")
    ] = None,
) -> None:
    """Take a credit back, by a further entry."""
    entry = with_database(credits.reverse, id, tenant=tenant, reason=reason, actor=actor())
    amount = dollars(entry.cost_usd or ZERO)
    say(f"Reversed: {amount} for tenant {entry.tenant}, booked in {entry.booked_month:%Y-%m}.")
