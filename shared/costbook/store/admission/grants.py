"""Adding to one counter's limits, for its period alone."""

from collections.abc import Mapping
from datetime import date, datetime, time
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import select

from costbook.core import values
from costbook.core.admission.answers import BudgetState
from costbook.core.admission.approvals import ApprovalDecision, read_amount
from costbook.core.admission.counters import Amounts, Counter
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.edits import budget_named
from costbook.core.budgets.matching import read_key
from costbook.core.budgets.model import PER_EXECUTION, PER_TENANT, RUN_LIMIT, Budget
from costbook.core.budgets.routing import CounterKey, budget_counter_key, execution_counter_key
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.money import ZERO, Amount
from costbook.core.periods import check_year, minute_of
from costbook.core.text import quoted
from costbook.store import queries, tenants
from costbook.store.admission import records, worksheets
from costbook.store.config import Change, ConfigCache, changing
from costbook.store.database import Database
from costbook.store.queries import parameter
from costbook.store.tables import approval_requests

_PAUSED_MEASURE = select(
    approval_requests.c.body["state"]["measure"].astext.label("measure")
).where(approval_requests.c.id == parameter("id"))


class Granted(NamedTuple):
    id: int
    states: list[BudgetState]  # the counter's limits, as they then stand


async def grant(
    db: Database,
    budget: str,
    key: str,
    amounts: Mapping[str, Amount | None],
    *,
    actor: str,
    tenant: str | None = None,
    execution: str | None = None,
    on: date | None = None,
    reason: str = "",
    idempotency_key: str | None = None,
    cache: ConfigCache | None = None,
) -> Granted:
    """Add `amounts` (usd, tokens, calls) to a key's current period, or the one with the day `on`.

    `tenant` is found if only one has the key. `execution` is the one that a caller is within.
    `idempotency_key` is only recorded here; `granted.grant_once` acts on it.
    """
    given: dict[str, Any] = {
        name: read_amount(name, each) for name, each in amounts.items() if each is not None
    }
    if not given or not given.keys() <= set(Amounts._fields):
        raise InvalidInputError("give an amount of usd, tokens or calls")
    cache = cache or ConfigCache()
    config = await cache.refresh(db)
    named = Budget(scope="execution") if budget == RUN_LIMIT else budget_named(config, budget)
    key = read_key(named.scope, key)
    if (named.scope == "caller") != (execution is not None):
        raise InvalidInputError("execution: is given for a caller's budget, and for no other")
    if named.scope not in PER_TENANT:
        tenant = ""
    elif named.scope == "tenant":
        tenant = key
    elif tenant is None:
        sought = ("execution", execution) if execution else (named.scope, key)
        tenant = await tenants.only_one_with(db, *sought)
    async with changing(db, actor, cache) as change:
        if budget != RUN_LIMIT and budget_named(change.config, budget).shape != named.shape:
            raise InvalidInputError(f"{budget} was changed meanwhile; try again")
        named = change.config.budgets.get(budget, named)
        sheet = Worksheet(change.config, change.now)
        counter_key = await _load(change, sheet, named, tenant, key, execution, on)
        limited = {state.measure for state in sheet.states(counter_key)}
        if unlimited := sorted(given.keys() - limited):
            measure = unlimited[0]
            raise InvalidInputError(f"{measure}: {budget} has no max_{measure} for {quoted(key)}")
        more = Amounts(**given)
        await _raise_limits(change, sheet.change(counter_key), more)
        id = await add(
            change,
            sheet,
            counter_key,
            budget,
            more,
            values.reason(reason),
            idempotency_key=idempotency_key,
        )
    return Granted(id, sheet.states(counter_key))


async def _load(
    change: Change,
    sheet: Worksheet,
    budget: Budget,
    tenant: str,
    key: str,
    execution: str | None,
    on: date | None,
) -> CounterKey:
    if on and budget.period in ("none", "minute", "hour"):
        raise InvalidInputError("on: names a period of a day or longer, and this budget has none")
    if on:
        check_year(on, "on")
    at = datetime.combine(on, time(12), ZoneInfo(budget.timezone)) if on else change.now
    route: tuple[CounterKey, ...] = ()
    if budget.scope in PER_EXECUTION:
        cursor = await change.db.execute(
            "select root, workflow from costbook.executions where tenant = %s and id = %s",
            (tenant, execution or key),
        )
        if not (row := await cursor.fetchone()):
            message = f"tenant {quoted(tenant)} has no execution {quoted(execution or key)}"
            raise NotFoundError(message)
        root_id, workflow = row
        route = (execution_counter_key(tenant, root_id, change.config.router.governing(workflow)),)
    root = route[0].id if route else ""
    counter_key = budget_counter_key(budget, tenant, key, minute_of(at), execution or "", root)
    if counter_key.own:  # a grant lifts the execution's own limits, whichever budget it names
        counter_key = route[0] if counter_key.id == root else execution_counter_key(tenant, key)
    if counter_key.period.has_ended(change.now):
        raise InvalidInputError(f"on: the period with {on} has ended")
    await worksheets.load(change, sheet, [(*route, counter_key)])
    return counter_key


async def _raise_limits(change: Change, counter: Counter, amounts: Amounts) -> None:
    """A grant of the paused limit also answers the open approval."""
    counter.grant(amounts)
    if (notes := counter.notes) and notes.approval:
        ((measure,),) = await queries.rows(change.db, _PAUSED_MEASURE, id=notes.approval)
        if granted := getattr(amounts, measure):
            records.add_decisions(change, ApprovalDecision(notes.approval, "approved", granted))
            notes.approval = None


async def add(
    change: Change,
    sheet: Worksheet,
    counter_key: CounterKey,
    budget: str,
    amounts: Amounts,
    reason: str,
    *,
    by_end_user: bool = False,
    idempotency_key: str | None = None,
) -> int:
    """Log and save a grant that has been made on the sheet. Gives its id."""
    own = amounts.usd if by_end_user else ZERO
    id = await records.add_grant(
        change,
        counter_key,
        budget,
        amounts,
        reason,
        self_approved_usd=own,
        idempotency_key=idempotency_key,
    )
    detail = {name: amount for name, amount in amounts._asdict().items() if amount}
    period, execution = counter_key.period.name, counter_key.execution
    about = {"period": period, "execution": execution, "reason": reason}
    detail |= {name: text for name, text in about.items() if text}
    change.audit("grant", (budget, counter_key.tenant, counter_key.key), detail)
    change.announce(f"{counter_key.scope} {counter_key.key} was granted more", counter_key.tenant)
    worksheets.save(change, sheet)
    return id
