"""How the budgets stood at an earlier time, from what the log had by then."""

from datetime import UTC, datetime

import msgspec
from sqlalchemy import false, func, select

from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.matching import read_key
from costbook.core.budgets.model import PER_EXECUTION, RUN_LIMIT, Budget
from costbook.core.budgets.routing import CounterKey
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.periods import in_utc, period_at
from costbook.core.text import quoted
from costbook.store import queries
from costbook.store.admission.approvals import OF_TENANT, StoredApproval
from costbook.store.admission.stops import Stopped
from costbook.store.budgets.fullest import RECENT
from costbook.store.database import Database
from costbook.store.ledger.projection import Projection
from costbook.store.queries import fields_of, parameter
from costbook.store.reports import archived, rollups
from costbook.store.reports.status import Attention, Status, chosen_budgets, statuses_on
from costbook.store.setting_history import config_at
from costbook.store.tables import INSTANT, approvals, executions

_AT = parameter("at", INSTANT)
_UNDECIDED = {"status": "pending", "decided_at": None, "decided_by": None, "granted": None}
_PENDING = (
    select(*fields_of(StoredApproval, approvals, approval=approvals.c.body, too_little=false()))
    .where(approvals.c.opened_at <= _AT, OF_TENANT)
    .where(func.coalesce(func.least(approvals.c.decided_at, approvals.c.expires_at) > _AT, True))
    .order_by(approvals.c.opened_at.desc())
)
_STARTED_LATELY = select(executions.c.tenant, executions.c.id).where(
    executions.c.started_at.between(_AT - RECENT, _AT)
)


async def status_at(
    db: Database,
    at: datetime,
    *,
    tenant: str | None = None,
    budget: str | None = None,
    key: str | None = None,
    limit: int = 10,
) -> Status:
    """As `status`, without what the log does not keep: holds, quarantine and webhooks."""
    if (at := in_utc(at, "at")) > datetime.now(UTC):
        raise InvalidInputError("at: is in the future")
    async with rollups.snapshot(db):
        await archived.require_state_at(db, at)
        config = await config_at(db, at)
        if budget not in (None, RUN_LIMIT, *config.budgets):
            raise NotFoundError(f"there was no budget {quoted(budget)} at that time")
        budgets = chosen_budgets(config, tenant, budget)
        projection = Projection(config.budgets.values(), until=at)
        await projection.add_entries(db, None if key else _earliest_needed(budgets, at))
        await projection.add_records(db)
        recent = set(map(tuple, await queries.rows(db, _STARTED_LATELY, at=at)))
        rows = await queries.records(db, dict, _PENDING, at=at, tenant=tenant)
    pending = msgspec.convert([row | _UNDECIDED for row in rows], list[StoredApproval])
    stops = [
        Stopped(scope, within, name, stop.reason)
        for (scope, within, name), stop in reversed(config.of("stop").items())
        if tenant in (None, within)
    ]
    sheet = Worksheet(config, at)
    sheet.counters = projection.counters
    by_budget: dict[str, list[CounterKey]] = {}
    for each in projection.counter_keys.values():
        if (not tenant or each.tenant in ("", tenant)) and _is_shown(each, at, key, recent):
            by_budget.setdefault(each.budget_name, []).append(each)
    statuses = statuses_on(sheet, budgets, by_budget, by_budget.pop("", []), tenant, limit)
    attention = Attention(pending_approvals=len(pending), stops=len(stops))
    return Status(at, statuses, attention, [], pending[:limit], stops[:limit], None)


def _earliest_needed(budgets: list[Budget], at: datetime) -> datetime | None:
    """None if some budget has no period, and so needs the whole log."""
    starts = [
        at - RECENT if each.scope in PER_EXECUTION else period_at(each.period, each.timezone, at)[1]
        for each in budgets
    ]
    return None if None in starts else min(filter(None, starts), default=at)


def _is_shown(
    counter: CounterKey, at: datetime, key: str | None, recent: set[tuple[str, ...]]
) -> bool:
    _, start, end = counter.period
    if not counter.key or (start and end and not start <= at < end):
        return False
    if key is not None:
        if counter.scope in PER_EXECUTION:
            return counter.key == key
        return counter.key == read_key(counter.scope, key)
    execution = counter.execution or counter.key
    return counter.scope not in PER_EXECUTION or (counter.tenant, execution) in recent
