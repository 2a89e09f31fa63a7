"""From event to entry, and from entry to counters."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

import msgspec

from costbook.core.admission.alerts import alert_thresholds, rearm
from costbook.core.admission.answers import BudgetState
from costbook.core.admission.counters import Hold
from costbook.core.admission.decide import normalise
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Identity
from costbook.core.budgets.config import Config
from costbook.core.budgets.routing import Route
from costbook.core.ledger.events import RESPONSE_ID_PREFIX, Entry, Event, Rejected
from costbook.core.ledger.receipts import Receipt, Receipts
from costbook.core.model_names import full_name
from costbook.core.money import ZERO, CostSource
from costbook.core.pricing.book import set_price_command

_counter_of = attrgetter("budget", "tenant", "key", "measure", "resets_at", "spent")
_CONFLICT = "an event with this tenant and id, but other content, is already recorded"


class Known(NamedTuple):
    """As much of a recorded event as a resend needs."""

    tenant: str
    id: str
    digest: int | None  # None once it is erased, and then any content is a resend
    cost_usd: Decimal | None
    cost_source: CostSource | None


def sort_out(
    items: Sequence[Event | Rejected],
    known: dict[Identity, Known | Entry],
    holds: Mapping[Identity, Hold],
    config: Config,
    now: datetime,
) -> tuple[list[Receipt], list[Entry], list[Rejected]]:
    """A receipt for each item, the new entries (also added to `known`), and what is kept aside."""
    receipts, entries, rejected = [], [], []
    for item in items:
        if isinstance(item, Rejected):
            rejected.append(item)
            receipts.append(Receipt("quarantined", item.id, message=item.reason))
            continue
        identity, digest = (item.tenant, item.id), item.content_digest()
        if (first := known.get(identity)) is None:
            entry = known[identity] = entry_for(item, holds.get(identity), config, now)
            entry.digest = digest
            entries.append(entry)
            receipts.append(receipt_for(entry))
        elif first.digest in (digest, None) or item.id.startswith(RESPONSE_ID_PREFIX):
            receipts.append(Receipt("duplicate", item.id, first.cost_usd, first.cost_source))
        else:
            body = msgspec.json.encode(item)
            rejected.append(Rejected(_CONFLICT, body, item.tenant, item.id, conflict=True))
            receipts.append(Receipt("conflict", item.id, message=_CONFLICT))
    return receipts, entries, rejected


def entry_for(event: Event, hold: Hold | None, config: Config, now: datetime) -> Entry:
    """Date and price an event. The caller sets the digest and the booked month."""
    entry = Entry(*msgspec.structs.astuple(event))
    occurred_at = entry.occurred_at = event.occurred_at or event.queued_at or now
    entry.queued_at = None
    entry.counted_at = hold.admitted_at if hold else min(occurred_at, now)
    entry.model = entry.model or entry.response_model
    normalise(entry)
    if hold and hold.model and entry.model and entry.model.startswith(hold.model):
        # Reported under a dated name, perhaps: it must count where it was held.
        if entry.model != hold.model:
            entry.response_model = entry.response_model or entry.model
        entry.provider, entry.model = hold.provider, hold.model
    if entry.cost_usd is not None:
        entry.cost_source = entry.cost_source or ("api" if entry.model else "tool")
    elif not price(entry, config):
        entry.cost_usd = hold.usd if hold else None
        entry.cost_source = "unpriced" if entry.cost_usd is None else "estimate"
    return entry


def price(entry: Entry, config: Config) -> bool:
    """Cost an entry from the price tables, if they can. No usage at all is unknown, not free."""
    used = entry.input_tokens or entry.output_tokens or entry.web_searches or entry.units
    if not (entry.model and used):
        return False
    priced = config.prices.price(
        entry.provider, entry.model, entry.response_model, entry, entry.counted_at
    )
    if priced is None:
        return False
    exact = priced.exact and entry.cost_source != "estimate"
    entry.cost_source = "price-table" if exact else "estimate"
    entry.cost_usd, entry.price_entry, entry.charges = priced.cost_usd, priced.entry, priced.charges
    entry.list_cost_usd = entry.list_charges = None
    if config.net_prices.discounts and (
        net := config.net_prices.discounted(
            priced, entry.provider, entry.model, entry.response_model, entry.counted_at
        )
    ):
        entry.list_cost_usd, entry.list_charges = priced.cost_usd, priced.charges
        entry.cost_usd, entry.charges = net.cost_usd, net.charges
    return True


def count(
    sheet: Worksheet, entries: Sequence[Entry], routes: Sequence[Route], *, alerts: bool = True
) -> None:
    """Add entries to their counters, and close the holds that they settle."""
    touched = {counter_key.id: counter_key for route in routes for counter_key in route}
    counters, absent = sheet.counters, sheet.absent
    for name, counter_key in touched.items():
        if alerts and (notes := counters[name].notes) and notes.sent:
            rearm(sheet, counter_key)
    for entry, route in zip(entries, routes, strict=True):
        if absent and entry.execution and route[len(entry.ancestors)].id in absent:
            sheet.open_executions(entry, route, entry.counted_at)
        usd, tokens = entry.cost_usd or ZERO, entry.input_tokens + entry.output_tokens
        for counter_key in route:
            counters[counter_key.id].spend(usd, tokens, entry.calls)
        if sheet.holds and entry.kind == "usage":
            sheet.take_hold((entry.tenant, entry.id))
    sheet.changed |= touched
    if alerts:
        for counter_key in touched.values():
            alert_thresholds(sheet, counter_key)


def receipt_for(entry: Entry) -> Receipt:
    receipt = Receipt("recorded", entry.id, entry.cost_usd, entry.cost_source, entry.price_entry)
    if entry.model:
        receipt.model = full_name(entry.provider, entry.model)
    if entry.charges is None and entry.cost_source in ("unpriced", "estimate"):
        if entry.model and entry.cost_source == "unpriced" and not entry.input_tokens:
            receipt.message = f"the call to {entry.model} reported no usage, so it has no cost"
        elif entry.model and entry.cost_source == "unpriced":
            command = set_price_command(entry.provider, entry.model)
            receipt.message = f"no price is known for {receipt.model}; set one: {command}"
        elif entry.cost_source == "unpriced":
            receipt.message = f"the call to {entry.service} reported no cost_usd"
    return receipt


def with_budgets(sheet: Worksheet, receipts: Iterable[tuple[Receipt, Route]]) -> Receipts:
    """Receipts with each budget's state, which events on the same counter share."""
    states: list[BudgetState] = []
    counter_keys: dict[str, range] = {}
    result = []
    for receipt, route in receipts:
        if route:
            receipt.budgets = []
            for counter_key in route:
                if counter_key.id not in counter_keys:
                    first = len(states)
                    states += sheet.states(counter_key)
                    counter_keys[counter_key.id] = range(first, len(states))
                receipt.budgets += counter_keys[counter_key.id]
        result.append(receipt)
    if sheet.notices:
        by_counter = {_counter_of(state): state for state in states}
        for notice in sheet.notices:
            if (
                notice.percent
                and notice.state
                and (state := by_counter.get(_counter_of(notice.state)))
            ):
                state.crossed += (notice.percent,)
    return Receipts(result, states)
