"""What one transaction has loaded, and what it has changed."""

from datetime import datetime
from decimal import Decimal

import msgspec

from costbook.core.admission.answers import Approval, BudgetState, Notice
from costbook.core.admission.counters import Counter, Gauge, Hold, Notes
from costbook.core.attributes import Attributes, Identity
from costbook.core.budgets.config import Config
from costbook.core.budgets.model import NO_LIMITS, RUN_LIMIT, Limits, Rule
from costbook.core.budgets.routing import CounterKey, Route
from costbook.core.money import ZERO
from costbook.core.periods import minute_of

_NO_NOTES = Notes()


class Execution(msgspec.Struct, omit_defaults=True, gc=False):
    tenant: str
    id: str
    counter: str
    root: str
    parent: str | None
    started_at: datetime
    app: str
    workflow: str | None
    user: str | None
    thread: str | None
    agent: str | None


class Worksheet:
    def __init__(self, config: Config, now: datetime) -> None:
        self.config = config
        self.now = now
        self.minute = minute_of(now)
        # Loaded. A counter that was asked for and does not exist yet is blank, and in `absent`.
        self.counters: dict[str, Counter] = {}
        self.absent: set[str] = set()
        self.holds: dict[Identity, Hold] = {}
        self.closed: set[Identity] = set()
        # To be saved.
        self.changed: dict[str, CounterKey] = {}
        self.changed_holds: set[Identity] = set()
        self.released: list[Identity] = []
        self.executions: list[Execution] = []
        self.tightened: list[CounterKey] = []  # executions that were resumed with a lower limit
        self.notices: list[Notice] = []
        self.approvals: list[tuple[CounterKey, Approval]] = []

    @property
    def dirty(self) -> bool:
        return bool(self.changed or self.changed_holds or self.released or self.notices)

    def route_of(self, hold: Hold) -> Route:
        return self.config.router.route(hold, minute_of(hold.admitted_at))

    def change(self, counter_key: CounterKey) -> Counter:
        self.changed[counter_key.id] = counter_key
        return self.counters[counter_key.id]

    def rules(self, counter_key: CounterKey) -> tuple[Rule, ...]:
        budget: Rule | None = counter_key.budget
        if counter_key.own:
            notes = self.counters[counter_key.id].notes or _NO_NOTES
            rule = notes.budget
            if rule is None and budget:
                rule = self.config.rule_for(budget, counter_key.tenant, counter_key.key)
            if notes.run is None:
                return (rule,) if rule else ()
            return (rule, notes.run) if rule else (notes.run,)
        if budget is None or not counter_key.key:
            return ()
        if counter_key.root:
            pinned = (self.counters[counter_key.root].notes or _NO_NOTES).others or {}
            budget = pinned.get(budget.name, budget)
        return (self.config.rule_for(budget, counter_key.tenant, counter_key.key),)

    def state(self, counter_key: CounterKey, rule: Rule, gauge: Gauge) -> BudgetState:
        return BudgetState(
            budget=rule.name,
            scope=counter_key.scope,
            key=counter_key.key,
            measure=gauge.measure,
            limit=Decimal(gauge.limit),
            spent=Decimal(gauge.spent),
            action=rule.action,
            tenant=counter_key.tenant,
            period=counter_key.budget.period if counter_key.budget else "none",
            resets_at=counter_key.period.end,
            held=Decimal(gauge.held) if gauge.held else ZERO,
            unsettled=Decimal(gauge.unsettled) if gauge.unsettled else ZERO,
        )

    def states(self, counter_key: CounterKey) -> list[BudgetState]:
        counter = self.counters[counter_key.id]
        return [
            self.state(counter_key, rule, gauge)
            for rule in self.rules(counter_key)
            for gauge in counter.gauges(rule)
        ]

    def open_executions(self, call: Attributes, route: Route, at: datetime) -> None:
        """Register those of the call's executions that are new, and pin their limits."""
        lineage = call.lineage
        for depth, execution in enumerate(lineage):
            counter_key = route[depth]
            if counter_key.id not in self.absent or counter_key.id in self.changed:
                continue
            self.change(counter_key).notes = self.opening_notes(route, depth)
            self.executions.append(
                Execution(
                    call.tenant,
                    execution,
                    counter_key.id,
                    lineage[0],
                    lineage[depth - 1] if depth else None,
                    at,
                    call.app,
                    call.workflow,
                    call.user,
                    call.thread,
                    call.agent if execution == call.execution else None,
                )
            )

    def opening_notes(self, route: Route, depth: int) -> Notes:
        governing = self._governing(route[0])
        if depth == 0:
            return Notes(budget=governing, others=self.config.pinned or None)
        if governing is None:
            return Notes()
        default = Limits(max_usd=governing.child_max_usd, max_tokens=governing.child_max_tokens)
        return Notes(run=self.run_rule(route, default))

    def run_rule(self, route: Route, limits: Limits) -> Rule | None:
        """A limit from code is hard. It pauses where its execution's budget does, else stops."""
        if limits == NO_LIMITS:
            return None
        rule = Rule(*msgspec.structs.astuple(limits))
        governing = self._governing(route[0])
        if governing is None or governing.action != "pause":
            return rule
        return msgspec.structs.replace(
            rule, action="pause", self_approve_usd=governing.self_approve_usd
        )

    def _governing(self, root: CounterKey) -> Rule | None:
        for rule in self.rules(root):
            if rule.name != RUN_LIMIT:
                return rule.rule()
        return None

    def put_hold(self, hold: Hold, route: Route) -> None:
        identity = hold.tenant, hold.id
        self.holds[identity] = hold
        self.changed_holds.add(identity)
        for counter_key in route:
            self.change(counter_key).carry(hold, 1)

    def take_hold(self, identity: Identity) -> Hold | None:
        """Take a hold off its counters, for good unless it is put back."""
        hold = self.holds.pop(identity, None)
        if hold is not None:
            self.changed_holds.add(identity)
            for counter_key in self.route_of(hold):
                self.change(counter_key).carry(hold, -1)
        return hold

    def alter_hold(self, identity: Identity, **changes: object) -> None:
        if hold := self.take_hold(identity):
            self.put_hold(msgspec.structs.replace(hold, **changes), self.route_of(hold))
