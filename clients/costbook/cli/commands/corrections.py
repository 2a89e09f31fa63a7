"""Putting the books right, with new entries."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from costbook.cli.finance import (
    Month,
    Reason,
    Since,
    Until,
    Where,
    books_timezone,
    pairs,
    print_figures,
    progress_bar,
    selected,
)
from costbook.cli.listing import AsJson, DryRun, Tenant, print_json, say
from costbook.cli.session import actor, with_database
from costbook.core.errors import InvalidInputError
from costbook.core.money import ZERO, dollars
from costbook.core.text import counted

if TYPE_CHECKING:
    from costbook.core.events import Entry
    from costbook.store.database import Database
    from costbook.store.finance.reprice import Repriced

app = typer.Typer()
group = typer.Typer(
    no_args_is_help=True, help="Adjust, void or reassign an event, or post a credit."
)
app.add_typer(group, name="correct", rich_help_panel="Finance")

EventId = Annotated[str, typer.Argument(metavar="ID", help="The event's.")]
ItsTenant = Annotated[
    str | None, typer.Option(metavar="NAME", help="The one it was recorded under, if ids repeat.")
]
Dollars = Annotated[str, typer.Argument(metavar="USD")]


@group.command()
def adjust(id: EventId, cost_usd: Dollars, reason: Reason, tenant: ItsTenant = None) -> None:
    """Say what an event really cost."""
    from costbook.store.finance import corrections

    _show(
        with_database(
            lambda db: corrections.adjust(
                db, id, _amount(cost_usd), tenant=tenant, reason=reason, actor=actor()
            )
        )
    )


@group.command()
def void(id: EventId, reason: Reason, tenant: ItsTenant = None) -> None:
    """Take an event out of every total, for good."""
    from costbook.store.finance import corrections

    _show(
        with_database(
            lambda db: corrections.void(db, id, tenant=tenant, reason=reason, actor=actor())
        )
    )


@group.command()
def reassign(
    id: EventId,
    to: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Such as tenant=acme.")],
    reason: Reason,
    tenant: ItsTenant = None,
) -> None:
    """Move an event to another tenant, app, user, agent, workflow, thread or tag."""
    from costbook.store.finance import corrections

    _show(
        with_database(
            lambda db: corrections.reassign(
                db, id, pairs(to), tenant=tenant, reason=reason, actor=actor()
            )
        )
    )


@group.command()
def credit(
    amount_usd: Dollars,
    to: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Such as tenant=acme.")],
    date: Annotated[str, typer.Option(help="The day whose spend, and budgets, it lowers.")],
    reason: Reason,
    id: Annotated[str | None, typer.Option(help="With one, posting again adds nothing.")] = None,
) -> None:
    """Post a credit, such as a provider's refund."""
    from costbook.core.spans import read_instant
    from costbook.store.finance import corrections

    async def work(db: "Database") -> list["Entry"]:
        at = read_instant(date, await books_timezone(db), datetime.now(UTC))
        return await corrections.credit(
            db, _amount(amount_usd), pairs(to), at=at, reason=reason, actor=actor(), id=id
        )

    _show(with_database(work))


@app.command(rich_help_panel="Finance")
def reprice(
    since: Since = None,
    until: Until = None,
    month: Month = None,
    model: Annotated[str | None, typer.Option(help="Only this one, as in openai:gpt-4.1.")] = None,
    tenant: Tenant = None,
    where: Where = None,
    reason: Reason = "",
    estimates: Annotated[
        bool, typer.Option("--estimates", help="Also calls that were booked at their worst case.")
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Cost past calls again from the price tables, after a wrong or missing price."""
    from costbook.core.model_names import full_name, identify
    from costbook.store.finance.reprice import reprice

    if not (since or month):
        raise InvalidInputError("say which calls, with --since or --month")
    conditions = list(where or ())
    if model:
        provider, name = identify(None, model)
        conditions += [
            f"model={name}",
            *[f"provider={provider}"] * (name != model and bool(provider)),
        ]

    async def work(db: "Database") -> list["Repriced"]:
        selection = await selected(db, since, until, month, tenant, conditions)
        with progress_bar("Repricing") as progress:
            return await reprice(
                db,
                selection,
                reason=reason,
                actor=actor(),
                estimates=estimates,
                dry_run=dry_run,
                progress=progress,
            )

    lines = with_database(work)
    if as_json:
        return print_json(lines)
    if lines:
        rows = [
            (
                full_name(e.provider, e.model or ""),
                e.calls,
                e.before_usd,
                e.after_usd,
                e.still_unpriced_calls,
            )
            for e in lines
        ]
        print_figures(("Model", "Calls", "USD before", "USD after", "Still unpriced"), rows)
    calls = counted(sum(line.calls for line in lines), "call")
    change = dollars(sum((line.after_usd - line.before_usd for line in lines), ZERO))
    say(f"{'Would reprice' if dry_run else 'Repriced'} {calls}, changing spend by {change}.")


def _amount(text: str) -> Decimal:
    from costbook.core.values import usd

    return usd(text)


def _show(entries: list["Entry"]) -> None:
    for entry in entries:
        cost = "an unpriced call" if entry.cost_usd is None else dollars(entry.cost_usd)
        did = {-1: "Reversed", 0: "Credited", 1: "Restated"}[entry.calls]
        say(f"{did}: {cost} for tenant {entry.tenant}, booked in {entry.booked_month:%Y-%m}.")
    if not entries:
        say("That is how it stands already; nothing was posted.")
