"""What needs a person: approvals, stops and unsettled holds.

A tenant's admin can stop its own tenant's work, but approves no more than `self_approve_usd`.
"""

from fastapi import APIRouter
from pydantic import Field

from costbook.api.access import ADMINS, OPERATORS, VIEWERS, WORKERS
from costbook.api.bodies import Amount, StrictBody
from costbook.api.dependencies import Auth, Cache, Reading, Tenant
from costbook.api.paging import Page, Paging
from costbook.api.repeats import Once
from costbook.api.routing import CheckedRoute
from costbook.api.structs import Encoded
from costbook.core.admission.approvals import ApprovalStatus
from costbook.core.admission.counters import Hold
from costbook.core.attributes import MAX_NAME_LENGTH, Name
from costbook.core.errors import NotFoundError
from costbook.core.text import quoted
from costbook.store.admission import approvals, holds, stops
from costbook.store.admission.approvals import StoredApproval
from costbook.store.admission.stops import Stopped, StopScope
from costbook.store.database import Database

router = APIRouter(tags=["Controls"], route_class=CheckedRoute)


class Choice(StrictBody):
    amount: Amount = Field(None, description="In the limit's unit; by default, the limit again.")
    user: str | None = Field(
        None, max_length=MAX_NAME_LENGTH, description="The end user who decided, if one did."
    )


class StopReason(StrictBody):
    reason: str = Field("", description="Workers are told it.")


@router.get("/v1/approvals", dependencies=[VIEWERS])
async def list_approvals(
    auth: Auth, tenant: Tenant, pager: Paging, db: Reading, status: ApprovalStatus | None = None
) -> Encoded[Page[StoredApproval]]:
    """Newest first."""
    after = pager.position(Name)
    listed = await approvals.list_approvals(
        db, status=status, tenant=tenant, after=after, limit=pager.to_fetch
    )
    found = pager.page(listed, lambda each: each.approval.id)
    found.items = [each for each in found.items if auth.visibility.sees(each.approval.state)]
    return found


@router.post("/v1/approvals/{id}/approve", dependencies=[WORKERS])
async def approve(auth: Auth, id: str, body: Choice, once: Once) -> Encoded[StoredApproval]:
    """Grant more. Anyone but an unbound admin is held to the budget's `self_approve_usd`."""
    return await once(_decide, auth, id, body, accept=True)


@router.post("/v1/approvals/{id}/reject", dependencies=[WORKERS])
async def reject(auth: Auth, id: str, body: Choice, once: Once) -> Encoded[StoredApproval]:
    """Leave the limit standing: the paused calls are refused."""
    return await once(_decide, auth, id, body, accept=False)


async def _decide(
    db: Database, auth: Auth, id: str, choice: Choice, *, accept: bool
) -> StoredApproval:
    token = auth.token
    found = await approvals.list_approvals(db, id=id, tenant=token.tenant)
    if not (found and auth.visibility.sees(found[0].approval.state)):
        raise NotFoundError(f"there is no approval {quoted(id)}")
    operator = token.role == "admin" and token.tenant is None
    return await approvals.decide(
        db,
        id,
        accept=accept,
        actor=token.actor + (f" for end user {choice.user}" if choice.user else ""),
        amount=choice.amount,
        end_user_of=None if operator else found[0].approval.tenant,
        relayed=token.role == "worker" or choice.user is not None,
        cache=auth.backend.cache,
    )


@router.get("/v1/stops", dependencies=[VIEWERS])
async def list_stops(
    tenant: Tenant, pager: Paging, cache: Cache, db: Reading
) -> Encoded[Page[Stopped]]:
    """In order of scope, tenant and key."""
    after = pager.position(tuple[str, str, str], ())
    standing = (await cache.refresh(db)).of("stop")
    names = sorted(name for name in standing if tenant in (None, name[1]) and name > after)
    found = [Stopped(s, t, k, standing[s, t, k].reason) for s, t, k in names[: pager.to_fetch]]
    return pager.page(found, lambda each: (each.scope, each.tenant, each.key))


@router.put("/v1/stops/{scope}/{key}", dependencies=[ADMINS])
async def stop(
    auth: Auth,
    scope: StopScope,
    key: str,
    body: StopReason,
    tenant: Tenant,
    cache: Cache,
    once: Once,
) -> Encoded[Stopped]:
    """Abort the calls of an execution, thread or tenant, and refuse further ones."""
    if scope == "tenant":
        tenant = auth.tenant(key)
    return await once(
        stops.stop,
        scope,
        key,
        actor=auth.token.actor,
        tenant=tenant,
        reason=body.reason,
        cache=cache,
    )


@router.delete("/v1/stops/{scope}/{key}", dependencies=[OPERATORS])
async def lift_stop(
    auth: Auth, scope: StopScope, key: str, tenant: Tenant, cache: Cache, once: Once
) -> Encoded[Stopped]:
    return await once(stops.undo, scope, key, actor=auth.token.actor, tenant=tenant, cache=cache)


@router.get("/v1/unsettled", dependencies=[VIEWERS])
async def list_unsettled(tenant: Tenant, pager: Paging, db: Reading) -> Encoded[Page[Hold]]:
    """Holds whose workers went silent. They count as spent until they are settled or cleared."""
    after = pager.position(tuple[str, str], ("", ""))
    found = await holds.unsettled(db, tenant=tenant, after=after, limit=pager.to_fetch)
    return pager.page(found, lambda hold: (hold.tenant, hold.id))


@router.delete("/v1/unsettled/{id}", dependencies=[OPERATORS])
async def clear_unsettled(
    auth: Auth, id: str, tenant: Tenant, cache: Cache, once: Once
) -> Encoded[Hold]:
    """Declare that the call cost nothing."""

    async def clear(db: Database) -> Hold:
        (hold,) = await holds.clear(db, [id], actor=auth.token.actor, tenant=tenant, cache=cache)
        return hold

    return await once(clear)
