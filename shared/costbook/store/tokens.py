"""Tokens for the API and the gateway. A secret is given out once, and only its digest is kept."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Literal

import msgspec
from psycopg.errors import UniqueViolation
from psycopg.types.json import Jsonb
from sqlalchemy import FromClause, any_, bindparam, func, select, true, tuple_

from costbook.core import values
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.text import quoted
from costbook.core.token_form import NamedRole, TokenForm
from costbook.store import queries, tenants
from costbook.store.config import add_audit_record
from costbook.store.database import Database, Transaction
from costbook.store.queries import LIMIT, Expression, fields_of, of_tenant, parameter
from costbook.store.tables import tokens
from costbook.wire.gateway_keys import TOKEN_PREFIX

Role = Literal[NamedRole, "thread"]


class Token(msgspec.Struct, omit_defaults=True):
    name: str
    role: Role
    created_at: datetime
    created_by: str
    tenant: str | None = None
    thread: str | None = None
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    app: str | None = None
    user: str | None = None
    agent: str | None = None
    tags: dict[str, str] | None = None
    models: list[str] | None = None

    @property
    def actor(self) -> str:
        """For the audit log. Names are unique within a tenant, so the tenant is part of it."""
        return self.name if self.tenant is None else f"{self.name} of tenant {self.tenant}"


class Issued(msgspec.Struct):
    secret: str
    token: Token


def _is_live(token: FromClause) -> Expression:
    return token.c.revoked_at.is_(None) & func.coalesce(token.c.expires_at > func.now(), true())


_issuer, _tenant = tokens.alias("issuer"), func.coalesce(tokens.c.tenant, "")
_FIELDS = fields_of(Token, tokens)
_LIVE = (
    select(tokens.c.digest, *_FIELDS)
    .outerjoin_from(tokens, _issuer, _issuer.c.digest == tokens.c.issuer)
    .where(tokens.c.digest == any_(bindparam("digests")), _is_live(tokens), _is_live(_issuer))
)
_INSERT = tokens.insert()
_NAMED = (tokens.c.role != "thread") & tokens.c.revoked_at.is_(None)
_PAGE = (
    select(*_FIELDS)
    .where(_NAMED, of_tenant(tokens.c.tenant))
    .where(tuple_(tokens.c.name, _tenant) > tuple_(parameter("name"), parameter("within")))
    .order_by(tokens.c.name, _tenant)
    .limit(LIMIT)
)


def digest_of(secret: str) -> bytes:
    return sha256(secret.encode()).digest()


async def find_live(db: Database, digests: Sequence[bytes]) -> dict[bytes, Token]:
    found = await queries.records(db, dict, _LIVE, digests=list(set(digests)))
    return {row.pop("digest"): Token(**row) for row in found}


async def create(
    db: Database, form: TokenForm, *, actor: str, not_after: datetime | None = None
) -> Issued:
    now, fields = datetime.now(UTC), form.model_dump()
    days = fields.pop("expires_in_days")
    expires_at = min(filter(None, (not_after, days and now + timedelta(days))), default=None)
    token = Token(**fields, created_at=now, created_by=actor, expires_at=expires_at)
    try:
        async with Transaction(db) as transaction:
            await _audit(transaction, actor, "create token", token)
            return await _insert(db, token, None)
    except UniqueViolation:
        message = f"name: there is already a token {quoted(form.name)}"
        raise InvalidInputError(f"{message}; revoke it, or choose another") from None


async def create_for_thread(
    db: Database, issuer: Token, issuer_digest: bytes, tenant: str, thread: str, seconds: int
) -> Issued:
    """Not logged: it changes nothing, and there is one for each page that a user opens."""
    now = datetime.now(UTC)
    expires_at = now + timedelta(seconds=seconds)
    token = Token(issuer.name, "thread", now, issuer.actor, tenant, thread, expires_at)
    return await _insert(db, token, issuer_digest)


async def _insert(db: Database, token: Token, issuer: bytes | None) -> Issued:
    secret = TOKEN_PREFIX + secrets.token_hex(24)
    row = msgspec.structs.asdict(token) | {"digest": digest_of(secret), "issuer": issuer}
    row["tags"] = Jsonb(token.tags) if token.tags else None
    await queries.execute(db, _INSERT, **row)
    return Issued(secret, token)


async def list_tokens(
    db: Database,
    *,
    tenant: str | None = None,
    after: tuple[str, str] = ("", ""),
    limit: int | None = None,
) -> list[Token]:
    """Those not revoked, in order of name and tenant; `after` is the last on the page before."""
    name, within = after
    return await queries.records(
        db, Token, _PAGE, tenant=tenant, name=name, within=within, limit=limit
    )


async def revoke(db: Database, name: str, *, actor: str, tenant: str | None = None) -> Token:
    """Without `tenant`: the unbound token of this name, or else the only tenant's."""
    async with Transaction(db) as transaction:
        await transaction.flush()
        named = select(_tenant.label("tenant"), tokens.c.digest).with_for_update(key_share=True)
        named = named.where(_NAMED, tokens.c.name == values.name(name))
        named = named.where(of_tenant(tokens.c.tenant))
        found = {row.tenant: row.digest for row in await queries.rows(db, named, tenant=tenant)}
        if not found:
            raise NotFoundError(f"there is no token {quoted(name)}")
        within = "" if "" in found else tenants.only_one(sorted(found), f"token {quoted(name)}")
        update = tokens.update().where(tokens.c.digest == found[within]).returning(*_FIELDS)
        (token,) = await queries.records(db, Token, update.values(revoked_at=func.now()))
        await _audit(transaction, actor, "revoke token", token)
    return token


async def tidy(db: Database) -> None:
    await db.execute("delete from costbook.tokens where role = 'thread' and expires_at < now()")


async def _audit(transaction: Transaction, actor: str, action: str, token: Token) -> None:
    add_audit_record(transaction, actor, action, (token.name, token.tenant or ""), token)
    await transaction.flush()
