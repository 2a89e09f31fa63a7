"""The requests for more that paused counters open, and people's decisions on them."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec
from sqlalchemy import case, false, func, select, true, tuple_

from costbook.core import values
from costbook.core.admission.answers import Approval, BudgetState, Decision
from costbook.core.admission.approvals import resolve
from costbook.core.admission.requests import Approve
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.model import PER_EXECUTION
from costbook.core.budgets.routing import CounterKey, budget_counter_key
from costbook.core.errors import ConflictError, CostbookError, NotFoundError
from costbook.core.money import ZERO, Amount
from costbook.core.periods import FOREVER, minute_of
from costbook.core.text import quoted
from costbook.store import queries
from costbook.store.admission import grants, records, worksheets
from costbook.store.admission.records import ApprovalDecision
from costbook.store.config import Change, ConfigCache, changing
from costbook.store.database import Database
from costbook.store.queries import LIMIT, equals_if_given, fields_of, if_given, of_tenant, parameter
from costbook.store.tables import approvals

# Expired: its period ended. Withdrawn: a change to the budgets left nothing to decide.
ApprovalStatus = Literal["pending", "approved", "rejected", "expired", "withdrawn"]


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
            self.too_little = not _fits(self.approval, raised)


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
) -> StoredApproval:
    """Grant `amount`, in the unit of the paused limit, or leave the limit standing.

    By default it grants the limit over again, and at least what the paused call needs.
    With `end_user_of` a tenant, the budget's `self_approve_usd` bounds it. A decision that a
    program has `relayed` only has to let its work go on, so any earlier approval satisfies it.
    """
    async with changing(db, actor, cache) as change:
        found = await list_approvals(db, id=values.name(id), tenant=end_user_of)
        if not found:
            raise NotFoundError(f"there is no approval {quoted(id)}")
        if found[0].status == "pending":
            await _decide(change, found[0], accept, amount, end_user=end_user_of is not None)
        else:
            _check_is_repeat(found[0], accept, None if relayed else amount, named=not end_user_of)
    return (await list_approvals(db, id=id))[0]


def _check_is_repeat(
    stored: StoredApproval, accept: bool, amount: Amount | None, *, named: bool
) -> None:
    """Deciding the same again does no harm. Only an operator is told who decided."""
    state, granted = stored.approval.state, stored.granted
    same_amount = not (granted and amount) or grants.read_amount(state.measure, amount) == granted
    if stored.status != ("approved" if accept else "rejected") or not same_amount:
        how_much = f", for {state.amount(granted)}" if granted else ""
        who = f", by {stored.decided_by}" if named and stored.decided_by else ""
        raise ConflictError(f"already {stored.status}{how_much}{who}")


async def _decide(
    change: Change, stored: StoredApproval, accept: bool, given: Amount | None, *, end_user: bool
) -> None:
    approval, key = stored.approval, _counter_key(change, stored)
    sheet = Worksheet(change.config, change.now)
    await worksheets.load(change, sheet, [(key,)])
    # The limit may have changed since the approval was opened.
    state = _current(sheet, key, approval) or approval.state
    counter = sheet.change(key)
    notes = counter.noted()
    amount = None if given is None else grants.read_amount(state.measure, given)
    allowance = approval.self_approve_usd if end_user else None
    if end_user and key.scope not in PER_EXECUTION and key.budget and state.measure == "usd":
        allowance = max((key.budget.self_approve_usd or ZERO) - notes.self_approved_usd, ZERO)
    more = resolve(counter, approval, state, accept=accept, amount=amount, allowance=allowance)
    if more is None:
        records.add_decisions(change, ApprovalDecision(approval.id, "rejected", None, state.limit))
        notes.approval = None
        change.audit("reject", (approval.id,), approval)
        change.announce(f"approval {approval.id} was rejected", key.tenant)
        worksheets.save(change, sheet)
        return
    change.audit("approve", (approval.id,), approval)
    reason = f"approval {approval.id}"
    await grants.add(change, sheet, key, state.budget, more, reason, by_end_user=end_user)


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
    pending = await list_approvals(change.db, status="pending", limit=None)
    if not pending:
        return
    keys = [_counter_key(change, stored) for stored in pending]
    sheet = Worksheet(change.config, change.now)
    await worksheets.load(change, sheet, [tuple(keys)])
    needless = []
    for stored, key in zip(pending, keys, strict=True):
        notes = sheet.counters[key.id].notes
        if notes and notes.approval == stored.approval.id:
            if key.scope in PER_EXECUTION:  # it keeps the limits that it started with
                continue
            state = _current(sheet, key, stored.approval)
            if state and state.action == "pause" and not _fits(stored.approval, state):
                continue
            sheet.change(key).noted().approval = None
        needless.append(stored.approval.id)
    records.add_decisions(change, *(ApprovalDecision(id, "withdrawn") for id in needless))
    worksheets.save(change, sheet)


def _fits(approval: Approval, state: BudgetState) -> bool:
    return state.remaining > 0 and state.remaining >= approval.needed


def _counter_key(change: Change, stored: StoredApproval) -> CounterKey:
    state = stored.approval.state
    budget = change.config.budgets.get(state.budget)
    if budget and budget.scope == state.scope and state.scope not in PER_EXECUTION:
        key = budget_counter_key(budget, state.tenant, state.key, minute_of(change.now))
        if key.id == stored.counter:
            return key
    # Without a budget, it has no rules but those that were pinned on it.
    return CounterKey(stored.counter, None, state.scope, state.tenant, state.key, FOREVER, own=True)


def _current(sheet: Worksheet, key: CounterKey, approval: Approval) -> BudgetState | None:
    asked = approval.state.budget, approval.state.measure
    return next((each for each in sheet.states(key) if (each.budget, each.measure) == asked), None)
