"""Everything that operators have set, as of one revision."""

from collections.abc import Iterable
from copy import copy
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from costbook.core.attributes import Attributes
from costbook.core.budgets.model import PER_EXECUTION, Budget, KeyRule, Policy, Rule
from costbook.core.budgets.routing import Router
from costbook.core.periods import period_at
from costbook.core.pricing.book import PriceBook
from costbook.core.pricing.discounts import NetPrices
from costbook.core.pricing.editions import RefreshedCopy, copy_in_force

# kind       name                     value
# budget     (budget,)                Budget
# key        (budget, tenant, key)    KeyRule; an empty tenant means any
# policy     ()                       Policy
# stop       (scope, tenant, key)     Stop
# price      (entry,)                 see PriceBook
# discount   (entry,)                 see NetPrices
# catalogue  ()                       see RefreshedCopy
# books      ()                       Books
Kind = Literal["budget", "key", "policy", "stop", "price", "discount", "catalogue", "books"]
SettingName = tuple[str, ...]
PRICING: tuple[Kind, ...] = ("price", "discount", "catalogue")


class Stop(msgspec.Struct, omit_defaults=True, frozen=True):
    reason: str = ""


class Books(msgspec.Struct, omit_defaults=True, frozen=True):
    timezone: str = "UTC"
    closed: tuple[date, ...] = ()  # first days of the closed months


class Setting(NamedTuple):
    kind: Kind
    name: SettingName
    value: Any  # None deletes


_TYPES: dict[Kind, type] = {
    "budget": Budget,
    "key": KeyRule,
    "policy": Policy,
    "stop": Stop,
    "books": Books,
}


class Config:
    """Never changed once made, so transactions can share one."""

    def __init__(self) -> None:
        self.revision = 0
        self._settings: dict[Kind, dict[SettingName, Any]] = {}
        self.router = Router(())
        self.budgets: dict[str, Budget] = {}
        self.policy = Policy()
        self.books = Books()
        self._keys: dict[SettingName, KeyRule] = {}
        self._key_rules: dict[tuple[str, KeyRule], Rule] = {}

    def of(self, kind: Kind) -> dict[SettingName, Any]:
        return self._settings.get(kind, {})

    def updated(self, revision: int, changes: Iterable[Setting]) -> "Config":
        fresh: dict[Kind, dict[SettingName, Any]] = {}
        for kind, name, value in changes:
            if kind not in fresh:
                fresh[kind] = self.of(kind).copy()
            if value is None:
                fresh[kind].pop(name, None)
            elif kind in _TYPES and isinstance(value, dict):
                fresh[kind][name] = msgspec.convert(value, _TYPES[kind])
            else:
                fresh[kind][name] = value
        new = copy(self)
        new.revision = revision
        new._settings = self._settings | fresh
        new.policy = new.of("policy").get((), Policy())
        new.books = new.of("books").get((), Books())
        new._keys, new._key_rules = new.of("key"), {}
        if "budget" in fresh:
            new.budgets = {name: budget for (name,), budget in sorted(fresh["budget"].items())}
            new.router = Router(new.budgets.values())
            vars(new).pop("pinned", None)
        if "price" in fresh or "catalogue" in fresh:
            vars(new).pop("prices", None)
        if fresh.keys() & PRICING:
            vars(new).pop("net_prices", None)
        if "catalogue" in fresh:
            vars(new).pop("catalogue", None)
        return new

    def entries(self, kind: Kind) -> dict[str, Any]:
        """The prices or the discounts, by name."""
        return {name: value for (name,), value in self.of(kind).items()}

    @cached_property
    def catalogue(self) -> RefreshedCopy | None:
        """The refreshed catalogue, unless the installed one is newer."""
        return copy_in_force(self.of("catalogue").get(()))

    @cached_property
    def prices(self) -> PriceBook:
        """List prices: before any discount."""
        return PriceBook(self.entries("price"), self.catalogue and self.catalogue.providers)

    @cached_property
    def net_prices(self) -> NetPrices:
        return NetPrices(self.prices, self.entries("price"), self.entries("discount"))

    @cached_property
    def pinned(self) -> dict[str, Rule]:
        """The rules, other than the governing one, that an execution keeps from its start."""
        return {
            name: budget.rule()
            for name, budget in self.budgets.items()
            if budget.scope in PER_EXECUTION and not budget.governs_executions
        }

    def rule_for(self, rule: Rule, tenant: str, key: str) -> Rule:
        """A budget's rule, with whatever this key has of its own."""
        if not self._keys:
            return rule
        own = self._keys.get((rule.name, tenant, key)) or self._keys.get((rule.name, "", key))
        if own is None:
            return rule
        if rule is not self.budgets.get(rule.name):
            return own.over(rule)
        merged = self._key_rules.get((rule.name, own))
        if merged is None:
            merged = self._key_rules[rule.name, own] = own.over(rule)
        return merged

    def stop_on(self, call: Attributes) -> tuple[str, str, Stop] | None:
        """The scope and key of an operator's stop that covers this call."""
        if stops := self._settings.get("stop"):
            executions = (("execution", execution) for execution in call.lineage)
            for scope, key in (("tenant", call.tenant), ("thread", call.thread), *executions):
                if key and (stop := stops.get((scope, call.tenant, key))) is not None:
                    return scope, key, stop
        return None

    def open_since(self, now: datetime) -> datetime | None:
        """The end of the last closed month, or now if that is sooner. None if none is closed."""
        if not self.books.closed:
            return None
        zone = self.books.timezone
        inside = datetime.combine(max(self.books.closed).replace(day=15), time(), UTC)
        return min(period_at("month", zone, inside).end or now, now).astimezone(UTC)

    def booked_month(self, counted_at: datetime, now: datetime) -> date:
        """An entry's own month or, once that is closed, the open one."""
        month = date.fromisoformat(period_at("month", self.books.timezone, counted_at).name)
        if month in self.books.closed:
            period = period_at("month", self.books.timezone, now)
            while (month := date.fromisoformat(period.name)) in self.books.closed:
                assert period.end
                period = period_at("month", self.books.timezone, period.end)
        return month
