"""Tokens, and the metrics that only an operator's token reads."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from msgspec import Meta
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from costbook.api.access import ADMINS, ANYONE, UNBOUND_VIEWERS, WORKERS
from costbook.api.backend import Caller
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
async def read_own_token(caller: Caller) -> Token:
    return caller.token


@routes("GET /v1/tokens", ADMINS)
async def list_tokens(
    caller: Caller, tenant: Tenant = None, cursor: Cursor = None, limit: Limit = 100
) -> Page[Token]:
    tenant, after = caller.tenant(tenant), position_of(cursor, tuple[str, str], ("", ""))
    async with caller.backend.reading() as db:
        found = await tokens.list_tokens(db, tenant=tenant, after=after, limit=limit + 1)
    return page(found, limit, lambda each: (each.name, each.tenant or ""))


@routes("POST /v1/tokens", ADMINS)
async def create_token(caller: Caller, body: NewToken) -> Issued:
    """The secret is not shown again. The token expires no later than the one that made it."""
    tenant, days = caller.tenant(body.tenant), body.expires_in_days
    ends = (caller.token.expires_at, datetime.now(UTC) + timedelta(days) if days else None)
    async with caller.backend.changing() as db:
        return await tokens.create(
            db,
            body.name,
            body.role,
            actor=caller.token.actor,
            tenant=tenant,
            expires_at=min(filter(None, ends), default=None),
        )


@routes("DELETE /v1/tokens/{name}", ADMINS)
async def revoke_token(caller: Caller, name: str, tenant: Tenant = None) -> Token:
    """Takes effect within a second, and ends the thread tokens that it made."""
    tenant = caller.tenant(tenant)
    async with caller.backend.changing() as db:
        return await tokens.revoke(db, name, actor=caller.token.actor, tenant=tenant)


@routes("POST /v1/thread-tokens", WORKERS)
async def create_thread_token(caller: Caller, body: NewThreadToken) -> Issued:
    """For a browser: it reads one thread, which need not have begun, and nothing else."""
    tenant = caller.charged(body.tenant)
    async with caller.backend.reading() as db:
        return await tokens.create_for_thread(
            db, caller.token, caller.digest, tenant, body.thread, body.expires_in_seconds
        )


@routes("GET /metrics", UNBOUND_VIEWERS, gives=("text/plain",))
async def read_metrics(caller: Caller) -> Response:
    """For Prometheus. It needs a token, as this port is the one that tenants reach."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
