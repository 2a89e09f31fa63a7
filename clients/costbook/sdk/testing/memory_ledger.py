"""A whole ledger in memory, on the same decision code as the real one. Time is passed in."""

from collections import Counter as Tally
from collections.abc import Iterable, Sequence
from datetime import datetime
from types import SimpleNamespace

from costbook.core.admission import approvals
from costbook.core.admission.alerts import alert_thresholds
from costbook.core.admission.answers import Approval, Decision, Notice
from costbook.core.admission.approvals import ApprovalDecision, Choice, Pause
from costbook.core.admission.counters import Amounts, Counter, Hold
from costbook.core.admission.decide import decide, lapse, normalise
from costbook.core.admission.requests import Admit, Check, Release, Renew
from costbook.core.admission.worksheet import Execution, Worksheet
from costbook.core.attributes import Attributes, Identity
from costbook.core.budgets.config import Config, Setting
from costbook.core.budgets.plan import Plan, check_no_grant_is_lost
from costbook.core.budgets.routing import KEY_COLUMNS, CounterKey, Route, stored_counter_key
from costbook.core.ledger.booking import Known, count, sort_out, with_budgets
from costbook.core.ledger.events import Entry, Event, Rejected
from costbook.core.ledger.receipts import Receipts
from costbook.core.money import ZERO
from costbook.core.periods import minute_of


