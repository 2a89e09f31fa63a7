"""Workers, operators, clocks and an unreliable network, all from one seed."""

import itertools
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from msgspec.structs import replace

from costbook.core.admission.requests import Admit, Check, Release, Renew
from costbook.core.attributes import Attributes
from costbook.core.budgets.config import Stop
from costbook.core.budgets.model import Budget, KeyRule, Limits
from costbook.core.ledger.events import Event
from tests.simulation.model import governs
from tests.simulation.referee import Referee

# Just before: a new year, a new quarter and week, and clocks going forward and back.
_STARTS = ("2026-12-31T22:57", "2024-03-31T00:57", "2024-06-30T23:57", "2026-11-01T05:57")
_ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Pacific/Auckland")
_PERIODS = ("minute", "hour", "day", "week", "month", "quarter", "year", "none")
_ACTIONS = ("stop", "stop", "stop", "pause", "pause", "wait", "warn", "none")
_TENANTS = ("a", "a", "b")
_MODELS = (("openai", "gpt-4.1"), ("anthropic", "claude-sonnet-4-5"))
# The same few values everywhere, so that keys which must stay apart would collide.
_VALUES = ("a", "b")
_OPTIONAL = ("user", "agent", "thread", "caller")
_SCOPES = ("app", "tenant", "workflow", *_OPTIONAL, "provider", "model", "service", "tag:team")
_MATCHED = ("app", "tenant", "user", "tag:team")


