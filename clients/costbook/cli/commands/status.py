"""How the budgets stand, drawn as bars."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from math import ceil
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.text import Text

from costbook.cli.options import AsJson, Tenant
from costbook.cli.output import console, escaped, print_json, utc_time
from costbook.cli.session import with_database
from costbook.core.admission.answers import BudgetState
from costbook.core.admission.conditions import REFUSING_CONDITIONS, CounterStatus
from costbook.core.model_names import full_name
from costbook.core.money import dollars
from costbook.core.pricing.book import set_price_command
from costbook.core.pricing.editions import CatalogueAge
from costbook.core.text import counted
from costbook.formats.spans import read_instant
from costbook.store.database import Database
from costbook.store.finance.timezone import books_timezone
from costbook.store.reports import status as reports
from costbook.store.reports.past import status_at
from costbook.store.reports.status import INEXACT_DAYS, BudgetStatus, Status

_BAR_WIDTH = 20
_MAX_LABEL_WIDTH = 48
_MARKS, _ASCII_MARKS = "█▓░·", "#?+."  # spent, unsettled, held, free
_STYLES = {"ok": "green", "warning": "yellow"} | dict.fromkeys(REFUSING_CONDITIONS, "red")


def status(
    budget: Annotated[str | None, typer.Argument(help="Only this budget.")] = None,
    tenant: Tenant = None,
    key: Annotated[str | None, typer.Option(help="Only this key, such as an execution.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="Keys for each budget.")] = 10,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="As things stood then: 24h, 2026-12-01T09:00."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    async def read(db: Database) -> Status:
        if at is None:
            return await reports.status(db, tenant=tenant, budget=budget, key=key, limit=limit)
        then = read_instant(at, await books_timezone(db), datetime.now(UTC))
        return await status_at(db, then, tenant=tenant, budget=budget, key=key, limit=limit)

    found = with_database(read)
    print_json(found) if as_json else _print_status(found, is_past=at is not None)


def _print_status(status: Status, *, is_past: bool) -> None:
    terminal = console()
    marks = _MARKS if terminal.encoding.startswith("utf") else _ASCII_MARKS
    lines = [Text(f"As recorded by {utc_time(status.at)}, without holds.\n")] if is_past else []
    if not status.budgets:
        lines.append(Text("No budget applies, so nothing is capped.\n"))
    for budget in status.budgets:
        lines += (*_budget_lines(budget, marks), Text())
    if any(each.limits for budget in status.budgets for each in budget.counters):
        lines.append(Text("{} spent  {} unsettled  {} held\n".format(*marks), "dim"))
    attention = [Text(escaped(line)) for line in _attention_lines(status)]
    lines += attention if attention or is_past else [Text("Nothing else needs attention.")]
    if age := status.catalogue:
        lines.append(Text(_catalogue_line(age), "yellow" if age.old else "dim"))
    terminal.print(Text("\n").join(lines), soft_wrap=True)


def _budget_lines(budget: BudgetStatus, marks: str) -> Iterator[Text]:
    about = f"  by {budget.scope}"
    if budget.resets_at:
        about += f", per {budget.period}; resets {utc_time(budget.resets_at)}"
    if budget.action != "stop":
        about += f"; action {budget.action}"
    yield Text.assemble((escaped(budget.name), "bold"), (escaped(about), "dim"))
    labels = [escaped(_label(budget, each)) for each in budget.counters]
    width = min(max(map(cell_len, labels), default=0), _MAX_LABEL_WIDTH)
    for label, each in zip(labels, budget.counters, strict=True):
        for line in _counter_lines(budget, each, marks):
            yield Text(f"  {label}{' ' * (width - cell_len(label))}  ") + line
            label = ""
    if not budget.counters:
        yield Text("  nothing counted", "dim")
    if budget.more:
        yield Text("  and more; --limit shows them", "dim")
    if budget.unattributed_calls or budget.unattributed_usd:
        calls = counted(budget.unattributed_calls, "call")
        text = (
            f"  unattributed: {dollars(budget.unattributed_usd)} in {calls} with no {budget.scope}"
        )
        yield Text(escaped(text), "yellow")


def _label(budget: BudgetStatus, counter: CounterStatus) -> str:
    tenant = counter.tenant if budget.scope != "tenant" else ""
    return " / ".join(filter(None, (tenant, counter.execution, counter.key)))


def _counter_lines(budget: BudgetStatus, counter: CounterStatus, marks: str) -> Iterator[Text]:
    stopped = counter.condition == "stopped"
    if not counter.limits:
        calls = counted(counter.calls, "call")
        text = f"{dollars(counter.spent_usd)} in {calls}, no limit"
        yield Text.assemble(text, ("  stopped" * stopped, "red"))
    for limit in counter.limits:
        state, condition = limit.state, "stopped" if stopped else limit.condition
        text = f"  {state.amount(state.spent)} of {state.amount(state.limit)}"
        for word, amount in (("unsettled", state.unsettled), ("held", state.held)):
            text += f", {state.amount(amount)} {word}" if amount else ""
        if state.budget != budget.name:
            text += escaped(f" ({state.budget})")
        flag = f"  {condition}" if condition in REFUSING_CONDITIONS else ""
        yield Text.assemble((_bar(state, marks), _STYLES[condition]), text, (flag, "bold red"))


def _bar(state: BudgetState, marks: str) -> str:
    bar, total = "", Decimal(0)
    for mark, amount in zip(marks, (state.spent, state.unsettled, state.held), strict=False):
        total += amount
        # Full only at the limit, and empty only at zero.
        full = total >= state.limit
        width = _BAR_WIDTH if full else min(ceil(total / state.limit * _BAR_WIDTH), _BAR_WIDTH - 1)
        bar = bar.ljust(width, mark)
    return bar.ljust(_BAR_WIDTH, marks[-1])


def _attention_lines(status: Status) -> Iterator[str]:
    found, recently = status.attention, f"in the last {INEXACT_DAYS} days"
    if found.pending_approvals:
        pending = counted(found.pending_approvals, "pending approval")
        yield f"{pending}: costbook approvals approve ID"
        yield from (f"  {each.approval.id}  {each.approval.state}" for each in status.approvals)
    if found.stops:
        yield f"{counted(found.stops, 'stop')} in force: costbook stop --undo"
    for stop in status.stops:
        within = f" of tenant {stop.tenant}" * (stop.scope != "tenant")
        yield f"  {stop.scope} {stop.key}{within}{stop.reason and ': '}{stop.reason}"
    if found.unpriced_calls:
        yield f"{counted(found.unpriced_calls, 'unpriced call')} {recently}, with no cost counted"
        yield from _inexact_lines(status, "unpriced")
    if found.estimated_calls:
        calls = counted(found.estimated_calls, "estimated call")
        yield f"{calls} {recently}, counted as {dollars(found.estimated_usd)}"
        yield from _inexact_lines(status, "estimate")
    if found.unsettled_holds:
        holds = counted(found.unsettled_holds, "unsettled hold")
        yield f"{holds} of {dollars(found.unsettled_usd)}: costbook holds list"
    if found.quarantined:
        yield f"{counted(found.quarantined, 'quarantined event')}: costbook quarantine list"
    if found.failing_webhooks:
        yield f"{counted(found.failing_webhooks, 'failing webhook')}: costbook webhooks list"


def _catalogue_line(age: CatalogueAge) -> str:
    line = f"The {age.source} price catalogue is "
    if age.days is None:
        line += "of unknown age."
    else:
        line += f"from {age.as_of}, {counted(age.days, 'day')} old."
    return line + " Its prices may be out of date: costbook prices refresh" * age.old


def _inexact_lines(status: Status, cost_source: str) -> Iterator[str]:
    for each in status.inexact:
        if each.cost_source == cost_source:
            name = full_name(each.provider, each.model) if each.model else each.service
            line = f"  {name or '(unnamed)'}: {counted(each.calls, 'call')}"
            if each.reprice_command:
                line += f"; it has a price now: {each.reprice_command}"
            elif each.model and not each.has_price:
                line += f"; {set_price_command(each.provider, each.model)}"
            yield line
