"""After a run: the workers' journals against the ledger."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

import psycopg

from tests.faults import journal

TENANT_CAP_MICROS = 1_000_000
EXECUTION_CAP_MICROS = 450_000

BUDGETS = f"""
[budgets.app-daily]
scope = "app"
period = "day"
max_usd = 1_000_000

[budgets.tenant-daily]
scope = "tenant"
period = "day"
max_usd = 1_000_000

[budgets.cap]
scope = "tenant"
period = "none"
match.app = "guarded"
max_usd = {TENANT_CAP_MICROS / 10**6}

[budgets.execution]
scope = "execution"
max_usd = {EXECUTION_CAP_MICROS / 10**6}
"""


@dataclass
class Audit:
    events: int = 0
    admitted: int = 0
    refused: int = 0
    failed: int = 0
    unsettled: int = 0
    over_usd: Decimal = Decimal(0)
    # By what is wrong, the ids concerned.
    wrong: dict = field(default_factory=dict)

    def require(self, name, ids):
        if ids := sorted(ids, key=str):
            self.wrong[name] = ids

    def verify(self, stack):
        verified = stack.cli("verify", check=False)
        self.require("verify", verified.stdout.splitlines() or ["?"] if verified.returncode else ())

    def count(self, name):
        return len(self.wrong.get(name, ()))

    def summary(self):
        return "; ".join(f"{name}: {len(ids):,}, as {ids[:3]}" for name, ids in self.wrong.items())


def audit(stack, journals, poisons):
    """`journals` maps each path to whether its worker was killed."""
    result = Audit()
    paid, due, orphans, refusals, verbs = {}, set(), set(), [], Counter()
    for path, killed in journals.items():
        for verb, charge in journal.read(path):
            verbs[verb] += 1
            if verb == "paying":
                paid[charge.id] = charge
            elif verb == "refused":
                refusals.append(charge)
            elif verb == "asking" and killed:
                orphans.add(charge.id)
            # A guarded call that was paid for is due even if its `record` raised.
            if verb == "kept" or (verb == "paying" and not killed and _is_capped(charge)):
                due.add(charge.id)
    result.admitted, result.refused, result.failed = map(
        verbs.__getitem__, ("admitted", "refused", "failed")
    )

    booked, altered, totals = Counter(), [], Counter()
    query = "select id, tenant, execution, cost_usd * 1000000 from finance.usage"
    with psycopg.connect(stack.database_url) as db, db.cursor("usage") as cursor:
        cursor.itersize = 20_000
        for row in cursor.execute(query):
            booked[row[0]] += 1
            totals[row[1]] += row[3]
            if paid.get(row[0]) != row:
                altered.append(row[0])
    result.events = booked.total()
    result.require("lost", due - booked.keys())
    result.require("doubled", (id for id, times in booked.items() if times > 1))
    result.require("invented or altered", altered)

    spent = Counter()
    for charge in filter(_is_capped, paid.values()):
        for key in _caps(charge):
            spent[key] += charge.micros
    over = {key: micros - key[-1] for key, micros in spent.items() if micros > key[-1]}
    result.over_usd = Decimal(sum(over.values())).scaleb(-6).normalize()
    result.require("over a hard cap", over)
    result.require(
        "falsely refused",
        (c.id for c in refusals if all(spent[key] + c.micros <= key[-1] for key in _caps(c))),
    )

    holds = stack.sql("select id, unsettled from costbook.holds where tenant <> 'probe'")
    result.unsettled = sum(unsettled for _, unsettled in holds)
    result.require("left held", (id for id, lapsed in holds if not (lapsed and id in orphans)))
    result.require("held after its record", (id for id, _ in holds if id in booked))

    counted = "select key, sum(spent_usd) * 1000000 from costbook.counters where budget = %s"
    counters = dict(stack.sql(f"{counted} group by key", "tenant-daily"))
    result.require("miscounted", (key for key in totals if counters.get(key) != totals[key]))
    quarantined = [body for (body,) in stack.sql("select body from costbook.quarantine")]
    result.require("quarantine", set(quarantined) ^ set(poisons))
    result.verify(stack)
    return result


def _is_capped(charge):
    return charge.tenant.startswith("capped")


def _caps(charge):
    return (charge.tenant, TENANT_CAP_MICROS), (*charge[1:3], EXECUTION_CAP_MICROS)
