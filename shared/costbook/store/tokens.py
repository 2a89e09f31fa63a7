"""The API's tokens. A secret is given out once, and only its digest is kept."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Literal

import msgspec
from psycopg.errors import UniqueViolation

from costbook.core import values
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.faults import field
from costbook.core.text import quoted
from costbook.store import audit, tenants
from costbook.store.database import Database, Transaction

NamedRole = Literal["admin", "worker", "viewer"]
Role = Literal[NamedRole, "thread"]
PREFIX = "cb_"
MAX_DAYS = 3650


class Token(msgspec.Struct, omit_defaults=True):
    name: str
    role: Role
    created_at: datetime
    created_by: str
    tenant: str | None = None
    thread: str | None = None
    expires_at: datetime | None = None
    revoked_at: datetime | None = None

    @property
    def actor(self) -> str:
        """For the audit log. Names are unique within a tenant, so the tenant is part of it."""
        return self.name if self.tenant is None else f"{self.name} of tenant {self.tenant}"


class Issued(msgspec.Struct):
    secret: str
    token: Token


_COLUMNS = ", ".join(f"token.{name}" for name in Token.__struct_fields__)
_LIVE = "{0}.revoked_at is null and coalesce({0}.expires_at > now(), true)"


def digest_of(secret: str) -> bytes:
    return sha256(secret.encode()).digest()


async def find_live(db: Database, digests: Sequence[bytes]) -> dict[bytes, Token]:
    cursor = await db.execute(
        f"select token.digest, {_COLUMNS} from costbook.tokens as token"
        " left join costbook.tokens as issuer on issuer.digest = token.issuer"
        f" where token.digest = any(%s) and {_LIVE.format('token')} and {_LIVE.format('issuer')}",
        (list(set(digests)),),
    )
    return {digest: Token(*row) for digest, *row in await cursor.fetchall()}


async def create(
    db: Database,
    name: str,
    role: NamedRole,
    *,
    actor: str,
    tenant: str | None = None,
    expires_at: datetime | None = None,
) -> Issued:
    with field("name"):
        values.label(name)
    tenant = None if tenant is None else values.name(tenant)
    token = Token(name, role, datetime.now(UTC), actor, tenant, None, expires_at)
    try:
        async with Transaction(db) as transaction:
            await _audit(transaction, actor, "create token", token)
            return await _insert(db, token, None)
    except UniqueViolation:
        message = f"name: there is already a token {quoted(name)}; revoke it, or choose another"
        raise InvalidInputError(message) from None


async def create_for_thread(
    db: Database, issuer: Token, issuer_digest: bytes, tenant: str, thread: str, seconds: int
) -> Issued:
    """Not logged: it changes nothing, and there is one for each page that a user opens."""
    now = datetime.now(UTC)
    expires_at = now + timedelta(seconds=seconds)
    token = Token(issuer.name, "thread", now, issuer.actor, tenant, thread, expires_at)
    return await _insert(db, token, issuer_digest)


async def _insert(db: Database, token: Token, issuer: bytes | None) -> Issued:
    secret = PREFIX + secrets.token_hex(24)
    row = (digest_of(secret), issuer, *msgspec.structs.astuple(token))
    await db.execute(
        f"insert into costbook.tokens (digest, issuer, {', '.join(Token.__struct_fields__)})"
        f" values ({', '.join(['%s'] * len(row))})",
        row,
    )
    return Issued(secret, token)


async def list_tokens(
    db: Database,
    *,
    tenant: str | None = None,
    after: tuple[str, str] = ("", ""),
    limit: int | None = None,
) -> list[Token]:
    """Those not revoked, in order of name and tenant; `after` is the last on the page before."""
    cursor = await db.execute(
        f"select {_COLUMNS} from costbook.tokens as token"
        " where role <> 'thread' and revoked_at is null"
        " and (%(tenant)s::text is null or tenant = %(tenant)s)"
        " and (name, coalesce(tenant, '')) > (%(name)s, %(within)s)"
        " order by name, coalesce(tenant, '') limit %(limit)s",
        {"tenant": tenant, "name": after[0], "within": after[1], "limit": limit},
    )
    return [Token(*row) for row in await cursor.fetchall()]


async def revoke(db: Database, name: str, *, actor: str, tenant: str | None = None) -> Token:
    """Without `tenant`: the unbound token of this name, or else the only tenant's."""
    async with Transaction(db) as transaction:
        await transaction.flush()
        cursor = await db.execute(
            "select coalesce(tenant, ''), digest from costbook.tokens"
            " where name = %(name)s and role <> 'thread' and revoked_at is null"
            " and (%(tenant)s::text is null or tenant = %(tenant)s) for no key update",
            {"name": values.name(name), "tenant": tenant},
        )
        found: dict[str, bytes] = dict(await cursor.fetchall())
        if not found:
            raise NotFoundError(f"there is no token {quoted(name)}")
        within = "" if "" in found else tenants.only_one(sorted(found), f"token {quoted(name)}")
        cursor = await db.execute(
            "update costbook.tokens as token set revoked_at = now()"
            f" where digest = %s returning {_COLUMNS}",
            (found[within],),
        )
        token = Token(*(await cursor.fetchall())[0])
        await _audit(transaction, actor, "revoke token", token)
    return token


async def tidy(db: Database) -> None:
    await db.execute("delete from costbook.tokens where role = 'thread' and expires_at < now()")


async def _audit(transaction: Transaction, actor: str, action: str, token: Token) -> None:
    audit.add(transaction, actor, action, (token.name, token.tenant or ""), token)
    await transaction.flush()
