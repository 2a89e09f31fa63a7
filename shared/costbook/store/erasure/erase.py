"""An erasure, as one transaction. Traffic waits only for its end, where the counters change."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta
from sqlalchemy import ARRAY, Text, func, literal, select

from costbook.core import values
from costbook.core.budgets.config import Config
from costbook.core.errors import UnavailableError
from costbook.core.ledger.aliases import Aliases
from costbook.store import config, queries, tables
from costbook.store.database import Database
from costbook.store.erasure import counters, names, rows
from costbook.store.erasure.edits import Edits
from costbook.store.erasure.rows import Edit
from costbook.store.finance import closing
from costbook.store.ledger import copies, retired
from costbook.store.ledger.retired import ArchivedError
from costbook.store.ledger.rewrites import Rewrite, rewriting
from costbook.store.reports import rollups
from costbook.store.reports.archived import IS_SUMMARY
from costbook.store.tables import entries

_ATTEMPTS = 3
# Traffic could wait on a row of these while it has the ledger's locks, so they come last.
_WRITTEN_BY_TRAFFIC = (
    "holds",
    "counters",
    "approval_requests",
    "quarantine",
    "run_limits",
    "released",
)
_QUEUED_AT = {"notices": tables.notices.c.at, "deliveries": tables.deliveries.c.queued_at}


class Erased(msgspec.Struct):
    rows: Annotated[dict[str, int], Meta(description="How many change, by table.")]
    closed_months: Annotated[list[date], Meta(description="These get a new digest.")]
    shared: Annotated[list[str], Meta(description="Threads and tags that stay: others use them.")]
    namesakes: Annotated[list[str], Meta(description="Stay in budgets, for another tenant's.")]
    moved_to: Annotated[list[str], Meta(description="Tenants that their calls were reassigned to.")]
    spelt_alike: Annotated[list[str], Meta(description="Users that differ only in case, and stay.")]
    alias: Annotated[str | None, Meta(description="Their spend is now under this name.")] = None


class _OvertakenError(Exception):
    """New calls or settings may have names that this attempt does not know."""


async def preview(db: Database, tenant: str, user: str | None) -> Erased:
    async with rollups.snapshot(db):
        erasure = await _prepare(db, tenant, user, writes=False)
        await erasure.edit_entries(erasure.edits["entries"])
        await erasure.edit(*(each for name, each in erasure.edits.items() if name != "entries"))
        return await erasure.result()


async def erase(db: Database, tenant: str, user: str | None, *, actor: str) -> Erased:
    """With no `user`, the whole tenant. All or nothing, and safe to repeat."""
    for _ in range(_ATTEMPTS):
        try:
            async with rewriting(db, "erase", actor) as rewrite:
                return await _erase(rewrite, tenant, user)
        except _OvertakenError:
            continue
    raise UnavailableError(
        "nothing was erased, as their calls or the budgets kept changing; "
        "end their access to your product, and try again"
    )


class _Erasure:
    def __init__(
        self,
        db: Database,
        aliases: Aliases,
        budgets: names.BudgetHistory,
        edits: Edits,
        *,
        writes: bool,
    ) -> None:
        self._db, self._writes = db, writes
        self.aliases, self.budgets, self.edits = aliases, budgets, edits.by_table()
        self.tenants: set[str] = set()  # whose entries changed
        self.rows: Counter[str] = Counter()
        self.closed_months: set[date] = set()

    async def edit(self, *edits: Edit) -> None:
        for edit in edits:
            async for changed in rows.changes(self._db, edit):
                await self._store(edit, changed)

    async def edit_entries(self, edit: Edit) -> None:
        db, closed = self._db, {each.month for each in await closing.closed_months(self._db)}
        archived: set[date] = set()
        async for changed in rows.changes(db, edit.only(IS_SUMMARY)):
            archived |= _months(changed)
        if archived:
            raise ArchivedError("this erasure", list(archived))
        async for changed in rows.changes(db, edit):
            for month in _months(changed) & closed - self.closed_months:
                self.closed_months.add(month)
                if self._writes:
                    await closing.require_intact(db, month)
            self.tenants.update(row["tenant"] for row, _ in changed)
            await self._store(edit, changed)

    async def _store(self, edit: Edit, changed: rows.Changed) -> None:
        self.rows[edit.table.name] += len(changed)
        if self._writes:
            await rows.write(self._db, edit.table, changed)

    async def would_change(self, edit: Edit) -> bool:
        return bool([True async for _ in rows.changes(self._db, edit)])

    async def result(self) -> Erased:
        aliases = self.aliases
        shared, namesakes = (
            sorted(map("=".join, each)) for each in (aliases.shared, aliases.namesakes)
        )
        moved_to = await names.moved_to(self._db, aliases.tenant, aliases.user)
        alike = await names.spelt_alike(self._db, aliases.tenant, aliases.user)
        return Erased(self.rows, sorted(self.closed_months), shared, namesakes, moved_to, alike)


def _months(changed: rows.Changed) -> set[date]:
    return {date.fromisoformat(row["booked_month"]) for row, _ in changed}


async def _prepare(db: Database, tenant: str, user: str | None, *, writes: bool) -> _Erasure:
    tenant, user = values.name(tenant), None if user is None else values.name(user)
    budgets = await names.budget_history(db)
    aliases = await names.find(db, tenant, user, budgets)
    cursor = await db.execute(
        "select id::text, position(%s in body) > 0 from costbook.quarantine where tenant = %s",
        ((user or "").encode(), tenant),
    )
    edits = Edits(aliases, budgets, dict(await cursor.fetchall()), datetime.now(UTC))
    return _Erasure(db, aliases, budgets, edits, writes=writes)


async def _erase(rewrite: Rewrite, tenant: str, user: str | None) -> Erased:
    db = rewrite.db
    settings, state = await config.load(db), await rollups.pause_folding(db)
    held = [row.id for row in await queries.rows(db, select(tables.holds.c.id))]
    erasure = await _prepare(db, tenant, user, writes=True)
    aliases, edits, tenant = erasure.aliases, erasure.edits, erasure.aliases.tenant
    erased = await erasure.result()  # while the entries still say where calls were moved

    if user is None:
        await retired.add(db, entries.c.tenant == tenant, with_digests=False)
    await erasure.edit_entries(edits["entries"].only(entries.c.seq <= state.through))
    for each in erasure.tenants:
        await rollups.refold_tenant(db, state, each, aliases.name("tenant", "", each))
    for month in erasure.closed_months:
        await closing.reseal(db, month, rewrite.id)
    lately = rewrite.now - timedelta(minutes=1)
    await erasure.edit(edits["executions"])
    await counters.copy_ahead(db, edits["counters"])
    await erasure.edit(*(edits[name].only(at < lately) for name, at in _QUEUED_AT.items()))

    await config.lock_changes(rewrite)
    if _rules(await config.load(db)) != _rules(settings):
        raise _OvertakenError
    await _copy_rules_of_namesakes(db, aliases, erasure.budgets)
    elsewhere = ("entries", "executions", *_QUEUED_AT, *_WRITTEN_BY_TRAFFIC)
    await erasure.edit(*(each for name, each in edits.items() if name not in elsewhere))
    if user is None:
        gone = await queries.execute(
            db, tables.webhooks.delete().where(tables.webhooks.c.tenant == tenant)
        )
        erasure.rows += Counter(webhooks=gone.rowcount)

    await rewrite.call("lock_all")
    new_entries = edits["entries"].only(entries.c.seq > state.through)
    new_holds = edits["holds"].only(tables.holds.c.id != func.all(literal(held, ARRAY(Text))))
    if await erasure.would_change(new_entries) or await erasure.would_change(new_holds):
        raise _OvertakenError
    erasure.rows += Counter(counters=await counters.drop_originals(db))
    await erasure.edit(edits["executions"], *(edits[name] for name in _WRITTEN_BY_TRAFFIC))
    await erasure.edit(*(edits[name].only(at >= lately) for name, at in _QUEUED_AT.items()))
    if erasure.rows["approval_requests"] or erasure.rows["approval_decisions"]:
        await copies.restore_approvals(db)
    erased.rows, erased.closed_months = dict(erasure.rows), sorted(erasure.closed_months)
    if erased.rows:
        erased.alias = aliases.alias(aliases.user or tenant)
        await db.execute(
            "update costbook.ledger set revision = revision + 1, erased_at_revision = revision + 1"
        )
        subject = [tenant, erased.alias] if user else [erased.alias]
        rewrite.audit("erase user" if user else "erase tenant", subject, {"rows": erased.rows})
        rewrite.announce("names were erased")
    return erased


def _rules(settings: Config) -> object:
    return settings.books, settings.budgets, settings.of("key")


async def _copy_rules_of_namesakes(
    db: Database, aliases: Aliases, budgets: names.BudgetHistory
) -> None:
    """A key's rule for any tenant stays for the namesake, so the alias gets a copy of it."""
    for table in (tables.setting_changes, tables.settings):
        row = table.c
        kept = [each for each in row if each.name not in ("seq", "name")]
        for scope, key in aliases.namesakes:
            renamed = func.array_append(row.name[1:2], aliases.alias(key))
            of_scope = row.name[1].in_(budgets.having_scope(scope))
            rules = select(*kept, renamed).where(
                row.kind == "key", of_scope, row.name[2] == "", row.name[3] == key
            )
            copy = table.insert().from_select([*kept, row.name], rules.order_by(*table.primary_key))
            await queries.execute(db, copy)
