"""The budgets and key rules in force, and who set each."""

from collections import Counter as Tally
from heapq import nsmallest

import msgspec

from costbook.core.budgets import edits
from costbook.core.budgets.config import Config
from costbook.core.budgets.etags import etag_of
from costbook.core.budgets.model import PER_TENANT, Budget, KeyRule, Policy
from costbook.core.budgets.plan import FILE
from costbook.store.budgets.plans import sources
from costbook.store.config import ConfigCache
from costbook.store.database import Database


class ListedBudget(msgspec.Struct):
    name: str
    budget: Budget
    source: str
    keys: int  # how many have a rule of their own
    etag: str


class Listing(msgspec.Struct):
    policy: Policy
    budgets: list[ListedBudget]
    policy_etag: str


class ListedKey(msgspec.Struct):
    tenant: str  # empty: in every tenant
    key: str
    rule: KeyRule
    source: str
    etag: str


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
            origin = source.get(("budget", (name,)), FILE)
            listed.append(ListedBudget(name, budget, origin, keys[name], etag_of(budget)))
    return Listing(config.policy, listed, etag_of(config.policy))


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
    return [
        ListedKey(name[1], name[2], rules[name], source[name], etag_of(rules[name]))
        for name in names
    ]


def _shown_to(tenant: str | None, config: Config, name: tuple[str, ...]) -> bool:
    budget, within, key = name
    return tenant is None or tenant == (key if config.budgets[budget].scope == "tenant" else within)
