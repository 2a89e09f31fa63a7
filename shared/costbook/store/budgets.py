"""Reading and changing budgets: from a file, or one at a time.

Changes raise FaultsError or NotFoundError, and then change nothing. `source` is "api" or "cli".
"""

from collections import Counter as Tally
from collections.abc import Callable
from datetime import datetime
from heapq import nsmallest

import msgspec

from costbook.core import budget_edits as edits
from costbook.core.budget_edits import Fields
from costbook.core.budget_file import Declared
from costbook.core.budget_plan import FILE, Plan, plan_file
from costbook.core.budgets import PER_TENANT, Budget, KeyRule, Policy
from costbook.core.config import Config
from costbook.core.faults import Faults
from costbook.store.config import ConfigCache
from costbook.store.database import Database
from costbook.store.plans import Applied, carry_out, sources


class ListedBudget(msgspec.Struct):
    name: str
    budget: Budget
    source: str
    keys: int  # how many have a rule of their own


class Listing(msgspec.Struct):
    policy: Policy
    budgets: list[ListedBudget]


class ListedKey(msgspec.Struct):
    tenant: str  # empty: in every tenant
    key: str
    rule: KeyRule
    source: str


def concerns(budget: Budget, tenant: str | None) -> bool:
    """Whether a budget has counters that are this tenant's alone."""
    if tenant is None:
        return True
    matched = budget.match.get("tenant", (tenant,))
    return (
        tenant in matched if budget.scope in PER_TENANT else budget.match.get("tenant") == (tenant,)
    )


async def list_budgets(
    db: Database, *, tenant: str | None = None, cache: ConfigCache | None = None
) -> Listing:
    config = await (cache or ConfigCache()).refresh(db)
    source = await sources(db, "budget")
    keys = Tally(name[0] for name in config.of("key") if _shown_to(tenant, config, name))
    listed = []
    for name, budget in config.budgets.items():
        if concerns(budget, tenant):
            if tenant is not None and "tenant" in budget.match:  # it may name other tenants
                budget = msgspec.structs.replace(budget, match=budget.match | {"tenant": (tenant,)})
            listed.append(
                ListedBudget(name, budget, source.get(("budget", (name,)), FILE), keys[name])
            )
    return Listing(config.policy, listed)


async def list_keys(
    db: Database,
    budget: str,
    *,
    tenant: str | None = None,
    after: tuple[str, str] = ("", ""),
    limit: int = 100,
    cache: ConfigCache | None = None,
) -> list[ListedKey]:
    """In order of tenant and key; `after` is the last of the page before."""
    config = await (cache or ConfigCache()).refresh(db)
    edits.budget_named(config, budget)
    rules = config.of("key")
    later = (name for name in rules if name[0] == budget and name[1:] > after)
    names = nsmallest(limit, (name for name in later if _shown_to(tenant, config, name)))
    cursor = await db.execute(
        "select name, source from costbook.settings, unnest(%s::text[], %s::text[]) as _ (t, k)"
        " where kind = 'key' and name = array[%s, t, k]",
        ([name[1] for name in names], [name[2] for name in names], budget),
    )
    source = {tuple(name): origin for name, origin in await cursor.fetchall()}
    return [ListedKey(name[1], name[2], rules[name], source[name]) for name in names]


def _shown_to(tenant: str | None, config: Config, name: tuple[str, ...]) -> bool:
    budget, within, key = name
    return tenant is None or tenant == (key if config.budgets[budget].scope == "tenant" else within)


async def apply(
    db: Database,
    declared: Declared,
    *,
    actor: str,
    dry_run: bool = False,
    overwrite: bool = False,
    cache: ConfigCache | None = None,
) -> Applied:
    """Make the budgets what a file says. What was set otherwise stays, unless `overwrite`."""

    async def planner(config: Config, now: datetime) -> Plan:
        origins = await sources(db, "budget", "key", "policy")
        return plan_file(config, origins, declared, now, overwrite=overwrite)

    return await carry_out(db, planner, actor, FILE, cache, dry_run=dry_run)


class Editor:
    """Changes one thing at a time, in someone's name. Fields are as in the budgets file."""

    def __init__(
        self, db: Database, actor: str, source: str = "api", cache: ConfigCache | None = None
    ) -> None:
        self._db, self._actor, self._source, self._cache = db, actor, source, cache

    async def set_budget(self, name: str, fields: Fields, *, merge: bool = False) -> Applied:
        """With `merge`, fields that are not given stay, and None takes one away."""
        return await self._edit(lambda plan: edits.set_budget(plan, name, fields, merge=merge))

    async def delete_budget(self, name: str) -> Applied:
        return await self._edit(lambda plan: edits.delete_budget(plan, name))

    async def set_key(
        self,
        budget: str,
        key: str,
        fields: Fields,
        *,
        tenant: str | None = None,
        merge: bool = False,
    ) -> Applied:
        return await self._edit(
            lambda plan: edits.set_key(plan, budget, tenant, key, fields, merge=merge)
        )

    async def delete_key(self, budget: str, key: str, *, tenant: str | None = None) -> Applied:
        return await self._edit(lambda plan: edits.delete_key(plan, budget, tenant, key))

    async def set_policy(self, fields: Fields) -> Applied:
        """`require` and `uncapped`; one that is not given stays."""
        return await self._edit(lambda plan: edits.set_policy(plan, fields))

    async def _edit(self, edit: Callable[[Plan], None]) -> Applied:
        async def planner(config: Config, now: datetime) -> Plan:
            plan = Plan(config, now)
            edit(plan)
            plan.check(Faults())
            return plan

        return await carry_out(self._db, planner, self._actor, self._source, self._cache)
