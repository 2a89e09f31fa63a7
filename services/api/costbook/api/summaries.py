"""The summary of a thread, an execution or a tenant, before anything is hidden from it."""

from datetime import UTC, datetime

from costbook.core.budgets import PER_TENANT
from costbook.core.periods import period_at
from costbook.store import activity, approvals, spend, status
from costbook.store.activity import Subject, Subtotal, Summary
from costbook.store.budgets import concerns
from costbook.store.config import ConfigCache
from costbook.store.database import Database
from costbook.store.stops import Stopped


async def summarise(db: Database, subject: Subject, cache: ConfigCache) -> Summary:
    if subject.scope != "tenant":
        return await activity.summary(db, subject, cache)
    tenant, config = subject.tenant, await cache.refresh(db)
    today = period_at("day", config.books.timezone, datetime.now(UTC))
    found = Summary(*subject, Subtotal(), {}, [], [])
    models: dict[str | None, Subtotal] = {}
    by = ("provider", "model", "service")
    for row in await spend.spend(db, by=by, since=today.start, where={"tenant": tenant}):
        name = activity.called(*row.keys)
        part = Subtotal(name, *(getattr(row, field) for field in Subtotal.__struct_fields__[1:]))
        found.total.add(part)
        models.setdefault(name, Subtotal(name)).add(part)
    found.by["model"] = activity.dearest(models.values())
    for name, budget in config.budgets.items():
        if concerns(budget, tenant) and budget.scope not in PER_TENANT - {"tenant"}:
            (each,) = await status.budget_statuses(db, tenant=tenant, budget=name, cache=cache)
            found.budgets += (meter for counter in each.counters for meter in counter.meters)
    pending = await approvals.list_approvals(db, status="pending", tenant=tenant)
    found.approvals = [each.approval for each in pending]
    if stop := config.of("stop").get(("tenant", tenant, tenant)):
        found.stop = Stopped("tenant", tenant, tenant, stop.reason)
    return found
