"""Changing budgets: from a file, or one at a time.

Changes raise FaultsError or NotFoundError, and then change nothing. `source` is "api" or "cli".
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from costbook.core.budgets import edits
from costbook.core.budgets.config import Config
from costbook.core.budgets.edits import Fields
from costbook.core.budgets.file import Declared
from costbook.core.budgets.plan import FILE, Plan, plan_file
from costbook.core.faults import Faults
from costbook.store.budgets.plans import Applied, carry_out, sources
from costbook.store.config import ConfigCache
from costbook.store.database import Database


async def apply(
    db: Database,
    declared: Declared,
    *,
    actor: str,
    dry_run: bool = False,
    overwrite: bool = False,
    cache: ConfigCache | None = None,
) -> Applied:
    """Make the budgets what a file says. What was set otherwise stays, unless `overwrite`."""

    async def planner(config: Config, now: datetime) -> Plan:
        origins = await sources(db, "budget", "key", "policy")
        return plan_file(config, origins, declared, now, overwrite=overwrite)

    return await carry_out(db, planner, actor, FILE, cache, dry_run=dry_run)


@dataclass
class Editor:
    """Changes one thing at a time, in someone's name. Fields are as in the budgets file."""

    db: Database
    actor: str
    source: str = "api"
    cache: ConfigCache | None = None
    if_match: str | None = None  # the etag that the edited setting must still have

    async def set_budget(self, name: str, fields: Fields, *, merge: bool = False) -> Applied:
        """With `merge`, fields that are not given stay, and None takes one away."""
        return await self._edit(lambda plan: edits.set_budget(plan, name, fields, merge=merge))

    async def delete_budget(self, name: str) -> Applied:
        return await self._edit(lambda plan: edits.delete_budget(plan, name))

    async def set_key(
        self,
        budget: str,
        key: str,
        fields: Fields,
        *,
        tenant: str | None = None,
        merge: bool = False,
    ) -> Applied:
        return await self._edit(
            lambda plan: edits.set_key(plan, budget, tenant, key, fields, merge=merge)
        )

    async def delete_key(self, budget: str, key: str, *, tenant: str | None = None) -> Applied:
        return await self._edit(lambda plan: edits.delete_key(plan, budget, tenant, key))

    async def set_policy(self, fields: Fields) -> Applied:
        """`require` and `uncapped`; one that is not given stays."""
        return await self._edit(lambda plan: edits.set_policy(plan, fields))

    async def _edit(self, edit: Callable[[Plan], None]) -> Applied:
        async def planner(config: Config, now: datetime) -> Plan:
            plan = Plan(config, now, self.if_match)
            edit(plan)
            plan.check(Faults())
            return plan

        return await carry_out(self.db, planner, self.actor, self.source, self.cache)
