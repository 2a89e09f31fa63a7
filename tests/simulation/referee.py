"""Drives the real decision code, and holds each of its replies against the model."""

from collections import Counter
from copy import copy
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

from costbook.core.admission.approvals import Choice
from costbook.core.admission.requests import Admit, Check, Release, Renew
from costbook.core.budgets.config import Setting
from costbook.core.budgets.plan import Plan
from costbook.core.errors import InvalidInputError
from costbook.core.faults import FaultsError
from costbook.core.ledger.events import Entry
from costbook.sdk.testing.memory_ledger import MemoryLedger
from tests.simulation.model import AMOUNTS, Item, Model, period

# From the gravest down.
VERDICTS = ("exhausted", "refused", "paused", "next period", "busy")
_MEASURES = (*AMOUNTS, "in_flight", "depth")
_PER_EXECUTION = ("execution", "caller")
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_CLOSED = ("refused", "hold.closed", False)
_STOPPED = ("refused", "limit.stopped", True)
_ALLOWED = ("allowed", None, False)


class Obstacle(NamedTuple):
    verdict: str
    measure: str
    limit: object
    spent: object
    room: object
    rule: object

    @property
    def rank(self):
        return VERDICTS.index(self.verdict), _MEASURES.index(self.measure), max(self.room, 0)

    @property
    def reply(self):
        """Outcome, code, and whether calls in flight must stop."""
        code = "limit.budget" if self.measure == "usd" else f"limit.{self.measure}"
        return {
            "exhausted": ("refused", code, True),
            "refused": ("refused", code, False),
            "paused": ("paused", "budget.paused", False),
            "next period": ("busy", "wait.period", False),
            "busy": ("busy", "wait.holds", False),
        }[self.verdict]


class Paused(NamedTuple):
    approval: object
    obstacle: Obstacle
    call: object
    at: object
    budget: object  # as it was then; None for an execution's own limits

    def has_expired(self, now):
        if self.budget is None or now < self.at:
            return False
        return self.obstacle.rule.account[-1] != period(
            self.budget.period, self.budget.timezone, now
        )


