"""Reading the log of who changed what."""

from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import any_, case, func, select

from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import AFTER, LIMIT, equals_if_given, if_given, of_tenant, parameter
from costbook.store.tables import audit, settings


class AuditRecord(msgspec.Struct):
    id: int
    at: datetime
    actor: str
    action: str
    subject: list[str]
    before: Any
    after: Any


_action, _subject = audit.c.action, audit.c.subject
_tenant_budgets = select(settings.c.name[1]).where(
    settings.c.kind == "budget", settings.c.value["scope"].astext == "tenant"
)
# Where each kind of record names its tenant.
_tenant = case(
    (_action == "clear hold", _subject[1]),
    (
        _action.in_(["approve", "reject", "create token", "revoke token"]),
        audit.c.after["tenant"].astext,
    ),
    (_action.in_(["set key", "delete key"]) & _subject[1].in_(_tenant_budgets), _subject[3]),
    (_action.in_(["set key", "delete key", "set stop", "delete stop"]), _subject[2]),
    (_action.in_(["grant", "reverse grant"]), _subject[2]),
)
_ACTION = parameter("action")
_words = func.string_to_array(_action, " ")
_RECORDS = (
    select(audit)
    .where(if_given(AFTER, audit.c.id < AFTER))
    .where(equals_if_given(audit.c.actor, parameter("actor")), of_tenant(_tenant))
    .where(if_given(_ACTION, (_action == _ACTION) | (any_(_words) == _ACTION)))
    .where(equals_if_given(any_(_subject), parameter("subject")))
    .order_by(audit.c.id.desc())
    .limit(LIMIT)
)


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
    filters = {"tenant": tenant, "actor": actor, "action": action, "subject": subject}
    return await queries.records(db, AuditRecord, _RECORDS, **filters, after=after, limit=limit)
