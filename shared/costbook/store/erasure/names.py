"""Finds which names are a person's own, and which they share with others."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from costbook.core.attributes import TAG_PREFIX
from costbook.core.ledger.aliases import ALIAS_PREFIX, Aliases, Named, whole_words
from costbook.store.database import Database

# `theirs` follows Aliases.is_theirs. `others` leaves out those who were erased before.
_CALLS = """
    with calls as not materialized (
        select tenant, "user", thread, tags, coalesce(nullif(corrects, ''), id) as event
        from costbook.entries
        union all select tenant, "user", thread, null, null from costbook.executions
        union all select tenant, body::json ->> 'user', body::json ->> 'thread',
            body::jsonb -> 'tags', id
        from costbook.holds
        union all select body ->> 'tenant',
            case when body #>> '{state,scope}' = 'user' then key end, body ->> 'thread', null, null
        from costbook.approval_requests
    ), marked as not materialized (
        select *, not theirs and not starts_with(tenant, %(erased)s)
            and not starts_with(coalesce("user", ''), %(erased)s) as others
        from calls, lateral (select (tenant = %(tenant)s and (
            %(user)s::text is null or "user" = %(user)s or event = any (%(corrected)s)
            or coalesce("user", '') = '' and thread = any (%(threads)s)
        )) is true as theirs) as owner
    )
"""
_CORRECTED = """
    select distinct coalesce(nullif(corrects, ''), id) from costbook.entries
    where corrects is not null and kind <> 'reprice' and tenant = %(tenant)s and "user" = %(user)s
"""
_USERS = """select distinct 'user', "user" from marked where tenant = %(tenant)s and "user" > ''"""
_THREADS = """
    select 'thread', thread, bool_or(others and "user" > '') from marked
    where tenant = %(tenant)s and thread > '' group by thread having bool_or(theirs)
"""
_TAGS = """
    select %(tag_prefix)s || key, value, bool_or(others)
    from marked, jsonb_each_text(nullif(tags, 'null'))
    where key = any (%(counted)s) and value > '' group by key, value
    having bool_or(theirs) or value = %(user)s and bool_or(tenant = %(tenant)s)
"""
_NAMESAKES = """
    select distinct attribute, name
    from calls, lateral (values ('user', "user"), ('thread', thread)) as named (attribute, name)
    where tenant <> %(tenant)s and name = any (%(ruled)s)
"""


class BudgetHistory:
    """What every version of each budget has counted by, and the names that they mention."""

    def __init__(self, changes: list[tuple[str, list[str], datetime, Any]]) -> None:
        self._scopes: dict[str, list[tuple[datetime, str]]] = defaultdict(list)
        self.attributes: set[str] = set()
        self.matched: set[Named] = set()
        self.keys_in_any_tenant = {
            name[2] for kind, name, _, _ in changes if kind == "key" and not name[1]
        }
        for kind, name, at, value in changes:
            if kind == "budget":
                scope, match = value.get("scope", "app"), value.get("match", {})
                self._scopes[name[0]].append((at, scope))
                self.attributes.update((scope, *match))
                self.matched.update((each, wanted) for each in match for wanted in match[each])

    def scopes(self, budget: str) -> set[str]:
        return {scope for _, scope in self._scopes[budget]}

    def having_scope(self, scope: str) -> list[str]:
        return [budget for budget in self._scopes if scope in self.scopes(budget)]

    def scope_at(self, budget: str, at: datetime | None) -> str:
        """With no time, the latest. An execution's own counter has no budget."""
        versions = self._scopes[budget]
        earlier = [scope for since, scope in versions if at is None or since <= at]
        return earlier[-1] if earlier else versions[0][1] if versions else "execution"


async def budget_history(db: Database) -> BudgetHistory:
    cursor = await db.execute(
        "select kind, name, at, value from costbook.setting_changes"
        " where kind in ('budget', 'key') and value is not null order by seq"
    )
    return BudgetHistory(await cursor.fetchall())


async def find(db: Database, tenant: str, user: str | None, budgets: BudgetHistory) -> Aliases:
    found = Aliases(tenant, user)
    tags = (name for name in budgets.attributes if name.startswith(TAG_PREFIX))
    found.counted_tags = {name.removeprefix(TAG_PREFIX) for name in tags}

    async def ask(query: str, **more: Any) -> list[Any]:
        known = {"corrected": list(found.corrected), "threads": found.own_values("thread")}
        given = {"tenant": tenant, "user": user, "erased": ALIAS_PREFIX, **known, **more}
        return await (await db.execute(_CALLS + query, given)).fetchall()

    found.corrected = {id for (id,) in await ask(_CORRECTED)}
    found.own = {("user", user)} if user else set(await ask(_USERS))
    mentions = whole_words(user or tenant).search
    for attribute, value, is_shared in await ask(_THREADS):
        (found.shared if is_shared and not mentions(value) else found.own).add((attribute, value))
    if counted := list(found.counted_tags):
        for tag, value, is_shared in await ask(_TAGS, counted=counted, tag_prefix=TAG_PREFIX):
            # A value that a budget singles out is the operator's word, and others may yet use it.
            is_shared |= (tag, value) in budgets.matched and not mentions(value)
            (found.shared if is_shared else found.own).add((tag, value))
    ruled = budgets.keys_in_any_tenant | {value for _, value in budgets.matched}
    if ruled := ruled.intersection(value for _, value in found.own):
        found.namesakes = found.own.intersection(await ask(_NAMESAKES, ruled=list(ruled)))
    return found


async def moved_to(db: Database, tenant: str, user: str | None) -> list[str]:
    """The other tenants to which some of their calls were reassigned."""
    cursor = await db.execute(
        "select distinct tenant from costbook.entries where corrects is not null"
        ' and corrects_tenant = %s and tenant <> corrects_tenant and (%s or "user" = %s)',
        (tenant, user is None, user),
    )
    return [name for (name,) in await cursor.fetchall()]


async def spelt_alike(db: Database, tenant: str, user: str | None) -> list[str]:
    """Users whose names differ from theirs only in case, and who may be the same person."""
    cursor = await db.execute(
        'select distinct "user" from costbook.entries where tenant = %(tenant)s'
        ' and "user" <> %(user)s and lower("user" collate "default") = lower(%(user)s)',
        {"tenant": tenant, "user": user},
    )
    return [name for (name,) in await cursor.fetchall()]
