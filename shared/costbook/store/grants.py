"""Adding to one counter's limit: grants, and the approvals that paused counters ask for."""

from datetime import datetime
from decimal import Decimal

import msgspec

from costbook.core.answers import Approval, Decision
from costbook.core.counters import Amounts
from costbook.core.errors import CostbookError, InvalidInputError, NotFoundError
from costbook.core.money import ZERO, dollars
from costbook.core.requests import Approve
from costbook.core.routing import Place, stored_place
from costbook.core.worksheet import Worksheet
from costbook.store import sheets
from costbook.store.config import Change, ConfigCache, changing
from costbook.store.database import Database


class StoredApproval(msgspec.Struct):
    approval: Approval
    status: str  # pending, approved, rejected, or expired with its period
    opened_at: datetime
    decided_at: datetime | None
    decided_by: str | None
    granted: Decimal | None
    counter: str


_SELECT = """
    select * from (
        select body, case when status = 'pending' and expires_at <= now() then 'expired'
            else status end as status, opened_at, decided_at, decided_by, granted, counter, id
        from costbook.approvals
    ) as approval
"""


async def approvals(
    db: Database,
    *,
    id: str | None = None,
    status: str | None = None,
    tenant: str | None = None,
    limit: int | None = None,
) -> list[StoredApproval]:
    """Newest first."""
    cursor = await db.execute(
        _SELECT + "where (%(id)s::text is null or id = %(id)s)"
        " and status = coalesce(%(status)s, status)"
        " and (%(tenant)s::text is null or body ->> 'tenant' = %(tenant)s)"
        " order by opened_at desc limit %(limit)s",
        {"id": id, "status": status, "tenant": tenant, "limit": limit},
    )
    return [
        StoredApproval(msgspec.convert(body, Approval), *rest)
        for body, *rest, _ in await cursor.fetchall()
    ]


async def grant(change: Change, place: Place, amounts: Amounts, reason: str = "") -> None:
    """Add to a counter's limits for its period. That also answers its open approval."""
    sheet = await _sheet(change, place)
    if place.own and place.id in sheet.absent:
        raise NotFoundError(f"tenant {place.tenant} has no execution {place.key}")
    await _grant(change, sheet, place, amounts, reason)


async def decide_approval(
    change: Change,
    id: str,
    *,
    accept: bool,
    amount: Decimal | None = None,
    end_user_of: str | None = None,
) -> StoredApproval:
    """Grant `amount`, in the unit of the paused limit, or leave the limit standing.

    By default it grants the limit over again, and at least what the paused call needs.
    With `end_user_of` a tenant, the budget's `self_approve_usd` bounds it.
    """
    await change.flush()
    found = await approvals(change.db, id=id, tenant=end_user_of)
    if not found:
        raise NotFoundError(f"there is no approval {id}")
    approval, state = found[0].approval, found[0].approval.state
    if found[0].status == ("approved" if accept else "rejected"):
        return found[0]  # asked twice
    if found[0].status != "pending":
        raise InvalidInputError(f"approval {id} is already {found[0].status}")
    budget = change.config.budgets.get(state.budget)
    place = stored_place(found[0].counter, budget, state.tenant, state.key, "")
    sheet = await _sheet(change, place)
    if place.id in sheet.absent:
        raise NotFoundError(f"the budget {state.budget} that asked for this approval is gone")
    counter = sheet.change(place)
    notes = counter.noted()
    standing = state.limit - getattr(counter, f"granted_{state.measure}")
    default = max(standing, state.spent + state.unsettled + approval.needed - state.limit)
    if end_user_of is not None:
        allowance = approval.self_approve_usd
        if not allowance or (amount or ZERO) > allowance:
            raise InvalidInputError(
                f"{state.budget} lets an end user approve {dollars(allowance)} more; "
                f"an operator can decide: costbook approvals approve {id}"
            )
        default = min(default, allowance) or allowance
    amount = default if amount is None else amount
    if not accept:
        notes.rejected = {**(notes.rejected or {}), state.measure: state.limit}
        await _close(change, sheet, place, "rejected", None)
        change.audit("reject", (id,), approval)
        change.announce(f"approval {id} was rejected", place.tenant)
        sheets.save(change, sheet)
    elif amount <= 0 or (state.measure != "usd" and amount % 1):
        raise InvalidInputError(f"amount: give more than 0 {state.measure}, not {amount}")
    else:
        if end_user_of is not None:
            notes.self_approved_usd += amount
        more = {state.measure: amount if state.measure == "usd" else int(amount)}
        change.audit("approve", (id,), approval)
        await _grant(change, sheet, place, Amounts(**more), f"approval {id}")  # type: ignore[arg-type]
    await change.flush()
    return (await approvals(change.db, id=id))[0]


async def answer_approve(db: Database, cache: ConfigCache, request: Approve) -> Decision:
    """A worker's request, on behalf of its end user."""
    actor = f"end user {request.user or '(unnamed)'} of tenant {request.tenant}"
    try:
        async with changing(db, actor, cache) as change:
            await decide_approval(
                change,
                request.id,
                accept=request.accept,
                amount=request.usd,
                end_user_of=request.tenant,
            )
    except CostbookError as error:
        return Decision("refused", error.code, str(error))
    return Decision("allowed")


async def _sheet(change: Change, place: Place) -> Worksheet:
    sheet = Worksheet(change.config, change.now)
    await sheets.load(change, sheet, [(place,)])
    return sheet


async def _grant(
    change: Change, sheet: Worksheet, place: Place, amounts: Amounts, reason: str
) -> None:
    counter = sheet.change(place)
    counter.granted_usd += amounts.usd
    counter.granted_tokens += amounts.tokens
    counter.granted_calls += amounts.calls
    await _close(change, sheet, place, "approved", amounts.usd or amounts.tokens or amounts.calls)
    name = place.budget.name if place.budget else place.scope
    detail = {**amounts._asdict(), "period": place.period.name, "reason": reason}
    change.audit("grant", (name, place.tenant, place.key), detail)
    change.announce(f"{place.scope} {place.key} was granted more", place.tenant)
    sheets.save(change, sheet)


async def _close(
    change: Change, sheet: Worksheet, place: Place, status: str, granted: Decimal | int | None
) -> None:
    notes = sheet.counters[place.id].notes
    if notes and notes.approval:
        await change.db.execute(
            "update costbook.approvals set status = %s, decided_at = %s, decided_by = %s,"
            " granted = %s where id = %s",
            (status, change.now, change.actor, granted, notes.approval),
        )
        notes.approval = None
