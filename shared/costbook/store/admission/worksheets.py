"""Loads a worksheet, and saves what changed on it."""

from collections.abc import Iterable, Sequence

import msgspec

from costbook.core.admission.counters import Counter, Hold
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Identity
from costbook.core.budgets.routing import Route
from costbook.store.database import Transaction
from costbook.wire.codec import encode, encode_exact

_decode = msgspec.json.Decoder(tuple[int, list[Counter], list[Hold], list[Identity]]).decode


def columns(identities: Sequence[Identity]) -> tuple[bytes, bytes]:
    """Tenants and ids as two arrays, which Postgres takes apart faster than pairs."""
    return encode_exact([pair[0] for pair in identities]), encode_exact([p[1] for p in identities])


async def load(
    transaction: Transaction,
    sheet: Worksheet,
    routes: Iterable[Route],
    identities: Sequence[Identity] = (),
) -> bool:
    """Load these counters, these holds and their counters. False if the config is out of date."""
    wanted = {key.id for route in routes for key in route}.difference(sheet.counters)
    loaded = await transaction.call("load", encode_exact(wanted), *columns(identities))
    revision, counters, holds, closed = _decode(loaded)
    if revision != sheet.config.revision:
        return False
    for counter in counters:
        sheet.counters[counter.id] = counter
    for name in wanted.difference(sheet.counters):
        sheet.absent.add(name)
        sheet.counters[name] = Counter(name)
    sheet.closed.update(closed)
    sheet.holds.update({(hold.tenant, hold.id): hold for hold in holds})
    routes = [sheet.route_of(hold) for hold in holds]
    if any(key.id not in sheet.counters for route in routes for key in route):
        return await load(transaction, sheet, routes)
    return True


def save(transaction: Transaction, sheet: Worksheet) -> None:
    counters, absent = sheet.counters, sheet.absent
    if changed := [counters[name] for name in sheet.changed if name not in absent]:
        transaction.queue("update_counters", encode_exact(changed))
    if new := [(counters[name], *key.row) for name, key in sheet.changed.items() if name in absent]:
        transaction.queue("insert_counters", encode_exact(new))
    if kept := [sheet.holds[name] for name in sheet.changed_holds if name in sheet.holds]:
        rows = [
            (h.tenant, h.id, h.lease_until, h.unsettled, encode_exact(h).decode()) for h in kept
        ]
        transaction.queue("put_holds", encode_exact(rows))
    if gone := [name for name in sheet.changed_holds if name not in sheet.holds]:
        transaction.queue("delete_holds", *columns(gone))
    if sheet.released:
        transaction.queue("put_released", *columns(sheet.released))
    if sheet.executions:
        transaction.queue("put_executions", encode_exact(sheet.executions))
    if limits := [
        {"tenant": key.tenant, "execution": key.key, "rule": counters[key.id].noted().run}
        for key in sheet.tightened
    ]:
        transaction.queue("put_run_limits", encode_exact(limits))
    if sheet.approvals:
        opened = [{"counter": key.id, "body": approval} for key, approval in sheet.approvals]
        transaction.queue("put_approvals", encode(opened))
    if sheet.notices:
        transaction.queue("put_notices", encode(sheet.notices))
