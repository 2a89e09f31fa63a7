"""Corrections, which are posted as new entries."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated

import typer

from costbook.cli.options import Reason
from costbook.cli.output import say
from costbook.cli.session import actor, with_database
from costbook.core.ledger.events import Entry
from costbook.core.money import dollars
from costbook.core.values import pairs, usd
from costbook.formats.spans import read_instant
from costbook.store.database import Database
from costbook.store.finance.timezone import books_timezone
from costbook.store.ledger import corrections

group = typer.Typer()

EventId = Annotated[str, typer.Argument(metavar="ID", help="The event's id.")]
EventTenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="The one it was recorded under, if ids repeat.")
]
Attributes = Annotated[
    list[str], typer.Argument(metavar="NAME=VALUE...", help="Such as tenant=acme.")
]
Dollars = Annotated[str, typer.Argument(metavar="USD", help="In dollars.")]


@group.command()
def adjust(id: EventId, cost_usd: Dollars, reason: Reason, tenant: EventTenant = None) -> None:
    """Say what an event really cost."""
    _post(
        lambda db: corrections.adjust(
            db, id, usd(cost_usd), tenant=tenant, reason=reason, actor=actor()
        )
    )


@group.command()
def void(id: EventId, reason: Reason, tenant: EventTenant = None) -> None:
    """Take an event out of every total, for good."""
    _post(lambda db: corrections.void(db, id, tenant=tenant, reason=reason, actor=actor()))


@group.command()
def reassign(id: EventId, to: Attributes, reason: Reason, tenant: EventTenant = None) -> None:
    """Move an event to another tenant, app, user, agent, workflow, thread or tag."""
    _post(
        lambda db: corrections.reassign(
            db, id, pairs(to), tenant=tenant, reason=reason, actor=actor()
        )
    )


@group.command()
def credit(
    amount_usd: Dollars,
    to: Attributes,
    date: Annotated[str, typer.Option(help="The day whose spend, and budgets, it lowers.")],
    reason: Reason,
    id: Annotated[str | None, typer.Option(help="With one, posting again adds nothing.")] = None,
) -> None:
    """Post a credit, such as a provider's refund."""

    async def work(db: Database) -> list[Entry]:
        at = read_instant(date, await books_timezone(db), datetime.now(UTC))
        return await corrections.credit(
            db, usd(amount_usd), pairs(to), at=at, reason=reason, actor=actor(), id=id
        )

    for entry in _post(work):
        say(f"`costbook credits reverse {entry.id}` takes it back.")


def _post(correction: Callable[[Database], Awaitable[list[Entry]]]) -> list[Entry]:
    entries = with_database(correction)
    for entry in entries:
        cost = "an unpriced call" if entry.cost_usd is None else dollars(entry.cost_usd)
        did = {-1: "Reversed", 0: "Credited", 1: "Restated"}[entry.calls]
        say(f"{did}: {cost} for tenant {entry.tenant}, booked in {entry.booked_month:%Y-%m}.")
    if not entries:
        say("That was done already, so nothing was posted.")
    return entries
