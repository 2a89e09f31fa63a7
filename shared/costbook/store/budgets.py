"""Changing budgets: from a file, or one at a time."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import msgspec

from costbook.core.budget_file import Declared
from costbook.core.budget_plan import FILE, Difference, Plan, Sources, plan_file
from costbook.core.config import Config
from costbook.core.errors import UnavailableError
from costbook.store.config import ConfigCache, changing
from costbook.store.database import Database
from costbook.store.projection import Recount


class Applied(msgspec.Struct):
    differences: list[Difference]
    recounted: list[str]  # the budgets whose counters were made afresh from the log


async def apply(
    db: Database,
    declared: Declared,
    *,
    actor: str,
    dry_run: bool = False,
    overwrite: bool = False,
    cache: ConfigCache | None = None,
) -> Applied:
    """Make the budgets what a file says, all at once. Raises FaultsError."""

    async def planner(config: Config, now: datetime) -> Plan:
        return plan_file(config, await _sources(db), declared, now, overwrite=overwrite)

    return await _carry_out(db, planner, actor, FILE, cache, dry_run=dry_run)


async def _sources(db: Database) -> Sources:
    cursor = await db.execute(
        "select kind, name, source from costbook.settings"
        " where kind in ('budget', 'key', 'policy') and source <> %s",
        (FILE,),
    )
    return {(kind, tuple(name)): source for kind, name, source in await cursor.fetchall()}


async def _carry_out(
    db: Database,
    planner: Callable[[Config, datetime], Awaitable[Plan]],
    actor: str,
    source: str,
    cache: ConfigCache | None,
    *,
    dry_run: bool = False,
) -> Applied:
    cache = cache or ConfigCache()
    for _ in range(5):
        plan = await planner(await cache.refresh(db), datetime.now(UTC))
        recount = Recount(plan.recounted)
        if dry_run or not (plan.settings or plan.adopted):
            break
        await recount.start(db)
        async with changing(db, actor, cache) as change:
            if change.config.revision != plan.config.revision:
                plan = await planner(change.config, plan.now)
                if plan.recounted != recount.budgets:
                    continue
            change.put(plan.settings, source)
            await recount.finish(change, plan.dropped)
            change.announce("budgets were changed")
        break
    else:
        raise UnavailableError("budgets kept changing meanwhile; try again")
    return Applied(plan.differences, [budget.name for budget in recount.budgets])
