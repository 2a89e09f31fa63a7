"""Costing past calls again."""

from typing import TYPE_CHECKING, Annotated

import typer

from costbook.cli.options import (
    AsJson,
    DryRun,
    Month,
    Reason,
    Since,
    Tenant,
    Until,
    Where,
    selected,
)
from costbook.cli.output import print_json, print_table, progress_bar, say
from costbook.cli.session import actor, with_database
from costbook.core.errors import InvalidInputError
from costbook.core.money import ZERO, dollars
from costbook.core.text import counted

if TYPE_CHECKING:
    from costbook.store.database import Database
    from costbook.store.finance.reprice import Repriced

app = typer.Typer()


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
        print_table(("Model", "Calls", "USD before", "USD after", "Still unpriced"), rows)
    calls = counted(sum(line.calls for line in lines), "call")
    change = dollars(sum((line.after_usd - line.before_usd for line in lines), ZERO))
    say(f"{'Would reprice' if dry_run else 'Repriced'} {calls}, changing spend by {change}.")
