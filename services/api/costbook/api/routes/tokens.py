"""Tokens, and the metrics that only an operator's token reads."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from costbook.api.access import ADMINS, ANYONE, UNBOUND_VIEWERS, WORKERS
from costbook.api.backend import Bearer
from costbook.api.endpoints import Routes, Tenant
from costbook.api.paging import Cursor, Limit, Page, page, position_of
from costbook.core.attributes import Name
from costbook.store import tokens
from costbook.store.tokens import MAX_DAYS, Issued, NamedRole, Token

routes = Routes("Access")


class NewToken(msgspec.Struct, forbid_unknown_fields=True):
    name: Name
    role: NamedRole
    tenant: Name | None = None
    expires_in_days: Annotated[int, Meta(ge=1, le=MAX_DAYS)] | None = None


class NewThreadToken(msgspec.Struct, forbid_unknown_fields=True):
    thread: Name
    tenant: Name = "default"
    expires_in_seconds: Annotated[int, Meta(ge=1, le=86_400)] = 3600


@routes("GET /v1/me", ANYONE)
async def read_own_token(bearer: Bearer) -> Token:
    return bearer.token


@routes("GET /v1/tokens", ADMINS)
async def list_tokens(
    bearer: Bearer, tenant: Tenant = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Token]:
    tenant, after = bearer.tenant(tenant), position_of(cursor, tuple[str, str], ("", ""))
    async with bearer.backend.reading() as db:
        found = await tokens.list_tokens(db, tenant=tenant, after=after, limit=limit + 1)
    return page(found, limit, lambda each: (each.name, each.tenant or ""))


@routes("POST /v1/tokens", ADMINS)
async def create_token(bearer: Bearer, body: NewToken) -> Issued:
    """The secret is not shown again. The token expires no later than the one that made it."""
    tenant, days = bearer.tenant(body.tenant), body.expires_in_days
    ends = (bearer.token.expires_at, datetime.now(UTC) + timedelta(days) if days else None)
    async with bearer.backend.changing() as db:
        return await tokens.create(
            db,
            body.name,
            body.role,
            actor=bearer.token.actor,
            tenant=tenant,
            expires_at=min(filter(None, ends), default=None),
        )


@routes("DELETE /v1/tokens/{name}", ADMINS)
async def revoke_token(bearer: Bearer, name: str, tenant: Tenant = None) -> Token:
    """Takes effect within a second, and ends the thread tokens that it made."""
    tenant = bearer.tenant(tenant)
    async with bearer.backend.changing() as db:
        return await tokens.revoke(db, name, actor=bearer.token.actor, tenant=tenant)


@routes("POST /v1/thread-tokens", WORKERS)
async def create_thread_token(bearer: Bearer, body: NewThreadToken) -> Issued:
    """For a browser: it reads one thread, which need not have begun, and nothing else."""
    tenant = bearer.charged(body.tenant)
    async with bearer.backend.reading() as db:
        return await tokens.create_for_thread(
            db, bearer.token, bearer.digest, tenant, body.thread, body.expires_in_seconds
        )


@routes("GET /metrics", UNBOUND_VIEWERS, gives=("text/plain",))
async def read_metrics(bearer: Bearer) -> Response:
    """For Prometheus. It needs a token, as this port is the one that tenants reach."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