class MemoryLedger:
    def __init__(self) -> None:
        self.config = Config()
        self.entries: list[Entry] = []
        self.rejected: list[Rejected] = []
        self.counters: dict[str, Counter] = {}
        self.holds: dict[Identity, Hold] = {}
        self.notices: list[Notice] = []
        self._counter_keys: dict[str, CounterKey] = {}  # as they were when last written
        self._executions: dict[Identity, Execution] = {}
        self._approvals: dict[str, tuple[CounterKey, Approval]] = {}
        self._decisions: dict[str, ApprovalDecision] = {}
        self._grants: list[CounterKey] = []
        self._known: dict[Identity, Known | Entry] = {}
        self._closed: set[Identity] = set()

    def configure(self, settings: Iterable[Setting], now: datetime) -> None:
        """For settings that need no plan, such as a stop."""
        self.config = self.config.updated(self.config.revision + 1, settings)
        self.notices.append(Notice("changed", now, "settings were changed"))

    def carry_out(self, plan: Plan) -> None:
        now, losing = plan.now, plan.losing_grants
        active = (key.budget_name for key in self._grants if not key.period.has_ended(now))
        check_no_grant_is_lost(Tally(name for name in active if name in losing))
        self.configure(plan.settings, now)
        if plan.changes_limits:
            self._drop(plan.dropped)
            self._recount({budget.name for budget in plan.recounted}, now)
            self._withdraw_needless(now)
            self._alert_exhausted(plan)

    def answer(
        self, requests: Sequence[Check | Admit | Renew | Release], now: datetime
    ) -> list[Decision]:
        routes: list[Route] = []
        for request in requests:
            if isinstance(request, Attributes):
                normalise(request)
            routes.append(self._route(request, now) if isinstance(request, Attributes) else ())
        sheet = self._sheet(now, routes)
        decisions = [decide(sheet, *pair) for pair in zip(requests, routes, strict=True)]
        self._save(sheet)
        return decisions

    def record(self, items: Sequence[Event | Rejected], now: datetime) -> Receipts:
        receipts, entries, rejected = sort_out(items, self._known, self.holds, self.config, now)
        self.rejected += rejected
        sheet, routes = self.append(entries, now)
        fresh = iter(routes)
        pairs = ((each, next(fresh) if each.status == "recorded" else ()) for each in receipts)
        return with_budgets(sheet, pairs)

    def append(self, entries: Sequence[Entry], now: datetime) -> tuple[Worksheet, list[Route]]:
        """Events as booked, or corrections."""
        routes = [self._route(entry, entry.counted_at) for entry in entries]
        sheet = self._sheet(now, routes)
        count(sheet, entries, routes)
        self.entries += entries
        self._closed.update((each.tenant, each.id) for each in entries if each.kind == "usage")
        self._save(sheet)
        return sheet, routes

    def lapse(self, now: datetime) -> None:
        sheet = self._sheet(now, ())
        for identity in list(self.holds):
            lapse(sheet, identity)
        self._save(sheet)

    def pending(self, now: datetime) -> list[Approval]:
        return [pause.approval for pause in self._undecided() if pause.status(now) == "pending"]

    def approve(self, choice: Choice, now: datetime) -> None:
        found = self._pause(choice.id) if choice.id in self._approvals else None
        if pause := approvals.undecided(found, choice, now):
            sheet, key = self._sheet(now, [pause.route]), pause.counter_key
            decision = self._decisions[choice.id] = approvals.resolve(sheet, pause, choice)
            if decision.granted:
                self._grants.append(key)
            self._save(sheet)
            message = f"approval {choice.id} was {decision.status}"
            self.notices.append(Notice("changed", now, message, tenant=key.tenant))

    def _undecided(self) -> list[Pause]:
        return [self._pause(id) for id in self._approvals if id not in self._decisions]

    def _pause(self, id: str) -> Pause:
        key, approval = self._approvals[id]
        run = self._executions.get((key.tenant, key.within or ""))
        root, workflow = (run.root, run.workflow) if run else (None, None)
        route = self.config.router.route_to(self._current(key), root, workflow)
        return Pause(approval, route, self._decisions.get(id))

    def _current(self, key: CounterKey) -> CounterKey:
        row = SimpleNamespace(**dict(zip(KEY_COLUMNS, key.row, strict=True)))
        return stored_counter_key(key.id, row, self.config.budgets)

    def _route(self, call: Attributes, at: datetime) -> Route:
        return self.config.router.route(call, minute_of(at))

    def _sheet(self, now: datetime, routes: Iterable[Route]) -> Worksheet:
        sheet = Worksheet(self.config, now)
        sheet.holds, sheet.closed = self.holds, self._closed
        for route in (*routes, *map(sheet.route_of, self.holds.values())):
            for counter_key in route:
                if counter_key.id in self.counters:
                    sheet.counters[counter_key.id] = self.counters[counter_key.id]
                elif counter_key.id not in sheet.absent:
                    sheet.absent.add(counter_key.id)
                    sheet.counters[counter_key.id] = Counter(counter_key.id)
        return sheet

    def _save(self, sheet: Worksheet) -> None:
        self.counters |= {name: sheet.counters[name] for name in sheet.changed}
        self._counter_keys |= sheet.changed
        self._executions |= {(each.tenant, each.id): each for each in sheet.executions}
        self._approvals |= {approval.id: (key, approval) for key, approval in sheet.approvals}
        self.notices += sheet.notices

    def _keys_of(self, budgets: set[str]) -> list[CounterKey]:
        return [key for key in self._counter_keys.values() if key.budget_name in budgets]

    def _drop(self, budgets: set[str]) -> None:
        for key in self._keys_of(budgets):
            del self.counters[key.id], self._counter_keys[key.id]
        self._grants = [key for key in self._grants if key.budget_name not in budgets]

    def _recount(self, budgets: set[str], now: datetime) -> None:
        for key in self._keys_of(budgets):
            old = self.counters[key.id]
            self.counters[key.id] = fresh = Counter(key.id, notes=old.notes)
            fresh.grant(Amounts(old.granted_usd, old.granted_tokens, old.granted_calls))
        routes = [self._route(entry, entry.counted_at) for entry in self.entries]
        sheet = self._sheet(now, routes)
        for entry, route in zip(self.entries, routes, strict=True):
            tokens = entry.input_tokens + entry.output_tokens
            for key in route:
                if key.budget_name in budgets:
                    sheet.change(key).spend(entry.cost_usd or ZERO, tokens, entry.calls)
        for hold in self.holds.values():
            for key in sheet.route_of(hold):
                if key.budget_name in budgets:
                    sheet.change(key).carry(hold, 1)
        self._save(sheet)

    def _withdraw_needless(self, now: datetime) -> None:
        pauses = self._undecided()
        sheet = self._sheet(now, [pause.route for pause in pauses])
        withdrawn = approvals.withdraw_needless(sheet, pauses)
        self._decisions |= {each.approval: each for each in withdrawn}
        self._save(sheet)

    def _alert_exhausted(self, plan: Plan) -> None:
        changed = {budget.name for budget, _ in plan.new_limits}
        keys = tuple(map(self._current, self._keys_of(changed)))
        sheet = self._sheet(plan.now, [keys])
        for key in keys:
            if any(state.spent >= state.limit for state in sheet.states(key)):
                alert_thresholds(sheet, key)
        self._save(sheet)
