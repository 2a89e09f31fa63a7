"""Carries out a plan: its settings, their counters, and what workers must be told."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from costbook.core.admission.alerts import alert_thresholds
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.config import Config, Kind
from costbook.core.budgets.model import PER_EXECUTION, Budget
from costbook.core.budgets.plan import FILE, Difference, Plan, Sources, check_no_grant_is_lost
from costbook.core.errors import UnavailableError
from costbook.store.admission import approvals, granted, worksheets
from costbook.store.budgets import fullest
from costbook.store.budgets.recount import Recount
from costbook.store.config import Change, ConfigCache, changing
from costbook.store.database import Database, Transaction, after_commit, outages_as_errors
from costbook.wire.codec import encode

Planner = Callable[[Config, datetime], Awaitable[Plan]]

_ATTEMPTS = 5
# Per budget. Any further counters send their notices when they next refuse a call.
_MOST_EXHAUSTED_NOTICES = 500
_FEW_KEYS = 100


class Applied(msgspec.Struct):
    differences: list[Difference]
    recounted: list[str]  # the budgets whose counters were made afresh from the log
    spares_running: bool = False  # executions that have started keep their old limits

    @property
    def overridden(self) -> int:
        """How many of a file's settings gave way to ones set by command or through the API."""
        return sum(each.action == "keep" and each.after is not None for each in self.differences)


async def sources(db: Database, *kinds: Kind) -> Sources:
    cursor = await db.execute(
        "select kind, name, source from costbook.settings where kind = any(%s) and source <> %s",
        (list(kinds), FILE),
    )
    return {(kind, tuple(name)): source for kind, name, source in await cursor.fetchall()}


async def carry_out(
    db: Database,
    planner: Planner,
    actor: str,
    source: str,
    cache: ConfigCache | None,
    *,
    dry_run: bool = False,
    now: datetime | None = None,
) -> Applied:
    """All or nothing. Traffic waits only for the last of the recount, and the commit."""
    cache = cache or ConfigCache()
    for _ in range(_ATTEMPTS):
        plan = await planner(await cache.refresh(db), now or datetime.now(UTC))
        await _check_no_grant_is_lost(db, plan)
        recount = Recount(plan.recounted)
        if dry_run or not (plan.settings or plan.adopted):
            break
        await recount.start(db)
        async with changing(db, actor, cache, hold_traffic=False, now=now) as change:
            if change.config.revision != plan.config.revision:
                plan = await planner(change.config, plan.now)
                if _shapes(plan.recounted) != _shapes(recount.budgets):
                    continue
            await _check_no_grant_is_lost(db, plan)
            await _write(change, plan, recount, source)
        await after_commit(partial(_try_to_alert, db, change.config, plan, now))
        break
    else:
        raise UnavailableError("budgets kept changing meanwhile; try again")
    touched = {name[0] for kind, name, _ in plan.settings if kind in ("budget", "key")}
    before = (plan.config.budgets.get(name) for name in touched)
    spares_running = any(budget and budget.scope in PER_EXECUTION for budget in before)
    return Applied(plan.differences, [budget.name for budget in recount.budgets], spares_running)


async def _check_no_grant_is_lost(db: Database, plan: Plan) -> None:
    if budgets := plan.losing_grants:
        check_no_grant_is_lost(await granted.count_active(db, budgets, plan.now))


def _shapes(budgets: Sequence[Budget]) -> list[object]:
    return [(budget.name, budget.shape, budget.since) for budget in budgets]


async def _write(change: Change, plan: Plan, recount: Recount, source: str) -> None:
    if plan.adopted:
        change.queue("adopt_settings", encode(plan.adopted), FILE.encode(), change.actor.encode())
    if not plan.settings:
        return
    change.put(plan.settings, source)
    await recount.write_ahead(change, plan.budgets.keys() - plan.config.budgets.keys())
    await change.call("lock_all")
    if not plan.changes_limits:
        return
    if recount.budgets or plan.dropped:
        await recount.finish(change, plan.dropped)
    await approvals.withdraw_needless(change)
    change.announce("budgets were changed", _only_tenant(plan))


def _only_tenant(plan: Plan) -> str:
    """The one tenant that a plan concerns, if any, so that other workers need not ask again."""
    kind, name, _ = plan.settings[0]
    if len(plan.settings) > 1 or kind != "key":
        return ""
    return name[2] if plan.budgets[name[0]].scope == "tenant" else name[1]


async def _try_to_alert(db: Database, config: Config, plan: Plan, now: datetime | None) -> None:
    with contextlib.suppress(UnavailableError), outages_as_errors():  # the change is made
        await _alert_exhausted(db, config, plan, now or datetime.now(UTC))


async def _alert_exhausted(db: Database, config: Config, plan: Plan, now: datetime) -> None:
    """Send the notices of the counters that a new or lowered limit has exhausted."""
    counter_keys = []
    for budget, keys in plan.new_limits:
        counter_keys += await fullest.counter_keys(
            db,
            budget,
            now,
            keys=keys if 0 < len(keys) <= _FEW_KEYS else None,
            only_exhausted=True,
            limit=_MOST_EXHAUSTED_NOTICES,
        )
    if counter_keys:
        async with Transaction(db) as transaction:
            transaction.queue("lock_counters")
            sheet = Worksheet(config, now)
            if await worksheets.load(transaction, sheet, [tuple(counter_keys)]):
                for counter_key in counter_keys:
                    alert_thresholds(sheet, counter_key)
                worksheets.save(transaction, sheet)
