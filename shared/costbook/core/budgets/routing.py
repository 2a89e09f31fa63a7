"""Which counters a call counts on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta
from hashlib import sha256
from operator import attrgetter
from typing import Any

import msgspec

from costbook.core.attributes import TAG_PREFIX, Attributes
from costbook.core.budgets.model import PER_EXECUTION, PER_TENANT, Budget
from costbook.core.periods import FOREVER, Period, period_at, period_of_minute

# Every execution has one counter of its own, whatever the budgets are. This is its budget name.
OWN = ""
# Where a budget counts the calls that lack its scope. No limit applies there.
UNATTRIBUTED = ""

# What is stored beside a counter's id, with the counter and with each record about it.
KEY_COLUMNS = ("budget", "tenant", "key", "execution", "period", "period_start", "period_end")

_MAX_ROUTES = 10_000
_MAX_ID_LENGTH = 400


class CounterKey(msgspec.Struct, frozen=True, gc=False):
    """Names one counter: (budget, key, period)."""

    id: str
    budget: Budget | None  # on an execution's own counter: the one that governs it, if a root
    scope: str
    tenant: str  # empty where tenants share the counter
    key: str
    period: Period
    own: bool = False
    execution: str = ""  # the one that a caller's counter is within
    root: str = ""  # id of the counter on which the execution's amounts were pinned

    @property
    def budget_name(self) -> str:
        return OWN if self.own or self.budget is None else self.budget.name

    @property
    def within(self) -> str | None:
        """The execution that it belongs to, if any."""
        return (self.execution or self.key) if self.scope in PER_EXECUTION else None

    @property
    def row(self) -> tuple[Any, ...]:
        """The values of KEY_COLUMNS."""
        return self.budget_name, self.tenant, self.key, self.execution, *self.period


Route = tuple[CounterKey, ...]


def counter_id(budget: str, period: str, tenant: str, key: str, execution: str = "") -> str:
    # Each part has its length, because any separator could also be part of a name.
    text = f"{period}|{len(budget)}:{budget}{len(tenant)}:{tenant}{len(execution)}:{execution}{key}"
    return text if len(text) <= _MAX_ID_LENGTH else sha256(text.encode()).hexdigest()


def execution_counter_key(tenant: str, execution: str, budget: Budget | None = None) -> CounterKey:
    name = counter_id(OWN, "", tenant, execution)
    return CounterKey(name, budget, "execution", tenant, execution, FOREVER, own=True)


def budget_counter_key(
    budget: Budget, tenant: str, key: str, minute: int, execution: str = "", root: str = ""
) -> CounterKey:
    if budget.governs_executions and key:
        return execution_counter_key(tenant, key, budget)
    period = period_of_minute(budget.period, budget.timezone, minute)
    tenant = tenant if key and budget.scope in PER_TENANT else ""
    name = counter_id(budget.name, period.name, tenant, key, execution)
    return CounterKey(name, budget, budget.scope, tenant, key, period, False, execution, root)


def stored_counter_key(id: str, row: Any, budgets: Mapping[str, Budget]) -> CounterKey:
    """From a row that has KEY_COLUMNS. Without its budget, only pinned rules apply to it."""
    if row.budget == OWN:
        return CounterKey(id, None, "execution", row.tenant, row.key, FOREVER, own=True)
    budget = budgets.get(row.budget) or Budget(name=row.budget, action="none")
    period = Period(row.period, row.period_start, row.period_end)
    if period.start and period.end:  # The budget's time zone may have changed since.
        middle = period.start + (period.end - period.start) / 2
        for days in (0, -1, 1):  # two zones can be more than half a day apart
            moved = period_at(budget.period, budget.timezone, middle + timedelta(days))
            period = moved if moved.name == period.name else period
    return CounterKey(id, budget, budget.scope, row.tenant, row.key, period, False, row.execution)


class Router:
    def __init__(self, budgets: Iterable[Budget]) -> None:
        self._general: list[Budget] = []
        # Budgets with a match are found by their first condition, so hundreds cost nothing.
        self._narrowed: dict[str, dict[str | None, list[Budget]]] = defaultdict(dict)
        self._governing: dict[str | None, Budget] = {}
        used = {"tenant", "execution", "ancestors"}
        for budget in budgets:
            used.update((budget.scope, *budget.match))
            if budget.governs_executions:
                for workflow in budget.match.get("workflow", (None,)):
                    self._governing[workflow] = budget
            elif budget.match:
                name, values = next(iter(budget.match.items()))
                for value in set(values):
                    self._narrowed[name].setdefault(value, []).append(budget)
            else:
                self._general.append(budget)
        self.tags = sorted(name for name in used if name.startswith(TAG_PREFIX))
        self.attributes = sorted(used.difference(self.tags))
        self._values = attrgetter(*self.attributes)
        self._routes: dict[object, Route] = {}

    def route(self, call: Attributes, minute: int) -> Route:
        memo = (self._values(call), minute, tuple(map(call.value, self.tags)) if self.tags else ())
        route = self._routes.get(memo)
        if route is None:
            if len(self._routes) >= _MAX_ROUTES:
                self._routes.clear()
            route = self._routes[memo] = self._find(call, minute)
        return route

    def governing(self, workflow: str | None) -> Budget | None:
        return self._governing.get(workflow) or self._governing.get(None)

    def route_to(self, counter_key: CounterKey, root: str | None, workflow: str | None) -> Route:
        """A stored counter, after the `root` execution's own, on which its rules are pinned."""
        if root is None:
            return (counter_key,)
        first = execution_counter_key(counter_key.tenant, root, self.governing(workflow))
        if counter_key.id == first.id:
            return (first,)
        return first, msgspec.structs.replace(counter_key, root="" if counter_key.own else first.id)

    def _find(self, call: Attributes, minute: int) -> Route:
        """The counters of the execution tree come first, from the root down."""
        governing = self.governing(call.workflow)
        lineage = call.lineage
        counter_keys = [
            execution_counter_key(call.tenant, execution, None if depth else governing)
            for depth, execution in enumerate(lineage)
        ]
        if governing and not lineage:
            counter_keys.append(budget_counter_key(governing, "", UNATTRIBUTED, minute))
        budgets = self._general.copy()
        for name, by_value in self._narrowed.items():
            budgets += (b for b in by_value.get(call.value(name), ()) if b.matches(call))
        for budget in budgets:
            if budget.since and minute * 60 < budget.since.timestamp():
                continue
            key, within, root = call.value(budget.scope), "", ""
            if budget.scope in PER_EXECUTION:
                if not (key and lineage):
                    key = None
                elif budget.scope == "caller":
                    within, root = lineage[-1], counter_keys[0].id
                else:
                    key, root = lineage[0], counter_keys[0].id
            counter_keys.append(
                budget_counter_key(budget, call.tenant, key or UNATTRIBUTED, minute, within, root)
            )
        return tuple(counter_keys)
