"""Appends grants and decisions on approvals to the log, and tells which still count."""

from decimal import Decimal

from sqlalchemy import Table, exists

from costbook.core.admission.approvals import ApprovalDecision
from costbook.core.admission.counters import Amounts
from costbook.core.budgets.routing import KEY_COLUMNS, CounterKey
from costbook.core.money import ZERO
from costbook.store import queries
from costbook.store.config import Change
from costbook.store.queries import Expression, up_to
from costbook.store.tables import budget_resets, grants
from costbook.wire.codec import encode_exact

_INSERT_GRANT = grants.insert().returning(grants.c.id)


def add_decisions(change: Change, *decisions: ApprovalDecision) -> None:
    change.queue("put_approval_decisions", encode_exact(decisions), change.actor.encode())


async def add_grant(
    change: Change,
    counter_key: CounterKey,
    rule: str,
    amounts: Amounts,
    reason: str,
    *,
    self_approved_usd: Decimal = ZERO,
    reverses: int | None = None,
    idempotency_key: str | None = None,
) -> int:
    """Gives its id."""
    statement = _INSERT_GRANT.values(
        **amounts._asdict(),
        **dict(zip(KEY_COLUMNS, counter_key.row, strict=True)),
        counter=counter_key.id,
        rule=rule,
        actor=change.actor,
        reason=reason,
        self_approved_usd=self_approved_usd,
        reverses=reverses,
        idempotency_key=idempotency_key,
    )
    ((id,),) = await queries.rows(change.db, statement)
    return int(id)


def is_on_present_counter(records: Table) -> Expression:
    """A budget's counters start afresh when it is deleted or gets another scope or period."""
    reset = budget_resets.c
    return ~exists().where(
        reset.budget == records.c.budget, reset.at > records.c.at, up_to(reset.at)
    )
