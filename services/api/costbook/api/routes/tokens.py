"""Tokens, and the metrics that only an operator's token reads."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field

from costbook.api.access import ADMINS, ANYONE, UNBOUND_VIEWERS, WORKERS
from costbook.api.bodies import Name, StrictBody, documented_as
from costbook.api.dependencies import Auth, Reading, Tenant
from costbook.api.paging import Page, Paging
from costbook.api.problems import forbidden
from costbook.api.repeats import Once
from costbook.api.routing import CheckedRoute
from costbook.api.structs import Encoded
from costbook.core.token_form import TokenForm
from costbook.store import tokens
from costbook.store.idempotency import AlreadyMadeError
from costbook.store.tokens import Issued, Token

router = APIRouter(tags=["Access"], route_class=CheckedRoute)


class NewThreadToken(StrictBody):
    thread: Name
    tenant: Name = "default"
    expires_in_seconds: Annotated[int, Field(ge=1, le=86_400)] = 3600


@router.get("/v1/me", dependencies=[ANYONE])
async def read_own_token(auth: Auth) -> Encoded[Token]:
    return auth.token


@router.get("/v1/tokens", dependencies=[ADMINS])
async def list_tokens(tenant: Tenant, pager: Paging, db: Reading) -> Encoded[Page[Token]]:
    after = pager.position(tuple[str, str], ("", ""))
    found = await tokens.list_tokens(db, tenant=tenant, after=after, limit=pager.to_fetch)
    return pager.page(found, lambda each: (each.name, each.tenant or ""))


@router.post("/v1/tokens", dependencies=[ADMINS])
async def create_token(
    auth: Auth, body: Annotated[dict[str, Any], documented_as(TokenForm)], once: Once
) -> Encoded[Issued]:
    """The secret is not shown again. The token expires no later than the one that made it.

    A gateway key spends from the operator's provider accounts, so a tenant cannot make one.
    """
    form, own = TokenForm.parse(body), auth.token
    form.tenant = auth.tenant(form.tenant)
    if form.role == "gateway" and own.tenant is not None:
        raise forbidden("a gateway key is made by an admin who is not bound to a tenant")
    create = partial(tokens.create, once.db, form, actor=own.actor, not_after=own.expires_at)
    try:
        return await once.run(create, "without answer")
    except AlreadyMadeError:
        raise AlreadyMadeError(
            "this token was already made, and its secret is not kept; "
            "if you did not get it, revoke the token and make it again with a new key"
        ) from None


@router.delete("/v1/tokens/{name}", dependencies=[ADMINS])
async def revoke_token(auth: Auth, name: str, tenant: Tenant, once: Once) -> Encoded[Token]:
    """Takes effect within a second, and ends the thread tokens that it made."""
    return await once(tokens.revoke, name, actor=auth.token.actor, tenant=tenant)


@router.post("/v1/thread-tokens", dependencies=[WORKERS])
async def create_thread_token(auth: Auth, body: NewThreadToken, db: Reading) -> Encoded[Issued]:
    """For a browser: it reads one thread, which need not have begun, and nothing else."""
    tenant = auth.tenant_to_charge(body.tenant)
    return await tokens.create_for_thread(
        db, auth.token, auth.digest, tenant, body.thread, body.expires_in_seconds
    )


@router.get("/metrics", dependencies=[UNBOUND_VIEWERS], response_class=PlainTextResponse)
async def read_metrics() -> Response:
    """For Prometheus. It needs a token, as this port is the one that tenants reach."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
