"""After a run through the gateways: the provider's own bill against the ledger."""

import json
from collections import Counter, defaultdict
from decimal import Decimal

from tests.faults.audit import Audit
from tests.faults.gateway_callers import MAX_OUTPUT_TOKENS, MODELS, id_in
from tests.support.provider import models

CAPS_USD = {"user": Decimal("0.35"), "execution": Decimal("0.15")}
BUDGETS = f"""
[budgets.user]
scope = "user"
period = "none"
max_usd = {CAPS_USD["user"]}

[budgets.execution]
scope = "execution"
max_usd = {CAPS_USD["execution"]}
"""
_MOST_INPUT_TOKENS = 1000


def holds_by_call(stack):
    bodies = [json.loads(body) for (body,) in stack.sql("select body from costbook.holds")]
    return {each["thread"]: Decimal(each["usd"]) for each in bodies}


def audit(stack, provider, calls):
    outcomes = Counter(call.outcome for call in calls)
    billed, booked, held = defaultdict(list), defaultdict(list), holds_by_call(stack)
    for request in provider.traffic:
        if request.cost_usd:
            billed[id_in(request.body)].append(request.cost_usd)
    query = "select thread, id, cost_usd, cost_source = 'estimate' from finance.usage"
    for thread, *entry in stack.sql(query):
        booked[thread].append(tuple(entry))
    result = Audit(
        events=sum(map(len, booked.values())),
        admitted=len(provider.traffic),
        refused=outcomes["refused"],
        failed=outcomes["failed"],
        unsettled=len(held),
    )
    bills = Counter({id: sum(costs) for id, costs in billed.items()})
    counted = Counter({id: sum(usd for _, usd, _ in each) for id, each in booked.items()})
    counted.update(held)

    answered = [call for call in calls if call.outcome == "answered"]
    result.require(
        "lost", (c.id for c in answered if (c.event_id, bills[c.id], False) not in booked[c.id])
    )
    result.require("doubled", {id for id, each in (*booked.items(), *billed.items()) if each[1:]})
    exact = ((id, usd) for id, each in booked.items() for _, usd, guess in each if not guess)
    result.require("invented or altered", (id for id, usd in exact if usd != bills[id]))
    # Without its answer a call may be an estimate, or still held, but it must count in full.
    result.require("paid for and not counted", (id for id in bills if counted[id] < bills[id]))

    spent, used = _by_cap(calls, bills), _by_cap(calls, counted)
    over = {key: usd - CAPS_USD[key[0]] for key, usd in spent.items() if usd > CAPS_USD[key[0]]}
    result.over_usd = sum(over.values(), Decimal(0))
    result.require("over a hard cap", over)
    refused = (call for call in calls if call.outcome == "refused")
    result.require("falsely refused", (call.id for call in refused if _fits(call, used)))
    result.require("left held", held.keys() - {c.id for c in calls if c.outcome == "cut"})
    result.require("held after its record", (id for id in held if booked[id]))
    result.verify(stack)
    return result


def _caps(call):
    return [(scope, getattr(call, scope)) for scope in CAPS_USD]


def _by_cap(calls, usd_by_call):
    totals = Counter()
    for call in calls:
        for key in _caps(call):
            totals[key] += usd_by_call[call.id]
    return totals


def _fits(call, used):
    most_usd = models.MODELS[MODELS[call.api]].cost_usd(_MOST_INPUT_TOKENS, 0, MAX_OUTPUT_TOKENS)
    return all(used[key] + most_usd <= CAPS_USD[key[0]] for key in _caps(call))
