"""Counters of minutes and hours that ended long ago. Nothing reads them, so they are not kept."""

from datetime import datetime, timedelta

from sqlalchemy import ARRAY, Text, any_, func, select

from costbook.core.periods import Period
from costbook.store import queries
from costbook.store.database import Database, Transaction
from costbook.store.queries import parameter
from costbook.store.tables import counters

KEPT_FOR = timedelta(days=2)
# A change of the clocks can stretch an hour.
_LONGEST = timedelta(hours=2)
_BATCH = 1000

_row = counters.c
_IS_DEAD = (
    (_row.period_end - _row.period_start <= _LONGEST)
    & (_row.period_end < func.now() - KEPT_FOR)
    & (_row.held_calls + _row.unsettled_calls == 0)
)
# An execution's own counter, of which there are most, has no budget.
_FIND = select(_row.id).where(_row.budget > "", _IS_DEAD).limit(_BATCH)
_DELETE = counters.delete().where(_row.id == any_(parameter("ids", ARRAY(Text))), _IS_DEAD)


def is_past_keeping(period: Period, now: datetime) -> bool:
    """Its counter then has a right figure only for the holds that are still on it."""
    _, start, end = period
    return bool(start and end and end - start <= _LONGEST and end < now - KEPT_FOR)


async def tidy(db: Database) -> bool:
    """Delete a batch of those that carry no hold. True if there may be more."""
    ids = [row.id for row in await queries.rows(db, _FIND)]
    if ids:
        async with Transaction(db) as transaction:
            await transaction.call("lock_counters")
            await queries.execute(db, _DELETE, ids=ids)
    return len(ids) == _BATCH
