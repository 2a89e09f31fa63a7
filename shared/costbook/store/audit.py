"""The log of who changed what."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec

from costbook.store.database import Database, Transaction
from costbook.wire.codec import encode


class AuditRecord(msgspec.Struct):
    id: int
    at: datetime
    actor: str
    action: str
    subject: list[str]
    before: Any
    after: Any


# Where each kind of record names its tenant.
_TENANT = """case
    when action = 'clear hold' then subject[1]
    when action in ('approve', 'reject', 'create token', 'revoke token') then after ->> 'tenant'
    when action in ('set key', 'delete key') and subject[1] in (
        select name[1] from costbook.settings where kind = 'budget' and value ->> 'scope' = 'tenant'
    ) then subject[3]
    when action in ('set key', 'delete key', 'set stop', 'delete stop', 'grant') then subject[2]
end"""


def add(
    transaction: Transaction, actor: str, action: str, subject: Sequence[str], detail: Any
) -> None:
    """Settings are logged as they are stored; this is for everything else."""
    transaction.queue("put_audit", actor.encode(), action.encode(), encode(subject), encode(detail))


async def list_records(
    db: Database,
    *,
    tenant: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    subject: str | None = None,
    after: int | None = None,
    limit: int = 100,
) -> list[AuditRecord]:
    """Newest first; `after` is the id of the last on the page before.

    `action` may be one word of it, such as "budget"; `subject` is any part of the subject.
    """
    cursor = await db.execute(
        f"""
        select id, at, actor, action, subject, before, after from costbook.audit
        where (%(after)s::bigint is null or id < %(after)s) and actor = coalesce(%(actor)s, actor)
            and (%(action)s::text is null
                or %(action)s = any(action || string_to_array(action, ' ')))
            and (%(subject)s::text is null or %(subject)s = any(subject))
            and (%(tenant)s::text is null or %(tenant)s = {_TENANT})
        order by id desc limit %(limit)s
        """,
        {
            "tenant": tenant,
            "actor": actor,
            "action": action,
            "subject": subject,
            "after": after,
            "limit": limit,
        },
    )
    return [AuditRecord(*row) for row in await cursor.fetchall()]
