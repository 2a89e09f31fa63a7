"""How the budgets stand now, and what needs a person."""

import shlex
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
from sqlalchemy import Numeric, cast, func, select
from sqlalchemy.dialects.postgresql import JSON

from costbook.core.admission.conditions import CounterStatus, counter_status, fullest_first
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.config import Config
from costbook.core.budgets.edits import budget_named
from costbook.core.budgets.matching import read_key
from costbook.core.budgets.model import PER_EXECUTION, RUN_LIMIT, Action, Budget
from costbook.core.budgets.routing import UNATTRIBUTED, CounterKey, budget_counter_key
from costbook.core.model_names import full_name
from costbook.core.money import ZERO
from costbook.core.periods import PeriodKind, period_at
from costbook.core.pricing.editions import CatalogueAge, catalogue_age
from costbook.store import queries
from costbook.store.admission import approvals, stops, worksheets
from costbook.store.budgets import fullest
from costbook.store.budgets.listing import concerns
from costbook.store.config import ConfigCache
from costbook.store.database import Database, Transaction
from costbook.store.queries import Expression, of_tenant
from costbook.store.tables import holds, quarantine, standing, webhooks

INEXACT_DAYS = 30
_RUN = Budget(scope="execution")  # stands for executions limited by their code, not by a budget


class BudgetStatus(msgspec.Struct):
    name: str
    scope: str
    period: PeriodKind
    action: Action
    resets_at: datetime | None
    counters: list[CounterStatus]  # the fullest first
    more: bool  # whether there are others
    unattributed_usd: Decimal = ZERO  # of the calls that lack the scope, and so pass unchecked
    unattributed_calls: int = 0


class Inexact(msgspec.Struct):
    """Calls without an exact cost, recorded in the last INEXACT_DAYS and not corrected since."""

    cost_source: str  # unpriced or estimate
    provider: str | None
    model: str | None
    service: str | None
    calls: int
    cost_usd: Decimal | None
    since: datetime  # when the first was counted
    price_entry: str | None  # one that they were estimated from
    has_price: bool = False  # whether the model has one now, and not by a loose match
    reprice_command: str | None = None  # if they are older than that price


class Attention(msgspec.Struct):
    unpriced_calls: int = 0
    estimated_calls: int = 0
    estimated_usd: Decimal = ZERO
    quarantined: int = 0
    unsettled_holds: int = 0
    unsettled_usd: Decimal = ZERO
    pending_approvals: int = 0
    stops: int = 0
    failing_webhooks: int = 0


class Status(msgspec.Struct):
    at: datetime
    budgets: list[BudgetStatus]
    attention: Attention
    inexact: list[Inexact]
    approvals: list[approvals.StoredApproval]
    stops: list[stops.Stopped]
    catalogue: CatalogueAge | None  # left out for one tenant


def _count(*where: Expression) -> Expression:
    return select(func.count()).where(*where).scalar_subquery()


_called = standing.c["provider", "model", "service"]
_INEXACT = (
    select(standing.c.cost_source, *_called, func.count().label("calls"))
    .add_columns(func.sum(standing.c.cost_usd).label("cost_usd"))
    .add_columns(func.min(standing.c.counted_at).label("since"))
    .add_columns(func.min(standing.c.price_entry).label("price_entry"))
    .where(standing.c.cost_source.in_(["unpriced", "estimate"]))
    .where(standing.c.recorded_at > func.now() - timedelta(days=INEXACT_DAYS))
    .where(of_tenant(standing.c.tenant))
    .group_by(standing.c.cost_source, *_called)
    .order_by(standing.c.cost_source.desc(), func.count().desc(), *_called)
)
_held_usd = cast(cast(holds.c.body, JSON)["usd"].astext, Numeric)
_quarantined = _count(quarantine.c.status == "open", of_tenant(quarantine.c.tenant))
_failing = _count(webhooks.c.last_error.is_not(None), of_tenant(webhooks.c.tenant))
_ATTENTION = select(
    _quarantined.label("quarantined"),
    func.count().label("unsettled_holds"),
    func.coalesce(func.sum(_held_usd), 0).label("unsettled_usd"),
    _count(approvals.PENDING, approvals.OF_TENANT).label("pending_approvals"),
    _count(stops.IN_FORCE, stops.OF_TENANT).label("stops"),
    _failing.label("failing_webhooks"),
).where(holds.c.unsettled, of_tenant(holds.c.tenant))


async def status(
    db: Database,
    *,
    tenant: str | None = None,
    budget: str | None = None,
    key: str | None = None,
    limit: int = 10,
    cache: ConfigCache | None = None,
) -> Status:
    """`limit` bounds each list. With a `tenant`, nothing that others share or own is shown."""
    cache, now = cache or ConfigCache(), datetime.now(UTC)
    budgets = await budget_statuses(
        db, tenant=tenant, budget=budget, key=key, limit=limit, cache=cache
    )
    inexact = await queries.records(db, Inexact, _INEXACT, tenant=tenant)
    for each in inexact[:limit]:
        _note_price(each, cache.config, now)
    return Status(
        now,
        budgets,
        await _attention(db, tenant, inexact),
        inexact[:limit],
        await approvals.list_approvals(db, status="pending", tenant=tenant, limit=limit),
        await stops.list_stops(db, tenant=tenant, limit=limit),
        catalogue_age(cache.config.catalogue, now.date()) if tenant is None else None,
    )


