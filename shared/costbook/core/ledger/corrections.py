"""A correction takes an event back out of the log, and then puts it in as it should have been."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from costbook.core.budgets.config import Config
from costbook.core.ledger.booking import price
from costbook.core.ledger.events import Charges, Entry
from costbook.core.usage.kinds import COUNTS

KINDS = ("adjust", "void", "reassign", "reprice", "credit")
# What a reassignment may change; the rest says what was called, or where in a run.
OWNERS = ("tenant", "app", "user", "agent", "workflow", "thread", "category", "phase")
# How a cost was worked out from the price tables. A cost that was stated has none of these.
WORKINGS = ("price_entry", "charges", "list_cost_usd", "list_charges")

_costs = attrgetter("cost_usd", "cost_source", "list_cost_usd")


def correction(
    standing: Entry, kind: str, changes: Mapping[str, Any] | None, reason: str, author: str
) -> list[Entry]:
    """The reversal of how an event stands and, unless `changes` is None, its restatement."""
    base = replace(
        standing,
        kind=kind,
        corrects=standing.corrects or standing.id,
        corrects_tenant=standing.corrects_tenant or standing.tenant,
        reason=reason,
        author=author,
        digest=None,
        booked_month=None,
    )
    entries = [negated(base)] if changes is None else [negated(base), replace(base, **changes)]
    for entry in entries:
        entry.id = uuid4().hex
    return entries


def credit_reversal(credit: Entry, reason: str, author: str) -> Entry:
    """It has no `corrects_tenant`, so it is never taken to correct an event with the same id."""
    (reversal,) = correction(credit, "credit", None, reason, author)
    return replace(reversal, corrects_tenant=None)


def negated(entry: Entry) -> Entry:
    counts: dict[str, Any] = {name: -getattr(entry, name) for name in ("calls", *COUNTS)}
    return replace(
        entry,
        **counts,
        cost_usd=entry.cost_usd and entry.cost_usd.copy_negate(),
        duration_ms=entry.duration_ms and -entry.duration_ms,
        units=entry.units and {name: -count for name, count in entry.units.items()},
        charges=_negated_charges(entry.charges),
        list_cost_usd=entry.list_cost_usd and entry.list_cost_usd.copy_negate(),
        list_charges=_negated_charges(entry.list_charges),
    )


def _negated_charges(charges: Charges | None) -> Charges | None:
    return charges and {
        kind: (-count, rate, cost and cost.copy_negate())
        for kind, (count, rate, cost) in charges.items()
    }


def repriced(standing: Entry, config: Config) -> dict[str, Any] | None:
    """What the prices now change about an entry. A cost is never taken away."""
    entry = replace(standing)
    if not price(entry, config) or _costs(entry) == _costs(standing):
        return None
    return {name: getattr(entry, name) for name in ("cost_usd", "cost_source", *WORKINGS)}
