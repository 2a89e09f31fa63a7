"""SQL's idea of a counter's limit, held against the one that admission goes by."""

import contextlib
import random
from datetime import UTC, datetime

import pytest

from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.store.admission import grants
from costbook.store.budgets import fullest

SCOPES = {
    "plan": {"scope": "tenant", "period": "year"},
    "seat": {"scope": "user", "period": "year"},
    "model": {"scope": "service", "period": "none"},
    "job": {"scope": "execution"},
    "review": {"scope": "execution", "match": {"workflow": "review"}},
    "extra": {"scope": "execution", "match": {"app": "default"}},
    "tool": {"scope": "caller"},
}
NAMES = ("a", "b", "c")  # the same for every scope, so that keys which must stay apart would meet
VIEW = """
    select budget, coalesce(tenant, ''), key, action, limit_usd, limit_tokens, limit_calls
    from finance.budget_actuals
"""


async def make_history(desk, draw):
    """Gives the calls that were made."""
    calls, pick = [], draw.choice

    def limits():
        given = {f"max_{each}": draw.randrange(9) for each in ("usd", "tokens", "calls")}
        return dict(draw.sample(sorted(given.items()), draw.randint(1, 3)))

    async def set_budget():
        name = pick(sorted(SCOPES))
        action = pick(["stop", "pause", "warn"])
        await desk.editor.set_budget(name, SCOPES[name] | limits() | {"action": action})

    async def set_key():
        rule = pick(
            [limits(), limits() | {"action": "warn"}, {"action": "pause"}, {"exempt": True}]
        )
        await desk.editor.set_key(pick(sorted(SCOPES)), pick(NAMES), rule, tenant=pick([None, "a"]))

    async def delete_key():
        await desk.editor.delete_key(pick(sorted(SCOPES)), pick(NAMES), tenant=pick([None, "a"]))

    async def spend():
        call = {each: pick(NAMES) for each in ("tenant", "user", "service", "caller", "execution")}
        call["workflow"] = "review" if call["execution"] == "a" else None
        if pick([True, False]):
            call |= {"ancestors": (call["execution"],), "execution": call["execution"] + ".child"}
        await desk.start(max_usd=pick([None, 3, 7]), **call)
        await desk.spend(pick("012"), input_tokens=draw.randrange(3), **call)
        calls.append(call)

    async def grant():
        name, amounts = pick(sorted(SCOPES)), {pick(["usd", "tokens", "calls"]): 2}
        where = {"tenant": pick(NAMES), "execution": pick(NAMES) if name == "tool" else None}
        await grants.grant(desk.db, name, pick(NAMES), amounts, actor="ada", **where)

    desk.budgets("")
    for step in draw.choices(
        [set_budget, set_key, delete_key, spend, grant], [3, 3, 1, 3, 4], k=150
    ):
        with contextlib.suppress(InvalidInputError, NotFoundError):
            await step()
    return calls


async def admission_states(desk, calls):
    decisions = [await desk.check(**call, quiet=True, detail=True) for call in calls]
    return [state for decision in decisions for state in decision.budgets or ()]


@pytest.mark.parametrize("seed", range(5))
async def test_the_view_and_the_fullest_counters_agree_with_admission(desk, seed):
    states = await admission_states(desk, await make_history(desk, random.Random(seed)))
    due = {(s.budget, s.tenant, s.key, s.action, s.measure, s.limit) for s in states}
    shown = {
        (*row[:4], measure, limit)
        for row in desk.sql(VIEW + " where spent_calls > 0")
        for measure, limit in zip(("usd", "tokens", "calls"), row[4:], strict=True)
        if limit is not None
    }
    assert len(due) > 30
    assert shown == due

    for name in ("plan", "seat", "model"):
        shares = {}
        for state in (each for each in states if each.budget == name):
            share = state.spent / state.limit if state.limit else float("inf")
            shares[state.tenant, state.key] = max(share, shares.get((state.tenant, state.key), 0))
        budget, now = desk.cache.config.budgets[name], datetime.now(UTC)
        used = {
            (row[1], row[2]) for row in desk.sql(VIEW + " where spent_calls > 0") if row[0] == name
        }
        for only_exhausted, least in ((False, -1), (True, 1)):
            found = await fullest.counter_keys(
                desk.db, budget, now, only_exhausted=only_exhausted, limit=100
            )
            order = [shares.get((k.tenant, k.key), -1) for k in found if (k.tenant, k.key) in used]
            every = (shares.get(each, -1) for each in used)
            assert order == sorted((each for each in every if each >= least), reverse=True)
