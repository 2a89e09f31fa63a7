"""Counters for new or reshaped budgets, made from the log while traffic runs."""

from collections.abc import Iterable

import msgspec

from costbook.core.admission.counters import AMOUNT_FIELDS, Notes
from costbook.core.admission.worksheet import Worksheet
from costbook.core.budgets.model import Budget
from costbook.core.budgets.routing import CounterKey
from costbook.store import queries
from costbook.store.admission import worksheets
from costbook.store.config import Change
from costbook.store.database import Database
from costbook.store.ledger import rewrites
from costbook.store.ledger.projection import Projection
from costbook.store.queries import ROWS_AT_ONCE
from costbook.store.tables import counters


class Recount:
    """`start` before taking the lock, `finish` under it."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        self.budgets = list(budgets)
        self._projection = Projection(self.budgets, executions=False)
        self._to_reset = {budget.name for budget in self.budgets}
        self._last_rewrite = 0

    async def start(self, db: Database) -> None:
        if self.budgets:
            self._last_rewrite = await rewrites.latest(db)
            async with db.transaction():
                await self._projection.add_entries(db)

    async def write_ahead(self, change: Change, new: set[str]) -> None:
        """After `change.put`. Traffic knows nothing of `new` budgets, so this needs no lock."""
        self._to_reset -= new
        keys = self._projection.counter_keys.values()
        await self._move(change, [key for key in keys if key.budget_name in new])

    async def finish(self, change: Change, dropped: Iterable[str] = ()) -> None:
        """Call after `change.put`. Also clears the counters of the `dropped` budgets."""
        db, projection = change.db, self._projection
        await change.flush()
        await queries.execute(db, counters.delete().where(counters.c.budget.in_(list(dropped))))
        taken = counters.delete().where(counters.c.budget.in_(self._to_reset))
        notes = await queries.rows(db, taken.returning(counters.c.id, counters.c.notes))
        if self.budgets:
            await projection.add_entries(db)
            await rewrites.require_none_since(db, self._last_rewrite)
            await projection.add_holds(db)
            await projection.add_records(db)
        for id, text in notes:  # so that a counter that the new shape has too sends no notice again
            if text and id in projection.counters:
                projection.counters[id].noted().sent = msgspec.json.decode(text, type=Notes).sent
        await self._move(change, list(projection.counter_keys.values()))

    async def _move(self, change: Change, counter_keys: list[CounterKey]) -> None:
        """Add these projected counters to the stored ones, and drop them from the projection."""
        for start in range(0, len(counter_keys), ROWS_AT_ONCE):
            some = tuple(counter_keys[start : start + ROWS_AT_ONCE])
            sheet = Worksheet(change.config, change.now)
            await worksheets.load(change, sheet, [some])
            for key in some:
                counter, due = sheet.change(key), self._projection.counters.pop(key.id)
                del self._projection.counter_keys[key.id]
                for field in AMOUNT_FIELDS:
                    setattr(counter, field, getattr(counter, field) + getattr(due, field))
                counter.notes = due.notes
            worksheets.save(change, sheet)