class Referee:
    def __init__(self, real=None):
        self.real, self.model = real or MemoryLedger(), Model()
        self.approvals = {}  # the undecided ones, by account
        self.seen = Counter()
        self._recorded = {}

    def configure(self, kind, name, value, now):
        model = self.model
        if kind == "stop":
            self.real.configure([Setting(kind, name, value)], now)
            (model.stops.discard if value is None else model.stops.add)(name)
            return
        plan = Plan(self.real.config, now)
        plan.put(kind, name, value)
        try:
            self.real.carry_out(plan)
        except FaultsError:
            assert value.period != model.budgets[value.name].period
            assert any(account[0] == value.name for account, *_ in model.grants)
            self.seen["grants.in_use"] += 1
            return
        if kind == "budget":
            model.set_budget(name[0], value, now)
        else:
            model.keys[name] = value
        if plan.settings:
            self._check_withdrawals(now)

    def _check_withdrawals(self, now):
        undecided = {approval.id for approval in self.real.pending(_LONG_AGO)}
        for account, paused in list(self.approvals.items()):
            was, budget = paused.budget, self.model.budgets.get(account[0])
            stays = paused.approval.id in undecided
            # A new time zone moves some periods' ends and not others, so either answer stands.
            if not (
                paused.has_expired(now) or (was and budget and was.timezone != budget.timezone)
            ):
                assert stays == self._is_needed(paused), paused
            if not stays or (was and not (budget and budget.period == was.period)):
                del self.approvals[account]
                self.seen["withdrawn"] += not stays

    def _is_needed(self, paused):
        rule, gauge = self._limit_now(paused)
        if (
            not gauge
            or rule.action != "pause"
            or (paused.budget and paused.budget.period != self.model.budgets[rule.name].period)
        ):
            return False
        room = gauge.limit - gauge.spent - gauge.unsettled
        return room <= 0 or room < paused.approval.needed

    def _limit_now(self, paused):
        was, measure = paused.obstacle.rule, paused.obstacle.measure
        rule = self.model.rule_now(was.name, was.account, paused.call, paused.at)
        return rule, rule and next((each for each in rule.gauges if each.measure == measure), None)

    def ask(self, requests, now):
        replies = self.real.answer(list(map(copy, requests)), now)
        judges = {Check: self._check, Admit: self._admit, Renew: self._renew}
        for request, reply in zip(requests, replies, strict=True):
            if isinstance(request, Release):
                self.model.holds.pop((request.tenant, request.id), None)
                self.model.closed.add((request.tenant, request.id))
                expected = _ALLOWED
            else:
                expected = judges[type(request)](request, reply, now)
            assert (reply.outcome, reply.code, reply.aborts) == expected, (request, reply)
            self.seen[reply.code] += 1
        return replies

    def record(self, events, now):
        model, told = self.model, len(self.real.notices)
        answer = self.real.record(list(map(copy, events)), now)
        fresh, room = [], set()
        for event, receipt in zip(events, answer.receipts, strict=True):
            identity = event.tenant, event.id
            if first := self._recorded.get(identity):
                expected = "duplicate" if first[0] == event else "conflict"
            else:
                hold = model.holds.pop(identity, None)
                at = hold.at if hold else min(event.occurred_at or now, now)
                usd = hold.usd if hold and event.cost_usd is None else event.cost_usd
                item = Item(event, at, usd, event.input_tokens + event.output_tokens)
                model.start(event)
                room |= {name for name, full in self._stopping(item) if not full}
                model.events.append(item)
                model.closed.add(identity)
                first, expected = self._recorded.setdefault(identity, (event, usd)), "recorded"
                fresh.append((item, receipt))
            assert receipt.status == expected, (event, receipt)
            assert receipt.cost_usd == (None if expected == "conflict" else first[1]), event
            self.seen[expected] += 1
        announced = {
            (notice.state.budget, notice.state.key, notice.state.measure)
            for notice in self.real.notices[told:]
            if notice.kind == "exhausted"
        }
        for item, receipt in fresh:
            states = [answer.budgets[index] for index in receipt.budgets or ()]
            _assert_states(states, model.rules(item.call, item.at))
            for name, full in self._stopping(item, with_calls=True):
                if full and name in room:
                    assert name[:3] in announced, f"calls in flight were not told of {name}"
                    self.seen["abort"] += 1

    def correct(self, item, usd, now):
        """Change an event's cost by `usd`."""
        entry = Entry(*item.call.attribute_values(), id="c", kind="adjustment", calls=0)
        entry.cost_usd, entry.cost_source, entry.corrects = usd, "tool", item.call.id
        entry.occurred_at = entry.counted_at = item.at
        self.real.append([entry], now)
        self.model.events.append(Item(item.call, item.at, usd, 0, 0))

    def lapse(self, now):
        self.real.lapse(now)
        for hold in self.model.holds.values():
            hold.unsettled |= hold.lease_until <= now
        lapsed = {name for name, hold in self.real.holds.items() if hold.unsettled}
        assert lapsed == {name for name, hold in self.model.holds.items() if hold.unsettled}
        self.seen["unsettled"] += len(lapsed)

    def approve(self, account, amount, now):
        """No amount rejects."""
        paused = self.approvals[account]
        choice = Choice(paused.approval.id, bool(amount), amount or None)
        if paused.has_expired(now):
            with pytest.raises(InvalidInputError, match="already expired"):
                self.real.approve(choice, now)
            self.seen["expired"] += 1
            return
        self.real.approve(choice, now)
        del self.approvals[account]
        _, gauge = self._limit_now(paused)
        if amount:
            self.model.grants.append((account, gauge.measure, amount))
        else:
            self.model.rejections[account, gauge.measure] = gauge.limit
        self.seen["granted" if amount else "rejected"] += 1

    def _stopping(self, item, with_calls=False):
        for rule in self.model.rules(item.call, item.at):
            if rule.action == "stop" and (rule.live or not with_calls):
                for gauge in rule.gauges:
                    name = rule.name, rule.key, gauge.measure, rule.account
                    yield name, gauge.spent >= gauge.limit

    def _check(self, check, reply, now):
        model, identity = self.model, (check.tenant, check.execution)
        if model.stopped(check):
            return _STOPPED
        execution = None
        if check.start is not None:
            execution = model.executions.get(identity) or model.starting(check, check.execution)
            limits = {name: getattr(check.start, name) for name in check.start.__struct_fields__}
            execution.run = model.tightened(check, execution.run, limits)
            if reply.outcome == "paused" and reply.binding.scope in _PER_EXECUTION:
                model.start(check)  # with its parents, whose own limits the reply may then name
                model.executions[identity].run = execution.run
        rules = list(model.rules(check, now, execution))
        assert reply.remaining_usd == _remaining(rules), (check, reply)
        obstacle = _binding(self._obstacles(rules, None), reply)
        if obstacle and not check.quiet:
            self._pause(check, obstacle, reply, now)
        if execution and (not obstacle or identity in model.executions):
            model.start(check)
            model.executions[identity].run = execution.run
        if check.detail:
            _assert_states(reply.budgets, model.rules(check, now, execution))
        return obstacle.reply if obstacle else _ALLOWED

    def _admit(self, call, reply, now):
        model, identity = self.model, (call.tenant, call.id)
        if identity in model.holds:
            return _ALLOWED
        if identity in model.closed:
            return _CLOSED
        if model.stopped(call):
            return _STOPPED
        if parent := model.holds.get((call.tenant, call.parent)):
            parent.waiting = True
        newcomer = model.starting(call, call.execution) if call.execution else None
        rules = list(model.rules(call, now, newcomer))
        assert reply.remaining_usd in (None, _remaining(rules)), (call, reply)

        def obstacles(output_tokens):
            tokens = call.input_tokens + output_tokens
            return self._obstacles(rules, {"usd": call.max_usd or 0, "tokens": tokens, "calls": 1})

        def hopeless(output_tokens):
            return any(each.verdict in VERDICTS[:3] for each in obstacles(output_tokens))

        output = call.max_output_tokens or 0
        if call.model and call.min_output_tokens is not None and hopeless(output):
            shorter = range(max(call.min_output_tokens, 1), output)
            output = max((tokens for tokens in shorter if not hopeless(tokens)), default=output)
        enforced = [rule for rule in rules if rule.action not in ("warn", "none")]
        hard_money = any(r.enforce == "hard" and r.max_usd is not None for r in enforced)
        if call.max_usd is None and hard_money and not hopeless(output):
            return "refused", "price.unknown", False
        if obstacle := _binding(obstacles(output), reply):
            self._pause(call, obstacle, reply, now)
            return obstacle.reply
        if call.unreceipted and any(rule.enforce == "soft" for rule in enforced):
            return "busy", "wait.receipts", False
        lowered = output if output != (call.max_output_tokens or 0) else None
        assert (reply.held_usd, reply.max_output_tokens) == (call.max_usd, lowered), (call, reply)
        self.seen["lowered"] += lowered is not None
        model.start(call)
        lease_until = now + timedelta(seconds=call.lease_seconds)
        model.holds[identity] = Item(call, now, call.max_usd, call.input_tokens + output, 1)
        model.holds[identity].lease_until = lease_until
        return _ALLOWED

    def _renew(self, renew, reply, now):
        if (hold := self.model.holds.get((renew.tenant, renew.id))) is None:
            return _CLOSED
        hold.unsettled = False
        hold.lease_until = max(hold.lease_until, now + timedelta(seconds=renew.lease_seconds))
        if self.model.stopped(hold.call):
            return _STOPPED
        obstacles = self._obstacles(self.model.rules(hold.call, hold.at), None)
        obstacle = _binding([each for each in obstacles if each.verdict == "exhausted"], reply)
        return obstacle.reply if obstacle else _ALLOWED

    def _pause(self, call, obstacle, reply, now):
        if obstacle.verdict == "paused":
            account = obstacle.rule.account
            if not account[0] or self.model.budgets[account[0]].scope in _PER_EXECUTION:
                self.model.start(call)  # the execution must exist to be granted more
            paused = Paused(reply.approval, obstacle, call, now, self.model.budgets.get(account[0]))
            opened = self.approvals.setdefault(account, paused)
            assert reply.approval.id == opened.approval.id, "a second approval for one counter"

    def _obstacles(self, rules, need):
        found = []
        for rule in rules:
            if rule.action in ("warn", "none"):
                continue
            for gauge in rule.gauges:
                needed = need[gauge.measure] if need and rule.enforce == "hard" else 0
                used = gauge.spent + gauge.unsettled
                if used >= gauge.limit or used + needed > gauge.limit:
                    verdict = self._verdict(rule, gauge, needed)
                elif needed and used + gauge.held + needed > gauge.limit:
                    verdict = "busy"
                else:
                    continue
                amounts = gauge.limit, gauge.spent, gauge.limit - used
                found.append(Obstacle(verdict, gauge.measure, *amounts, rule))
            if need and (most := rule.max_in_flight) is not None and rule.in_flight >= most:
                verdict = "busy" if most else "refused"
                found.append(Obstacle(verdict, "in_flight", most, rule.in_flight, 0, rule))
            if rule.max_depth is not None and rule.depth > rule.max_depth:
                found.append(Obstacle("refused", "depth", rule.max_depth, rule.depth, 0, rule))
        return found

    def _verdict(self, rule, gauge, needed):
        if rule.action == "stop":
            return "exhausted" if gauge.spent >= gauge.limit else "refused"
        if rule.action == "pause":
            rejected = self.model.rejections.get((rule.account, gauge.measure)) == gauge.limit
            return "refused" if rejected else "paused"
        resets = rule.account[-1] is not None
        return "next period" if resets and gauge.standing >= max(needed, 1e-9) else "refused"


def _binding(obstacles, reply):
    """The gravest obstacle. Between equals, the reply may name any."""
    if not obstacles:
        return None
    gravest = [each for each in obstacles if each.rank == min(other.rank for other in obstacles)]
    state = reply.binding
    assert state, (reply, gravest)
    for each in gravest:
        named = each.rule.name, each.rule.key, each.measure, each.limit, each.spent
        if named == (state.budget, state.key, state.measure, state.limit, state.spent):
            return each
    raise AssertionError(f"{reply} names none of {gravest}")


def _remaining(rules):
    rooms = [
        max(gauge.limit - gauge.spent - gauge.unsettled, 0)
        for rule in rules
        for gauge in rule.gauges
        if gauge.measure == "usd" and rule.action not in ("warn", "none")
    ]
    return min(rooms, default=None)


def _assert_states(states, rules):
    def amounts(each):
        return each.measure, each.limit, each.spent, each.held, each.unsettled

    expected = [(rule.name, rule.key, *amounts(gauge)) for rule in rules for gauge in rule.gauges]
    given = [(each.budget, each.key, *amounts(each)) for each in states]
    assert sorted(given) == sorted(expected), (given, expected)
