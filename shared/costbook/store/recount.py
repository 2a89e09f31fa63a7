"""Counters for new or reshaped budgets, made from the log while traffic runs."""

from collections.abc import Iterable
from datetime import UTC, datetime

from psycopg import sql

from costbook.core.budgets import Budget
from costbook.core.counters import PROJECTED
from costbook.core.routing import Place
from costbook.core.worksheet import Worksheet
from costbook.store import sheets
from costbook.store.config import Change
from costbook.store.database import Database
from costbook.store.projection import ROWS_AT_ONCE, Projection


class Recount:
    """`start` before taking the lock, `finish` under it."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        self.budgets = list(budgets)
        self._projection = Projection(self.budgets, executions=False)
        self._afresh = {budget.name for budget in self.budgets}

    async def start(self, db: Database) -> None:
        if self.budgets:
            async with db.transaction():
                await self._projection.add_entries(db)

    async def write_ahead(self, change: Change, new: set[str]) -> None:
        """After `change.put`. Traffic knows nothing of `new` budgets, so this needs no lock."""
        self._afresh -= new
        places = self._projection.places.values()
        await self._move(change, [place for place in places if place.budget_name in new])

    async def finish(self, change: Change, dropped: Iterable[str] = ()) -> None:
        """Call after `change.put`. Also clears the counters of the `dropped` budgets."""
        db, projection = change.db, self._projection
        await change.flush()
        # Grants and approvals stay, for a counter that the new shape has too.
        await db.execute(
            sql.SQL("update costbook.counters set {} where budget = any(%s)").format(
                sql.SQL(", ").join(sql.SQL("{} = 0").format(sql.Identifier(f)) for f in PROJECTED)
            ),
            (list(self._afresh),),
        )
        if self.budgets:
            await projection.add_entries(db)
            await projection.add_holds(db)
        await db.execute(
            "delete from costbook.counters where budget = any(%s) or (budget = any(%s)"
            " and granted_usd + granted_tokens + granted_calls = 0 and notes is null)",
            (list(dropped), list(self._afresh)),
        )
        await self._move(change, list(projection.places.values()))

    async def _move(self, change: Change, places: list[Place]) -> None:
        """Add what has been projected to the stored counters, and forget it."""
        for start in range(0, len(places), ROWS_AT_ONCE):
            some = tuple(places[start : start + ROWS_AT_ONCE])
            sheet = Worksheet(change.config, datetime.now(UTC))
            await sheets.load(change, sheet, [some])
            for place in some:
                counter, due = sheet.change(place), self._projection.counters.pop(place.id)
                del self._projection.places[place.id]
                for field in PROJECTED:
                    setattr(counter, field, getattr(counter, field) + getattr(due, field))
            sheets.save(change, sheet)
