"""The requests for more that paused counters open, and people's decisions on them."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
from sqlalchemy import case, false, func, select, true, tuple_

from costbook.core import values
from costbook.core.admission import approvals as rules
from costbook.core.admission.answers import Approval, Decision
from costbook.core.admission.approvals import ApprovalDecision, ApprovalStatus, Choice, Pause
from costbook.core.admission.counters import Amounts
from costbook.core.admission.requests import Approve
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.routing import stored_counter_key
from costbook.core.errors import CostbookError
from costbook.core.money import Amount
from costbook.store import queries
from costbook.store.admission import grants, records, worksheets
from costbook.store.config import Change, ConfigCache, changing
from costbook.store.database import Database
from costbook.store.queries import LIMIT, equals_if_given, fields_of, if_given, of_tenant, parameter
from costbook.store.tables import INSTANT, approvals, executions
from costbook.store.tables import approval_requests as requests

# Time zones are less than this apart, so no change of zone reopens an older period.
_REOPENABLE = timedelta(days=2)


class StoredApproval(msgspec.Struct):
    approval: Approval
    status: ApprovalStatus
    opened_at: datetime
    decided_at: datetime | None
    decided_by: str | None
    granted: Decimal | None
    counter: str
    too_little: bool = False  # the paused call does not fit in what was granted

    def __post_init__(self) -> None:
        if self.granted is not None:
            state = self.approval.state
            raised = msgspec.structs.replace(state, limit=state.limit + self.granted)
            self.too_little = not rules.fits(self.approval, raised)


_stored, _last = approvals.c.status, approvals.alias("last")
_STATUS, _AFTER = parameter("status"), parameter("after")
PENDING = (_stored == "pending") & func.coalesce(approvals.c.expires_at > func.now(), true())
OF_TENANT = of_tenant(approvals.c.body["tenant"].astext)
_status = case(((_stored != "pending") | PENDING, _stored), else_="expired")
_page_end = select(_last.c.opened_at, _last.c.id).where(_last.c.id == _AFTER).scalar_subquery()
_derived = {"approval": approvals.c.body, "status": _status, "too_little": false()}
_PAGE = (
    select(*fields_of(StoredApproval, approvals, **_derived))
    .where(equals_if_given(approvals.c.id, parameter("id")), equals_if_given(_status, _STATUS))
    .where(_STATUS.is_distinct_from("pending") | (_stored == "pending"))  # for the index
    .where(OF_TENANT, if_given(_AFTER, tuple_(approvals.c.opened_at, approvals.c.id) < _page_end))
    .order_by(approvals.c.opened_at.desc(), approvals.c.id.desc())
    .limit(LIMIT)
)
_within = func.coalesce(func.nullif(requests.c.execution, ""), requests.c.key)
_PAUSES = (
    select(requests, *approvals.c["status", "granted", "decided_by"])
    .add_columns(executions.c.root, executions.c.workflow)
    .join(approvals, approvals.c.id == requests.c.id)
    .outerjoin(
        executions, (executions.c.tenant == requests.c.tenant) & (executions.c.id == _within)
    )
)
_PAUSE = _PAUSES.where(requests.c.id == parameter("id"))
_UNDECIDED = _PAUSES.where(
    _stored == "pending",
    func.coalesce(approvals.c.expires_at > parameter("since", INSTANT), true()),
)


async def list_approvals(
    db: Database,
    *,
    id: str | None = None,
    status: str | None = None,
    tenant: str | None = None,
    after: str | None = None,
    limit: int | None = 100,
) -> list[StoredApproval]:
    """Newest first; `after` is the id of the last on the page before."""
    found = await queries.records(
        db, dict, _PAGE, id=id, status=status, tenant=tenant, after=after, limit=limit
    )
    return msgspec.convert(found, list[StoredApproval])


async def decide(
    db: Database,
    id: str,
    *,
    accept: bool,
    actor: str,
    amount: Amount | None = None,
    end_user_of: str | None = None,
    relayed: bool = False,
    cache: ConfigCache | None = None,
    now: datetime | None = None,
) -> StoredApproval:
    """Grant `amount`, in the unit of the paused limit, or leave the limit standing.

    By default it grants the limit over again, and at least what the paused call needs.
    With `end_user_of` a tenant, the budget's `self_approve_usd` bounds it. See `Choice`.
    """
    choice = Choice(values.name(id), accept, amount, end_user_of, relayed)
    async with changing(db, actor, cache, now=now) as change:
        found = await queries.rows(db, _PAUSE, id=choice.id)
        if pause := rules.undecided(
            _pause(change, found[0]) if found else None, choice, change.now
        ):
            await _decide(change, pause, choice)
    return (await list_approvals(db, id=id))[0]


async def _decide(change: Change, pause: Pause, choice: Choice) -> None:
    approval, key = pause.approval, pause.counter_key
    sheet = Worksheet(change.config, change.now)
    await worksheets.load(change, sheet, [pause.route])
    decision = rules.resolve(sheet, pause, choice)
    records.add_decisions(change, decision)
    if decision.granted is None:
        change.audit("reject", (approval.id,), approval)
        change.announce(f"approval {approval.id} was rejected", key.tenant)
        worksheets.save(change, sheet)
        return
    change.audit("approve", (approval.id,), approval)
    more, reason = Amounts.of(approval.state.measure, decision.granted), f"approval {approval.id}"
    by_end_user = choice.end_user_of is not None
    await grants.add(
        change, sheet, key, approval.state.budget, more, reason, by_end_user=by_end_user
    )


async def answer_approve(db: Database, cache: ConfigCache, request: Approve) -> Decision:
    """A worker's request, on behalf of its end user."""
    try:
        await decide(
            db,
            request.id,
            accept=request.accept,
            actor=f"end user {request.user or '(unnamed)'} of tenant {request.tenant}",
            amount=request.usd,
            end_user_of=request.tenant,
            relayed=True,
            cache=cache,
        )
    except CostbookError as error:
        return Decision("refused", error.code, str(error))
    return Decision("allowed")


async def withdraw_needless(change: Change) -> None:
    """Close the approvals whose paused call would now fit, or would no longer be paused."""
    await change.flush()
    found = await queries.rows(change.db, _UNDECIDED, since=change.now - _REOPENABLE)
    if pauses := [_pause(change, row) for row in found]:
        sheet = Worksheet(change.config, change.now)
        await worksheets.load(change, sheet, [pause.route for pause in pauses])
        records.add_decisions(change, *rules.withdraw_needless(sheet, pauses))
        worksheets.save(change, sheet)


def _pause(change: Change, row: Any) -> Pause:
    key = stored_counter_key(row.counter, row, change.config.budgets)
    route = change.config.router.route_to(key, row.root if key.within else None, row.workflow)
    decision = (
        None if row.status == "pending" else ApprovalDecision(row.id, row.status, row.granted)
    )
    return Pause(msgspec.convert(row.body, Approval), route, decision, row.decided_by)