def _note_price(calls: Inexact, config: Config, now: datetime) -> None:
    match = config.prices.find(calls.provider, calls.model, now) if calls.model else None
    if not (calls.model and match and match.exact):
        return
    calls.has_price = True
    is_own = match.source == "operator" or match.alias is not None
    if calls.cost_source == "unpriced" or (is_own and calls.price_entry not in (None, match.entry)):
        since = f"--since={calls.since.astimezone(UTC):%Y-%m-%dT%H:%MZ}"
        model = f"--model={full_name(calls.provider, calls.model)}"
        calls.reprice_command = shlex.join(["costbook", "reprice", since, model, "--reason=priced"])


async def budget_statuses(
    db: Database,
    *,
    tenant: str | None = None,
    budget: str | None = None,
    key: str | None = None,
    limit: int = 10,
    cache: ConfigCache | None = None,
) -> list[BudgetStatus]:
    """Current periods only; of executions, those started lately, unless `key` names one."""
    cache = cache or ConfigCache()
    while True:
        sheet = Worksheet(await cache.refresh(db), datetime.now(UTC))
        budgets = chosen_budgets(sheet.config, tenant, budget)
        router, executions = sheet.config.router, []
        if any(each.scope in PER_EXECUTION for each in budgets):
            executions = await fullest.recent_executions(db, router, sheet.now, tenant)
        own_counters = [own for own, _ in executions]
        if key is not None and any(each.scope == "execution" for each in budgets):
            named = await fullest.recent_executions(db, router, sheet.now, tenant, key)
            executions += named
            own_counters = [own for own, _ in named if own.key == key]
        counter_keys = {
            each.name: await _counter_keys(db, each, sheet.now, executions, tenant, key, limit)
            for each in budgets
            if not each.governs_executions
        }
        unattributed = [
            budget_counter_key(each, "", UNATTRIBUTED, sheet.minute) for each in budgets
        ]
        routes = [*map(tuple, counter_keys.values()), tuple(unattributed), *executions]
        if await worksheets.load(Transaction(db, read_only=True), sheet, routes):
            return statuses_on(sheet, budgets, counter_keys, own_counters, tenant, limit)


def statuses_on(
    sheet: Worksheet,
    budgets: list[Budget],
    counter_keys: dict[str, list[CounterKey]],
    own_counters: list[CounterKey],
    tenant: str | None,
    limit: int,
) -> list[BudgetStatus]:
    """`counter_keys` are by budget, and `own_counters` are those of executions."""
    for own in own_counters:
        if rules := sheet.rules(own):
            pinned = sheet.config.budgets.get(rules[0].name)
            name = pinned.name if pinned and pinned.governs_executions else RUN_LIMIT
            counter_keys.setdefault(name, []).append(own)
    found = []
    for each in budgets:
        stored = (one for one in counter_keys.get(each.name, ()) if one.id not in sheet.absent)
        counters = fullest_first(counter_status(sheet, one) for one in stored)
        resets_at = period_at(each.period, each.timezone, sheet.now).end
        shown, more = counters[:limit], len(counters) > limit
        one = BudgetStatus(each.name, each.scope, each.period, each.action, resets_at, shown, more)
        unattributed = budget_counter_key(each, "", UNATTRIBUTED, sheet.minute)
        if tenant is None and (counter := sheet.counters.get(unattributed.id)):
            one.unattributed_usd, one.unattributed_calls = counter.spent_usd, counter.spent_calls
        if shown or each is not _RUN:
            found.append(one)
    return found


def chosen_budgets(config: Config, tenant: str | None, name: str | None) -> list[Budget]:
    if name is None:
        budgets = [*config.budgets.values(), _RUN]
    else:
        budgets = [_RUN if name == RUN_LIMIT else budget_named(config, name)]
    return [budget for budget in budgets if concerns(budget, tenant)]


async def _counter_keys(
    db: Database,
    budget: Budget,
    now: datetime,
    executions: list[tuple[CounterKey, CounterKey]],
    tenant: str | None,
    key: str | None,
    limit: int,
) -> list[CounterKey]:
    if budget.scope in PER_EXECUTION:
        within = await fullest.within_executions(db, budget, executions)
        return list({each.id: each for each in within if key in (None, each.key)}.values())
    keys = None if key is None else [read_key(budget.scope, key)]
    return await fullest.counter_keys(db, budget, now, tenant=tenant, keys=keys, limit=limit + 1)


async def _attention(db: Database, tenant: str | None, inexact: list[Inexact]) -> Attention:
    (counts,) = await queries.records(db, dict, _ATTENTION, tenant=tenant)
    estimated = [each for each in inexact if each.cost_source == "estimate"]
    return Attention(
        unpriced_calls=sum(each.calls for each in inexact if each.cost_source == "unpriced"),
        estimated_calls=sum(each.calls for each in estimated),
        estimated_usd=sum((each.cost_usd or ZERO for each in estimated), ZERO),
        **counts,
    )
