"""What needs a person: approvals, stops and unsettled holds.

A tenant's admin can hold its own tenant back, but loosens nothing beyond `self_approve_usd`.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from costbook.api.access import ADMINS, OPERATORS, VIEWERS, WORKERS
from costbook.api.backend import Caller
from costbook.api.endpoints import Routes, Tenant
from costbook.api.forms import Amount
from costbook.api.paging import Cursor, Limit, Page, page, position_of
from costbook.core.attributes import Name, Text
from costbook.core.counters import Hold
from costbook.core.errors import NotFoundError
from costbook.core.text import quoted
from costbook.store import approvals, holds, stops
from costbook.store.approvals import StoredApproval
from costbook.store.stops import Stopped, StopScope

routes = Routes("Controls")


class Verdict(msgspec.Struct, forbid_unknown_fields=True):
    amount: Annotated[
        Amount, Meta(description="In the limit's unit. By default, the limit over again.")
    ] = None
    user: Annotated[Text | None, Meta(description="The end user who decided, if one did.")] = None


class StopReason(msgspec.Struct, forbid_unknown_fields=True):
    reason: Annotated[str, Meta(description="Workers are told it.")] = ""


@routes("GET /v1/approvals", VIEWERS)
async def list_approvals(
    caller: Caller,
    status: Literal["pending", "approved", "rejected", "expired", "withdrawn"] | None = None,
    tenant: Tenant = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[StoredApproval]:
    """Newest first."""
    tenant, after = caller.tenant(tenant), position_of(cursor, Name)
    async with caller.backend.reading() as db:
        listed = await approvals.list_approvals(
            db, status=status, tenant=tenant, after=after, limit=limit + 1
        )
    found = page(listed, limit, lambda each: each.approval.id)
    found.items = [each for each in found.items if caller.sight.sees(each.approval.state)]
    return found


@routes("POST /v1/approvals/{id}/approve", WORKERS)
async def approve(caller: Caller, id: str, body: Verdict) -> StoredApproval:
    """Grant more. Anyone but an unbound admin is held to the budget's `self_approve_usd`."""
    return await _decide(caller, id, body, accept=True)


@routes("POST /v1/approvals/{id}/reject", WORKERS)
async def reject(caller: Caller, id: str, body: Verdict) -> StoredApproval:
    """Leave the limit standing: the paused calls are refused."""
    return await _decide(caller, id, body, accept=False)


async def _decide(caller: Caller, id: str, verdict: Verdict, *, accept: bool) -> StoredApproval:
    token = caller.token
    async with caller.changing() as db:
        found = await approvals.list_approvals(db, id=id, tenant=token.tenant)
        if not (found and caller.sight.sees(found[0].approval.state)):
            raise NotFoundError(f"there is no approval {quoted(id)}")
        operator = token.role == "admin" and token.tenant is None
        return await approvals.decide(
            db,
            id,
            accept=accept,
            actor=token.actor + (f" for end user {verdict.user}" if verdict.user else ""),
            amount=verdict.amount,
            end_user_of=None if operator else found[0].approval.tenant,
            cache=caller.backend.cache,
        )


@routes("GET /v1/stops", VIEWERS)
async def list_stops(
    caller: Caller, tenant: Tenant = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Stopped]:
    """In order of scope, tenant and key."""
    tenant, after = caller.tenant(tenant), position_of(cursor, tuple[str, str, str], ())
    async with caller.backend.reading() as db:
        standing = (await caller.backend.cache.refresh(db)).of("stop")
    names = sorted(name for name in standing if tenant in (None, name[1]) and name > after)
    found = [Stopped(s, t, k, standing[s, t, k].reason) for s, t, k in names[: limit + 1]]
    return page(found, limit, lambda each: (each.scope, each.tenant, each.key))


@routes("PUT /v1/stops/{scope}/{key}", ADMINS)
async def stop(
    caller: Caller, scope: StopScope, key: str, body: StopReason, tenant: Tenant = None
) -> Stopped:
    """Abort the calls of an execution, thread or tenant, and refuse further ones."""
    tenant = caller.tenant(tenant)
    if scope == "tenant":
        tenant = caller.tenant(key)
    async with caller.changing() as db:
        return await stops.stop(
            db,
            scope,
            key,
            actor=caller.token.actor,
            tenant=tenant,
            reason=body.reason,
            cache=caller.backend.cache,
        )


@routes("DELETE /v1/stops/{scope}/{key}", OPERATORS)
async def lift_stop(caller: Caller, scope: StopScope, key: str, tenant: Tenant = None) -> Stopped:
    async with caller.changing() as db:
        return await stops.undo(
            db, scope, key, actor=caller.token.actor, tenant=tenant, cache=caller.backend.cache
        )


@routes("GET /v1/unsettled", VIEWERS)
async def list_unsettled(
    caller: Caller, tenant: Tenant = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Hold]:
    """Holds whose workers went silent. They count as spent until they are settled or cleared."""
    tenant, after = caller.tenant(tenant), position_of(cursor, tuple[str, str], ("", ""))
    async with caller.backend.reading() as db:
        found = await holds.unsettled(db, tenant=tenant, after=after, limit=limit + 1)
    return page(found, limit, lambda hold: (hold.tenant, hold.id))


@routes("DELETE /v1/unsettled/{id}", OPERATORS)
async def clear_unsettled(caller: Caller, id: str, tenant: Tenant = None) -> Hold:
    """Your word that the call cost nothing."""
    async with caller.changing() as db:
        (hold,) = await holds.clear(
            db, [id], actor=caller.token.actor, tenant=tenant, cache=caller.backend.cache
        )
    return hold
