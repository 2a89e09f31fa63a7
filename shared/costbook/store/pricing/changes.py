"""Changing prices and discounts. Every change answers with what it comes to, and any warnings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec.structs import asdict

from costbook.core.budgets.config import Config
from costbook.core.budgets.etags import etag_of
from costbook.core.budgets.plan import FILE, Plan, plan_prices
from costbook.core.errors import NotFoundError
from costbook.core.faults import field
from costbook.core.model_names import entry_name, tier_name
from costbook.core.pricing.book import PriceBook
from costbook.core.pricing.cautions import cautions
from costbook.core.pricing.edits import edited_discount, edited_price
from costbook.core.pricing.file import PricesFile, discount_name
from costbook.core.pricing.forms import instant
from costbook.core.pricing.preview import Edit, Preview, preview
from costbook.core.pricing.versions import Versioned, without_version
from costbook.core.text import quoted
from costbook.store.budgets.plans import Applied, Planner, carry_out, sources
from costbook.store.config import ConfigCache
from costbook.store.database import Database

MAX_PREVIEWS = 20

EntryKind = Literal["price", "discount"]


class PricesApplied(Applied, kw_only=True):
    previews: list[Preview]  # of the first MAX_PREVIEWS differences
    warnings: list[str]
    etag_before: str | None  # if one entry changes; with it, a dry run is carried out as shown


@dataclass
class PriceEditor:
    db: Database
    actor: str
    source: str = "api"
    cache: ConfigCache | None = None
    dry_run: bool = False
    if_match: str | None = None  # the etag that the edited entry must still have

    async def set_price(
        self,
        name: str,
        fields: Mapping[str, Any],
        *,
        service_tier: str | None = None,
        replace: bool = False,
    ) -> PricesApplied:
        """`fields` are as in a prices file, and are laid over the price in force."""
        name, tier = entry_name(name), tier_name(service_tier)

        def edited(config: Config, now: datetime) -> Versioned | None:
            prices, open_since = config.net_prices, config.open_since(now)
            return edited_price(
                prices, name, fields, now, open_since, service_tier=tier, replace=replace
            )

        return await self._put("price", name, edited)

    async def set_discount(self, name: str, fields: Mapping[str, Any]) -> PricesApplied:
        name = discount_name(name)

        def edited(config: Config, now: datetime) -> Versioned | None:
            entry = config.of("discount").get((name,))
            return edited_discount(entry, name, fields, now, config.open_since(now))

        return await self._put("discount", name, edited)

    async def delete(
        self, kind: EntryKind, name: str, effective_from: str | None = None
    ) -> PricesApplied:
        """Every version, or only the one that starts at `effective_from`."""
        name = entry_name(name) if kind == "price" else discount_name(name)
        with field("effective_from"):
            start = None if effective_from is None else instant(effective_from)

        def edited(config: Config, now: datetime) -> Versioned | None:
            if (entry := config.of(kind).get((name,))) is None:
                raise NotFoundError(f"no operator's {kind} is set for {quoted(name)}")
            return without_version(entry, start) if start else None

        return await self._put(kind, name, edited)

    async def apply(self, file: PricesFile, *, overwrite: bool = False) -> PricesApplied:
        """What was set otherwise than by a file stays, unless `overwrite`."""

        async def planner(config: Config, now: datetime) -> Plan:
            others = await sources(self.db, "price", "discount")
            return plan_prices(config, others, file.settings(), now, overwrite=overwrite)

        return await self._carry_out(planner, FILE)

    async def _put(
        self, kind: EntryKind, name: str, edited: Callable[[Config, datetime], Versioned | None]
    ) -> PricesApplied:
        async def planner(config: Config, now: datetime) -> Plan:
            plan = Plan(config, now, self.if_match)
            plan.edit(kind, (name,), edited(config, now))
            return plan

        return await self._carry_out(planner, self.source)

    async def _carry_out(self, planner: Planner, source: str) -> PricesApplied:
        plans = []

        async def remembering(config: Config, now: datetime) -> Plan:
            plans.append(await planner(config, now))
            return plans[-1]

        applied = await carry_out(
            self.db, remembering, self.actor, source, self.cache, dry_run=self.dry_run
        )
        return _reviewed(applied, plans[-1])


def _reviewed(applied: Applied, plan: Plan) -> PricesApplied:
    config, now = plan.config, plan.now
    before, after = config.net_prices, config.updated(config.revision, plan.settings).net_prices
    catalogue = PriceBook({}, config.catalogue and config.catalogue.providers)
    edits = [
        Edit(each.kind, each.name[0], each.before, each.after)
        for each in plan.differences
        if each.action != "keep"
    ]
    return PricesApplied(
        **asdict(applied),
        etag_before=etag_of(plan.differences[0].before) if len(plan.differences) == 1 else None,
        previews=[preview(edit, before, after, now) for edit in edits[:MAX_PREVIEWS]],
        warnings=[
            warning
            for edit in edits
            for warning in cautions(edit, before, after, catalogue, now, config.open_since(now))
        ],
    )
