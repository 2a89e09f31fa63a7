"""Listing the grants that have been made, and reversing one."""

from typing import Annotated

import typer

from costbook.cli.options import AsJson, Limit, Reason, Tenant
from costbook.cli.output import Table, say, utc_time
from costbook.cli.session import actor, with_database
from costbook.core.money import dollars
from costbook.core.text import counted
from costbook.store.admission import granted
from costbook.store.admission.granted import Grant

group = typer.Typer()


@group.command("list")
def list_(
    budget: Annotated[str | None, typer.Argument(help="Only this budget's.")] = None,
    key: Annotated[str | None, typer.Option(help="Only this key's.")] = None,
    made_with: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Only the one with this --id or Idempotency-Key."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Ended and reversed ones too.")] = False,
    tenant: Tenant = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List the active grants, newest first. `costbook budgets grant` makes one."""
    found = with_database(
        granted.list_grants,
        status=None if everything else "active",
        budget=budget,
        tenant=tenant,
        key=key,
        idempotency_key=made_with,
        limit=limit,
    )
    table = Table(found, "There is no such grant.", limit)
    table.column("Id", lambda each: each.id)
    table.column("Status", lambda each: " by ".join(filter(None, (each.status, each.reversed_by))))
    table.column("Made", lambda each: utc_time(each.at))
    table.column("By", lambda each: each.actor)
    table.column("Budget", lambda each: each.budget)
    table.column("Key", _key)
    table.column("Amount", _amount)
    table.column("Until", lambda each: utc_time(each.period_end))
    table.column("Made with", lambda each: each.idempotency_key)
    table.column("Reason", lambda each: each.reason)
    table.print(as_json)


@group.command()
def reverse(
    id: Annotated[int, typer.Argument(min=1, max=2**62, help="From `costbook grants list`.")],
    reason: Reason = "",
) -> None:
    """Take a grant back. What was spent under it stays spent."""
    grant = with_database(granted.reverse, id, actor=actor(), reason=reason)
    say(f"Reversed: {grant.budget} allows {_key(grant)} {_amount(grant)} less.")


def _key(grant: Grant) -> str:
    return " / ".join(dict.fromkeys(filter(None, (grant.tenant, grant.execution, grant.key))))


def _amount(grant: Grant) -> str:
    amounts = {
        dollars(grant.usd): grant.usd,
        counted(grant.tokens, "token"): grant.tokens,
        counted(grant.calls, "call"): grant.calls,
    }
    return ", ".join(text for text, amount in amounts.items() if amount)
