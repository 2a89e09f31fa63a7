"""The real decision code against the model, over seeded histories.

SIMULATION_SEEDS=17 runs one seed again, and SIMULATION_SEEDS=0-9999 runs many more.
"""

import contextlib
import os
from collections import Counter
from datetime import timedelta

import pytest

from costbook.core.admission.counters import Counter as RealCounter
from costbook.store.ledger import dead_counters
from tests.simulation.world import World
from tests.support.postgres_ledger import postgres_ledger

_STEPS = 400
_MUST_OCCUR = """
    limit.budget limit.tokens limit.calls limit.in_flight limit.depth limit.stopped budget.paused
    wait.holds wait.period wait.receipts hold.closed price.unknown
    recorded duplicate conflict unsettled granted rejected withdrawn expired lowered abort
"""


@contextlib.contextmanager
def naming(seed):
    try:
        yield
    except Exception as error:
        error.add_note(f"To repeat: SIMULATION_SEEDS={seed} pytest tests/simulation")
        raise


def seeds(default):
    first, _, last = os.environ.get("SIMULATION_SEEDS", default).partition("-")
    return range(int(first), int(last or first) + 1)


def simulate(seeds):
    seen = Counter()
    for seed in seeds:
        world = World(seed)
        with naming(seed):
            world.run(_STEPS)
        seen += world.referee.seen
    return seen


@pytest.mark.timeout(0)
def test_every_reply_agrees_with_the_model():
    seen = simulate(seeds("0-99"))
    if "SIMULATION_SEEDS" not in os.environ:
        assert {name for name in _MUST_OCCUR.split() if seen[name] < 10} == set()


@pytest.mark.parametrize("seed", seeds("0-5"))
def test_postgres_agrees_with_the_model_before_and_after_a_rebuild(database_url, seed, monkeypatch):
    # Its clock may be years behind the real one, by which old minutes and hours are dropped.
    monkeypatch.setattr(dead_counters, "KEPT_FOR", timedelta(days=36500))
    with postgres_ledger(database_url) as ledger, naming(seed):
        world = World(seed, ledger)
        world.run(_STEPS)
        ledger.verify()
        ledger.empty_and_rebuild()
        ledger.verify()
        world.run(_STEPS // 4)
        ledger.verify()


def test_a_fault_is_found_and_its_seed_is_named(monkeypatch):
    carry = RealCounter.carry
    monkeypatch.setattr(
        RealCounter, "carry", lambda self, hold, sign: hold.unsettled or carry(self, hold, sign)
    )
    with pytest.raises(AssertionError, match=r"To repeat: SIMULATION_SEEDS=\d+"):
        simulate(range(20))
