"""Grants: more for one key, in one period."""

from datetime import date
from typing import Annotated

import msgspec
from fastapi import APIRouter, Path, Query, Response
from pydantic import BeforeValidator

from costbook.api.access import OPERATORS, UNBOUND_VIEWERS
from costbook.api.bodies import Amount, Name, StrictBody
from costbook.api.dependencies import Auth, Cache, Reading, Tenant
from costbook.api.paging import Number, Page, Paging
from costbook.api.repeats import Once
from costbook.api.routing import CheckedRoute
from costbook.api.structs import Encoded
from costbook.core.admission.answers import BudgetState
from costbook.store.admission import granted
from costbook.store.admission.granted import Grant, GrantStatus

router = APIRouter(tags=["Budgets"], route_class=CheckedRoute)

# msgspec takes only 2026-12-31, where pydantic would also take a timestamp.
Day = Annotated[date, BeforeValidator(lambda text: msgspec.convert(text, date))]
Filter = Annotated[Name | None, Query()]

_ID_HEADER = "Costbook-Grant-Id"
_WITH_ID = {"headers": {_ID_HEADER: {"schema": {"type": "integer"}}}}


class NewGrant(StrictBody):
    key: Name
    usd: Amount = None
    tokens: Amount = None
    calls: Amount = None
    tenant: Name | None = None
    execution: Name | None = None
    on: Day | None = None
    reason: str = ""


class Reversal(StrictBody):
    reason: str = ""


@router.post("/v1/budgets/{name}/grants", dependencies=[OPERATORS], responses={200: _WITH_ID})
async def grant(
    auth: Auth, name: str, body: NewGrant, once: Once, response: Response
) -> Encoded[list[BudgetState]]:
    """Add to one key's limits, for the current period or the one with the day `on`."""
    made = await granted.grant_once(
        once.db,
        once.key,
        name,
        body.key,
        {"usd": body.usd, "tokens": body.tokens, "calls": body.calls},
        actor=auth.token.actor,
        tenant=body.tenant,
        execution=body.execution,
        on=body.on,
        reason=body.reason,
        cache=auth.backend.cache,
    )
    response.headers[_ID_HEADER] = str(made.id)
    return made.states


@router.get("/v1/grants", dependencies=[UNBOUND_VIEWERS])
async def list_grants(
    tenant: Tenant,
    pager: Paging,
    db: Reading,
    status: GrantStatus | None = None,
    budget: Filter = None,
    key: Filter = None,
    idempotency_key: Filter = None,
) -> Encoded[Page[Grant]]:
    """Newest first, with those that approvals made."""
    found = await granted.list_grants(
        db,
        status=status,
        budget=budget,
        tenant=tenant,
        key=key,
        idempotency_key=idempotency_key,
        after=pager.position(Number),
        limit=pager.to_fetch,
    )
    return pager.page(found, lambda each: each.id)


@router.post("/v1/grants/{id}/reverse", dependencies=[OPERATORS])
async def reverse_grant(
    auth: Auth, id: Annotated[int, Path(ge=1, lt=2**62)], body: Reversal, cache: Cache, once: Once
) -> Encoded[Grant]:
    """Take it back. What was spent under it stays spent."""
    return await once(granted.reverse, id, actor=auth.token.actor, reason=body.reason, cache=cache)
