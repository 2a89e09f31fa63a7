"""Events that could not be booked."""

from typing import Annotated, Any

from fastapi import APIRouter, Path
from pydantic import Field

from costbook.api.access import OPERATORS, VIEWERS
from costbook.api.bodies import StrictBody
from costbook.api.dependencies import Auth, Cache, Reading, Tenant
from costbook.api.paging import Number, Page, Paging
from costbook.api.repeats import Once
from costbook.api.routing import CheckedRoute
from costbook.api.structs import Encoded
from costbook.core.ledger.receipts import Receipts
from costbook.store.database import Database
from costbook.store.ledger import quarantine
from costbook.store.ledger.quarantine import Quarantined, Status

router = APIRouter(tags=["Quarantine"], route_class=CheckedRoute)

Id = Annotated[int, Path(ge=0, le=2**53)]


class Retry(StrictBody):
    changes: dict[str, Any] = Field({}, description="Fields to set; null removes one.")


class Dismissal(StrictBody):
    reason: str = ""


@router.get("/v1/quarantine", dependencies=[VIEWERS])
async def list_quarantined(
    tenant: Tenant, pager: Paging, db: Reading, status: Status = "open"
) -> Encoded[Page[Quarantined]]:
    """Newest first."""
    after = pager.position(Number)
    found = await quarantine.list_quarantined(
        db, tenant=tenant, status=status, after=after, limit=pager.to_fetch
    )
    return pager.page(found, lambda each: each.id)


@router.post("/v1/quarantine/{id}/retry", dependencies=[OPERATORS])
async def retry_quarantined(
    auth: Auth, id: Id, body: Retry, cache: Cache, once: Once
) -> Encoded[Receipts]:
    """Book it. If it still cannot be booked, it stays in quarantine."""

    async def retry(db: Database) -> Receipts:
        actor, changes = auth.token.actor, body.changes
        return Receipts(await quarantine.retry(db, id, actor=actor, changes=changes, cache=cache))

    return await once(retry)


@router.post("/v1/quarantine/{id}/dismiss", dependencies=[OPERATORS])
async def dismiss_quarantined(auth: Auth, id: Id, body: Dismissal, once: Once) -> Dismissal:
    """It stays on record, and is never booked."""
    await once(quarantine.dismiss, id, actor=auth.token.actor, reason=body.reason)
    return body