class World:
    def __init__(self, seed, ledger=None):
        self.random, self.referee = random.Random(seed), Referee(ledger)
        self.clock = datetime.fromisoformat(self.random.choice(_STARTS)).replace(tzinfo=UTC)
        self.requests, self.events = [], []  # on their way
        self.open_calls = []
        self._numbers = itertools.count()
        self._generation = 0  # of executions

    def run(self, steps):
        for _ in range(self.random.randint(1, 4)):
            self.add_budget()
        weights = {
            self.begin_call: 24,
            self.end_call: 12,
            self.check: 8,
            self.renew: 5,
            self.record_unheld: 3,
            self.deliver_requests: 18,
            self.deliver_events: 10,
            self.pass_time: 7,
            self.lapse: 2,
            self.correct: 2,
            self.approve: 5,
            self.add_budget: 0.5,
            self.change_budget: 4,
            self.set_key: 1,
            self.stop: 1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()

    @property
    def now(self):
        """By the clock of whichever replica or worker is acting."""
        self.clock += timedelta(microseconds=1)  # an approval's id is made from the time
        return self.clock + timedelta(seconds=self.pick(0, 0, 0, -45, 2, 70))

    def pick(self, *choices):
        return self.random.choice(choices)

    def sometimes(self, chance, value):
        return value if self.random.random() < chance else None

    def usd(self, most):
        """Few distinct amounts, so that limits are often met exactly."""
        return Decimal(self.random.randint(0, most)) / 10

    def limits(self):
        return {
            "max_usd": self.sometimes(0.7, self.usd(40)),
            "max_tokens": self.sometimes(0.3, self.random.randint(0, 90)),
            "max_calls": self.sometimes(0.2, self.random.randint(0, 15)),
            "max_in_flight": self.sometimes(0.15, self.random.randint(0, 4)),
            "max_depth": self.sometimes(0.1, self.random.randint(0, 2)),
        }

    def rule(self):
        return self.limits() | {
            "action": self.pick(*_ACTIONS),
            "enforce": self.pick("hard", "hard", "soft"),
            "child_max_usd": self.sometimes(0.3, self.usd(15)),
            "child_max_tokens": self.sometimes(0.1, 25),
        }

    def match(self):
        return self.sometimes(0.3, {self.pick(*_MATCHED): (self.pick(*_VALUES),)}) or {}

    def call(self):
        fields = {name: self.pick(None, *_VALUES, "a") for name in _OPTIONAL}
        fields |= {"app": self.pick(*_VALUES), "tenant": self.pick(*_TENANTS)}
        fields["tags"] = self.sometimes(0.6, {"team": self.pick(*_VALUES)})
        workflow = fields["workflow"] = self.pick(None, *_VALUES)
        root = f"{workflow}{self._generation - self.pick(0, 0, 1)}"
        family = [root, f"{root}/{self.pick(*_VALUES)}"]
        if family := [*family, f"{family[1]}/c"][: self.pick(0, 1, 1, 2, 2, 3)]:
            fields["ancestors"], fields["execution"] = tuple(family[:-1]), family[-1]
        if self.pick(True, False):
            fields["provider"], fields["model"] = self.pick(*_MODELS)
        else:
            fields["service"] = self.pick(*_VALUES)
        return Attributes(**fields)

    def begin_call(self):
        call = Admit(*self.call().attribute_values(), id=str(next(self._numbers)))
        call.max_usd = self.usd(8) if call.model else self.sometimes(0.9, self.usd(8))
        call.lease_seconds, call.unreceipted = self.pick(5, 30, 600), self.random.random() < 0.1
        if call.model:
            call.input_tokens, call.max_output_tokens = self.pick(0, 3, 9), self.pick(0, 5, 30)
            call.min_output_tokens = self.pick(None, 0, 4)
        if self.open_calls:
            call.parent = self.sometimes(0.15, self.pick(*self.open_calls).id)
        self.requests.append(call)
        if self.random.random() < 0.05:  # given up on, perhaps before it arrives
            self.requests.append(Release(call.id, call.tenant))

    def end_call(self):
        if self.open_calls:
            call = self.open_calls.pop(self.random.randrange(len(self.open_calls)))
            ending = self.pick(*["paid"] * 7, "failed", "died")
            if ending == "failed":
                self.requests.append(Release(call.id, call.tenant))
            elif ending == "paid":
                self._spend(call, call.id, self.pick(call.max_usd, self.usd(9)))

    def record_unheld(self):
        """Under a new id, or one that a call or an earlier event may have."""
        self._spend(self.call(), f"u{self.pick(next(self._numbers), 0)}", self.usd(15))

    def _spend(self, call, id, usd):
        event = Event(*call.attribute_values(), id=id)
        event.cost_usd = usd if call.model else self.sometimes(0.9, usd)
        if call.model:
            event.input_tokens, event.output_tokens = self.pick(0, 3, 9), self.pick(0, 5)
        event.occurred_at = self.pick(None, self.now, self.now + timedelta(days=self.pick(-1, 9)))
        self.events.append(event)

    def check(self):
        check = Check(*self.call().attribute_values(), detail=True)
        if check.execution and self.pick(True, False):
            check.start = Limits(**self.sometimes(0.5, self.limits()) or {})
        else:
            check.quiet = self.pick(True, False)
        self.requests.append(check)

    def renew(self):
        if self.open_calls:
            call = self.pick(*self.open_calls)
            self.requests.append(Renew(call.id, call.tenant, call.lease_seconds))

    def _arrivals(self, waiting):
        """Some of them, in any order; a few come again later."""
        self.random.shuffle(waiting)
        arrived = waiting[: self.random.randint(1, 5)]
        waiting[: len(arrived)] = [each for each in arrived if self.random.random() < 0.2]
        return arrived

    def deliver_requests(self):
        requests = self._arrivals(self.requests)
        for request, reply in zip(requests, self.referee.ask(requests, self.now), strict=True):
            if isinstance(request, Admit) and reply.allowed and request not in self.open_calls:
                self.open_calls.append(request)
            elif reply.outcome == "busy" and self.pick(True, False):
                self.requests.append(request)

    def deliver_events(self):
        self.referee.record(self._arrivals(self.events), self.now)

    def pass_time(self):
        self.clock += timedelta(seconds=self.pick(1, 5, 20, 20, 60, 60, 3600, 86_400))
        self._generation += self.random.random() < 0.2

    def lapse(self):
        self.referee.lapse(self.now)

    def correct(self):
        if events := self.referee.model.events:
            event = self.pick(*events)
            self.referee.correct(event, self.pick(-abs(event.usd or 0), self.usd(5)), self.now)

    def approve(self):
        if self.referee.approvals:
            account = self.pick(*list(self.referee.approvals)[-3:])
            self.referee.approve(account, self.pick(0, 1, 3), self.now)

    def add_budget(self):
        name, scope = f"b{next(self._numbers)}", self.pick(*_SCOPES, *["execution"] * 4)
        budget = Budget(**self.rule(), name=name, scope=scope, match=self.match())
        if governs(budget):  # there is one default, and one for a workflow
            match = self.pick({}, {"workflow": ("a",)})
            budget = replace(budget, name=f"execution-{len(match)}", match=match)
        elif scope not in ("execution", "caller"):
            budget = replace(budget, period=self.pick(*_PERIODS), timezone=self.pick(*_ZONES))
        self.referee.configure("budget", (budget.name,), budget, self.now)

    def change_budget(self):
        if not (budgets := self.referee.model.budgets):
            return self.add_budget()
        budget = replace(self.pick(*budgets.values()), since=None)
        changes = [self.rule(), {"max_usd": self.usd(60)}, {"timezone": self.pick(*_ZONES)}]
        if budget.scope != "execution":
            changes += [{"match": self.match()}] * 2
        if budget.scope not in ("execution", "caller"):
            changes.append({"period": self.pick(*_PERIODS)})
        changed = self.sometimes(0.93, replace(budget, **self.pick(*changes)))
        self.referee.configure("budget", (budget.name,), changed, self.now)

    def set_key(self):
        budgets = self.referee.model.budgets.values()
        if names := [each.name for each in budgets if each.scope not in ("execution", "caller")]:
            name = self.pick(*names), self.pick("", *_TENANTS), self.pick(*_VALUES)
            own = KeyRule(**self.limits(), action=self.pick(None, *_ACTIONS))
            self.referee.configure(
                "key", name, self.pick(own, KeyRule(exempt=True), None), self.now
            )

    def stop(self):
        if stops := sorted(self.referee.model.stops):
            return self.referee.configure("stop", stops[0], None, self.now)
        call, scope = self.call(), self.pick("tenant", "thread", "execution", "execution")
        if key := getattr(call, scope):
            self.referee.configure("stop", (scope, call.tenant, key), Stop("test"), self.now)
