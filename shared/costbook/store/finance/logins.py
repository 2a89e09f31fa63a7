"""Postgres logins that can read the finance views and nothing else."""

import re
import secrets

import psycopg
from psycopg import sql

from costbook.core.errors import InvalidInputError
from costbook.store.config import changing
from costbook.store.database import Database

_OURS = "Reads Costbook's finance views"


async def make_login(db: Database, name: str, *, actor: str) -> str:
    """Returns its password. A login made here before gets a new one."""
    if not re.fullmatch(r"(?!pg_|public$|none$)[a-z_][a-z0-9_]{0,62}", name):
        raise InvalidInputError("a login's name has lower-case letters, digits and _, like finance")
    password = secrets.token_hex(16)
    async with changing(db, actor, hold_traffic=False) as change:
        cursor = await db.execute(
            "select shobj_description(oid, 'pg_authid') from pg_roles where rolname = %s", (name,)
        )
        if (existing := await cursor.fetchone()) not in (None, (_OURS,)):
            raise InvalidInputError(f"Postgres already has a role {name}; choose another name")
        # The timeouts keep a forgotten session from holding back vacuum on the counters.
        statements = sql.SQL(
            """
            {verb} role {role} login password {secret} connection limit 10;
            comment on role {role} is {ours};
            alter role {role} set statement_timeout = '15min';
            alter role {role} set idle_in_transaction_session_timeout = '1min';
            grant connect on database {database} to {role};
            grant usage on schema finance to {role};
            grant select on all tables in schema finance to {role};
            alter default privileges in schema finance grant select on tables to {role}
            """
        ).format(
            verb=sql.SQL("alter" if existing else "create"),
            role=sql.Identifier(name),
            # Hashed here, so that the server's log cannot show it.
            secret=db.pgconn.encrypt_password(
                password.encode(), name.encode(), b"scram-sha-256"
            ).decode(),
            ours=_OURS,
            database=sql.Identifier(db.info.dbname),
        )
        try:
            await db.execute(statements)
        except psycopg.errors.InsufficientPrivilege:
            raise InvalidInputError(
                "making a login takes a COSTBOOK_DATABASE_URL whose user has CREATEROLE"
            ) from None
        change.audit("finance login", [name], None)
    return password
