"""Deciding on the requests that paused budgets open."""

from typing import Annotated

import typer

from costbook.cli.options import AsJson, Limit, Tenant
from costbook.cli.output import Table, say, utc_time
from costbook.cli.session import actor, with_database
from costbook.core.admission.answers import Approval
from costbook.store.admission.approvals import decide, list_approvals

group = typer.Typer()

Id = Annotated[str, typer.Argument(help="From `costbook approvals list`.")]


@group.command("list")
def list_(
    everything: Annotated[bool, typer.Option("--all", help="Closed ones too.")] = False,
    tenant: Tenant = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List the pending approvals, newest first."""
    status = None if everything else "pending"
    found = with_database(list_approvals, status=status, tenant=tenant, limit=limit)
    table = Table(found, "Nothing waits for approval.", limit)
    table.column("Id", lambda each: each.approval.id)
    table.column("Status", lambda each: " by ".join(filter(None, (each.status, each.decided_by))))
    table.column("Opened", lambda each: utc_time(each.opened_at))
    table.column("Tenant", lambda each: each.approval.tenant)
    table.column("Call needs", lambda each: _needed(each.approval))
    table.column("Paused because", lambda each: each.approval.state)
    table.print(as_json)


def _needed(approval: Approval) -> str | None:
    return approval.state.amount(approval.needed) if approval.needed else None


@group.command()
def approve(
    id: Id,
    amount: Annotated[
        str | None,
        typer.Option(help="In the paused limit's unit. By default, the limit over again."),
    ] = None,
) -> None:
    """Grant more, so that the paused work goes on."""
    done = with_database(decide, id, accept=True, actor=actor(), amount=amount)
    state = done.approval.state
    more = state.amount(done.granted or 0)
    say(f"Approved by {done.decided_by}: {state.scope} {state.key} has {more} more.")
    if done.too_little:
        say("That is too little for the paused call, so it will pause again.")


@group.command()
def reject(id: Id) -> None:
    """Leave the limit standing: the paused calls are refused."""
    done = with_database(decide, id, accept=False, actor=actor())
    say(f"Rejected by {done.decided_by}: {done.approval.state}.")
