"""What one transaction has loaded, and what it has changed."""

from datetime import datetime
from decimal import Decimal

import msgspec

from costbook.core.answers import Approval, BudgetState, Notice
from costbook.core.attributes import Attributes
from costbook.core.budgets import NO_LIMITS, RUN_LIMIT, Limits, Rule
from costbook.core.config import Config
from costbook.core.counters import Counter, Gauge, Hold, Notes
from costbook.core.events import Identity
from costbook.core.money import ZERO
from costbook.core.periods import minute_of
from costbook.core.routing import Place, Route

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
        self.changed: dict[str, Place] = {}
        self.changed_holds: set[Identity] = set()
        self.released: list[Identity] = []
        self.executions: list[Execution] = []
        self.notices: list[Notice] = []
        self.approvals: list[tuple[Place, Approval]] = []

    @property
    def dirty(self) -> bool:
        return bool(self.changed or self.changed_holds or self.released or self.notices)

    def route_of(self, hold: Hold) -> Route:
        return self.config.router.route(hold, minute_of(hold.admitted_at))

    def change(self, place: Place) -> Counter:
        self.changed[place.id] = place
        return self.counters[place.id]

    def rules(self, place: Place) -> tuple[Rule, ...]:
        budget: Rule | None = place.budget
        if place.own:
            notes = self.counters[place.id].notes or _NO_NOTES
            rule = notes.budget
            if rule is None and budget:
                rule = self.config.rule_for(budget, place.tenant, place.key)
            if notes.run is None:
                return (rule,) if rule else ()
            return (rule, notes.run) if rule else (notes.run,)
        if budget is None or not place.key:
            return ()
        if place.root:
            pinned = (self.counters[place.root].notes or _NO_NOTES).others or {}
            budget = pinned.get(budget.name, budget)
        return (self.config.rule_for(budget, place.tenant, place.key),)

    def state(self, place: Place, rule: Rule, gauge: Gauge) -> BudgetState:
        measure, limit, spent, unsettled, held = gauge
        return BudgetState(
            rule.name,
            place.scope,
            place.key,
            measure,
            Decimal(limit),
            Decimal(spent),
            rule.action,
            place.tenant,
            place.budget.period if place.budget else "none",
            place.period.end,
            Decimal(held) if held else ZERO,
            Decimal(unsettled) if unsettled else ZERO,
        )

    def states(self, place: Place) -> list[BudgetState]:
        counter = self.counters[place.id]
        return [
            self.state(place, rule, gauge)
            for rule in self.rules(place)
            for gauge in counter.gauges(rule)
        ]

    def open_executions(self, call: Attributes, route: Route, at: datetime) -> None:
        """Register the executions that this call is the first sign of, and pin their amounts."""
        lineage = call.lineage
        for depth, execution in enumerate(lineage):
            place = route[depth]
            if place.id not in self.absent or place.id in self.changed:
                continue
            self.change(place).notes = self.opening_notes(route, depth)
            self.executions.append(
                Execution(
                    call.tenant,
                    execution,
                    place.id,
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
            return Notes(governing, None, self.config.pinned or None)
        if governing is None:
            return Notes()
        default = Limits(governing.child_max_usd, governing.child_max_tokens)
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

    def _governing(self, root: Place) -> Rule | None:
        for rule in self.rules(root):
            if rule.name != RUN_LIMIT:
                return rule.rule()
        return None

    def put_hold(self, hold: Hold, route: Route) -> None:
        identity = hold.tenant, hold.id
        self.holds[identity] = hold
        self.changed_holds.add(identity)
        for place in route:
            self.change(place).carry(hold, 1)

    def take_hold(self, identity: Identity) -> Hold | None:
        """Take a hold off its counters, for good unless it is put back."""
        hold = self.holds.pop(identity, None)
        if hold is not None:
            self.changed_holds.add(identity)
            for place in self.route_of(hold):
                self.change(place).carry(hold, -1)
        return hold

    def alter_hold(self, identity: Identity, **changes: object) -> None:
        if hold := self.take_hold(identity):
            self.put_hold(msgspec.structs.replace(hold, **changes), self.route_of(hold))
