"""What the budgets mean, said as plainly as possible, and sharing no logic with the product.

There are no counters here: every amount is summed afresh from the lists of events and holds.
"""

from dataclasses import dataclass, field
from datetime import UTC, timedelta
from functools import cache
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from msgspec.structs import asdict, replace

AMOUNTS = ("usd", "tokens", "calls")
LIMITS = tuple(f"max_{measure}" for measure in (*AMOUNTS, "in_flight", "depth"))
_SHARED_BY_TENANTS = ("app", "workflow", "provider", "model", "service")


@dataclass
class Item:
    """An event, a correction or a hold."""

    call: object
    at: object
    usd: object
    tokens: int
    calls: int = 1
    lease_until: object = None
    unsettled: bool = False
    waiting: bool = False


@dataclass
class Execution:
    """What it was allowed when it started."""

    budget: dict | None = None
    run: dict | None = None
    others: dict = field(default_factory=dict)


@cache
def period(kind, zone, at):
    local = at.astimezone(ZoneInfo(zone))
    return {
        "none": None,
        "minute": at.astimezone(UTC).replace(second=0, microsecond=0),
        "hour": at.astimezone(UTC).replace(second=0, microsecond=0)
        - timedelta(minutes=local.minute),
        "day": local.date(),
        "week": local.isocalendar()[:2],
        "month": (local.year, local.month),
        "quarter": (local.year, (local.month - 1) // 3),
        "year": local.year,
    }[kind]


def value(call, name):
    if name.startswith("tag:"):
        return (call.tags or {}).get(name[4:])
    return getattr(call, name)


def lineage(call):
    return [*call.ancestors, call.execution] if call.execution else []


def governs(budget):
    return budget.scope == "execution" and set(budget.match) <= {"workflow"}


def account(budget, call, at):
    """Calls share a budget's room if this is the same for them. None: it does not apply."""
    key, within = value(call, budget.scope), None
    if not key or any(value(call, name) not in among for name, among in budget.match.items()):
        return None
    if budget.since and at < budget.since:
        return None
    if budget.scope == "execution":
        key = lineage(call)[0]
    elif budget.scope == "caller" and not (within := call.execution):
        return None
    shared = budget.scope in _SHARED_BY_TENANTS or budget.scope.startswith("tag:")
    tenant = "" if shared else call.tenant
    return budget.name, tenant, key, within, period(budget.period, budget.timezone, at)


class Model:
    def __init__(self):
        self.budgets, self.keys, self.stops = {}, {}, set()
        self.events, self.holds, self.closed = [], {}, set()
        self.executions, self.grants, self.rejections = {}, [], {}

    def set_budget(self, name, budget, now):
        """None deletes. Grants and rejections go with a budget's scope and period."""
        before = self.budgets.pop(name, None)
        if not _alike(before, budget, "scope", "period"):
            self.grants = [each for each in self.grants if each[0][0] != name]
            self.rejections = {at: was for at, was in self.rejections.items() if at[0][0] != name}
        if _alike(before, budget, "scope", "period", "match", "timezone"):
            self.budgets[name] = replace(budget, since=before.since)
        elif budget and budget.period in ("minute", "hour"):  # these look no further back
            self.budgets[name] = replace(budget, since=period(budget.period, budget.timezone, now))
        elif budget:
            self.budgets[name] = budget

    def governing(self, call):
        """The rule of the call's root execution, if it has one."""
        started = self.executions.get((call.tenant, lineage(call)[0]))
        if started and started.budget:
            return started.budget
        candidates = [budget for budget in self.budgets.values() if governs(budget)]
        own = [each for each in candidates if call.workflow in each.match.get("workflow", ())]
        return next(map(asdict, own or [each for each in candidates if not each.match]), None)

    def starting(self, call, execution):
        """What an execution of this call would keep, if it started now."""
        governing = self.governing(call)
        if execution == lineage(call)[0]:
            others = {
                name: asdict(budget)
                for name, budget in self.budgets.items()
                if budget.scope in ("execution", "caller")
            }
            return Execution(governing, None, others)
        limits = {f"max_{m}": governing and governing[f"child_max_{m}"] for m in AMOUNTS[:2]}
        return Execution(run=self.tightened(call, None, limits))

    def tightened(self, call, rule, limits):
        """A limit from code: hard, and pausing only where its execution's budget does."""
        least = {}
        for name in LIMITS:
            given = [each.get(name) for each in (rule or {}, limits)]
            least[name] = min((each for each in given if each is not None), default=None)
        if all(each is None for each in least.values()):
            return None
        pauses = (self.governing(call) or {}).get("action") == "pause"
        return least | {"name": "run", "enforce": "hard", "action": "pause" if pauses else "stop"}

    def start(self, call):
        for execution in lineage(call):
            if (call.tenant, execution) not in self.executions:
                self.executions[call.tenant, execution] = self.starting(call, execution)

    def rules(self, call, at, newcomer=None):
        """Each rule on this call, with the events and holds that count against it."""
        family = lineage(call)
        for level, name in enumerate(family):
            execution = self.executions.get((call.tenant, name))
            execution = execution or (name == call.execution and newcomer) or Execution()

            def inside(item, name=name):
                return item.call.tenant == call.tenant and name in lineage(item.call)

            for rule in (None if level else self.governing(call), execution.run):
                if rule:
                    where = ("", call.tenant, name, None, None)
                    yield self._applied(rule, where, inside, len(family) - 1 - level)
        for budget in self.budgets.values():
            if not governs(budget) and (where := account(budget, call, at)):
                yield self._of_budget(budget, where, call)

    def rule_now(self, name, where, call, at):
        """The rule that once applied to this call on this account, or None if it is gone."""
        if not where[0]:
            rules = self.rules(call, at)
            return next(
                (each for each in rules if (each.name, each.account) == (name, where)), None
            )
        return (name in self.budgets and self._of_budget(self.budgets[name], where, call)) or None

    def _of_budget(self, budget, where, call):
        root = self.executions.get((call.tenant, lineage(call)[0])) if call.execution else None
        rule = root.others.get(budget.name, asdict(budget)) if root else asdict(budget)

        def beside(item):
            return account(budget, item.call, item.at) == where

        return self._applied(self._for_key(rule, where), where, beside, len(call.ancestors))

    def _for_key(self, rule, where):
        name, tenant, key = where[:3]
        own = self.keys.get((name, tenant, key)) or self.keys.get((name, "", key))
        if own is None:
            return rule
        if own.exempt:
            return rule | dict.fromkeys(LIMITS) | {"action": "none"}
        return rule | {name: given for name, given in asdict(own).items() if given is not None}

    def _applied(self, rule, where, counts, depth):
        events = [event for event in self.events if counts(event)]
        holds = [hold for hold in self.holds.values() if counts(hold)]
        gauges = []
        for measure in AMOUNTS:
            if (standing := rule[f"max_{measure}"]) is not None:
                granted = sum(more for *to, more in self.grants if to == [where, measure])
                gauge = SimpleNamespace(measure=measure, standing=standing)
                gauge.limit, gauge.spent = standing + granted, _sum(events, measure)
                gauge.held = _sum((hold for hold in holds if not hold.unsettled), measure)
                gauge.unsettled = _sum((hold for hold in holds if hold.unsettled), measure)
                gauges.append(gauge)
        return SimpleNamespace(
            **rule,
            account=where,
            key=where[2],
            gauges=gauges,
            depth=depth,
            live=sum(not hold.unsettled for hold in holds),
            in_flight=sum(not (hold.unsettled or hold.waiting) for hold in holds),
        )

    def stopped(self, call):
        keys = [("tenant", call.tenant), ("thread", call.thread)]
        keys += [("execution", execution) for execution in lineage(call)]
        return any((scope, call.tenant, key) in self.stops for scope, key in keys)


def _alike(one, other, *fields):
    return one and other and all(getattr(one, name) == getattr(other, name) for name in fields)


def _sum(items, measure):
    return sum(getattr(item, measure) or 0 for item in items)
