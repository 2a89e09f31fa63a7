"""The settings and the approvals are plain copies of what their records give."""

from sqlalchemy import DateTime, FromClause, cast, func, select, tuple_, union_all
from sqlalchemy.dialects.postgresql import insert

from costbook.store import queries
from costbook.store.config import add_audit_record, lock_changes
from costbook.store.database import Database, Transaction
from costbook.store.queries import Query
from costbook.store.setting_history import LATEST
from costbook.store.tables import approval_decisions as decisions
from costbook.store.tables import approval_requests as requests
from costbook.store.tables import approvals, ledger, settings

_APPROVALS = select(
    requests.c.id,
    requests.c.counter,
    requests.c.at.label("opened_at"),
    cast(requests.c.body["state"]["resets_at"].astext, DateTime(timezone=True)).label("expires_at"),
    requests.c.body,
    func.coalesce(decisions.c.status, "pending").label("status"),
    decisions.c.at.label("decided_at"),
    decisions.c.actor.label("decided_by"),
    decisions.c.granted,
).outerjoin(decisions, decisions.c.approval == requests.c.id)
_APPROVAL_COLUMNS = _APPROVALS.selected_columns.keys()


def _in_force(source: FromClause) -> Query:
    return select(*source.c["kind", "name", "value", "source"]).where(source.c.value.is_not(None))


def _unequal(stored: Query, recorded: Query, *key: str) -> Query:
    """The keys of the rows that only one side has."""
    either = union_all(stored.except_(recorded), recorded.except_(stored)).subquery()
    return select(*either.c[*key]).distinct()


_WRONG = {
    "settings": _unequal(_in_force(settings), _in_force(LATEST), "kind", "name"),
    "approvals": _unequal(select(*approvals.c[*_APPROVAL_COLUMNS]), _APPROVALS, "id"),
}


async def differences(db: Database) -> dict[str, int]:
    """For each table that is wrong, the number of rows that disagree with the records."""
    found = {name: len(await queries.rows(db, rows, until=None)) for name, rows in _WRONG.items()}
    return {name: rows for name, rows in found.items() if rows}


async def restore(db: Database, actor: str) -> dict[str, int]:
    """Gives what was wrong. It reads no setting, since one may be past reading."""
    if wrong := await differences(db):
        async with Transaction(db) as transaction:
            await lock_changes(transaction)
            await transaction.call("lock_all")
            await _restore_settings(db)
            await restore_approvals(db)
            add_audit_record(transaction, actor, "rebuild", (), wrong)
    return wrong


async def _restore_settings(db: Database) -> None:
    """Each gets a new revision, so that running services read it, in its order of change."""
    wrong = _WRONG["settings"].subquery()
    is_its_own = tuple_(LATEST.c.kind, LATEST.c.name) == tuple_(wrong.c.kind, wrong.c.name)
    revision = select(ledger.c.revision).scalar_subquery()
    rows = select(
        *wrong.c,
        LATEST.c.value,
        func.coalesce(LATEST.c.source, "cli"),
        revision + func.row_number().over(order_by=LATEST.c.seq),
    ).outerjoin_from(wrong, LATEST, is_its_own)
    new = insert(settings).from_select(["kind", "name", "value", "source", "revision"], rows)
    changed = {name: new.excluded[name] for name in ("value", "source", "revision")}
    statement = new.on_conflict_do_update(index_elements=settings.primary_key, set_=changed)
    restored = await queries.execute(db, statement, until=None)
    await queries.execute(
        db, ledger.update().values(revision=ledger.c.revision + restored.rowcount)
    )


async def restore_approvals(db: Database) -> None:
    await queries.execute(db, approvals.delete().where(approvals.c.id.in_(_WRONG["approvals"])))
    missing = insert(approvals).from_select(_APPROVAL_COLUMNS, _APPROVALS)
    await queries.execute(db, missing.on_conflict_do_nothing())
