"""Holds the stored counters against their projection, and mends those that differ."""

from collections.abc import Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ARRAY, Text, any_, select

from costbook.core.admission.counters import AMOUNT_FIELDS, Counter, Notes
from costbook.core.budgets.routing import KEY_COLUMNS, CounterKey, stored_counter_key
from costbook.core.errors import UnavailableError
from costbook.store import queries
from costbook.store.config import Change, changing
from costbook.store.database import Database
from costbook.store.ledger.projection import Projection
from costbook.store.queries import ROWS_AT_ONCE, parameter
from costbook.store.setting_history import config_at
from costbook.store.tables import counters
from costbook.wire.codec import encode_exact

_ATTEMPTS = 5
_NOTE_FIELDS = tuple(name for name in Notes.__struct_fields__ if name != "sent")
_amounts, _noted = attrgetter(*AMOUNT_FIELDS), attrgetter(*_NOTE_FIELDS)
_HOLD_FIELDS = tuple(name for name in AMOUNT_FIELDS if not name.startswith(("spent", "granted")))
_named, _held = attrgetter(*KEY_COLUMNS), attrgetter(*_HOLD_FIELDS)
_decode_notes = msgspec.json.Decoder(Notes).decode
_NO_NOTES, _BLANK = Notes(), Counter("")
_TAKE = (
    counters.delete()
    .where(counters.c.id == any_(parameter("ids", ARRAY(Text))))
    .returning(counters)
)


class Difference(NamedTuple):
    counter_key: CounterKey
    field: str  # an amount, a note or a key column; or else "row" or "notes"
    stored: object
    expected: object


class Verification(NamedTuple):
    revision: int
    entries: int
    counters: int
    differences: list[Difference]


async def verify(db: Database) -> Verification:
    """Compare every counter with the log, in one snapshot. Takes no lock."""
    differences: list[Difference] = []
    async with db.transaction():
        await db.execute("set transaction isolation level repeatable read")
        cursor = await db.execute(
            "select revision, clock_timestamp(), (select count(*) from costbook.entries)"
            " from costbook.ledger"
        )
        ((revision, now, logged),) = await cursor.fetchall()
        budgets = (await config_at(db, None)).budgets
        projection, checked = Projection(budgets.values(), now=now), 0
        await projection.add_entries(db)
        await projection.add_holds(db)
        await projection.add_records(db)
        async with queries.streamed(db, select(counters)) as stored:
            async for row in stored:
                checked += 1
                key = projection.counter_keys.get(row.id) or stored_counter_key(
                    row.id, row, budgets
                )
                compare = _compare if projection.keeps(key) else _compare_holds
                differences += compare(key, row, projection.counters.pop(row.id, _BLANK))
    for id, due in projection.counters.items():
        differences += _compare_missing(projection.counter_keys[id], due)
    return Verification(revision, logged, checked, differences)


def _compare(key: CounterKey, row: Any, due: Counter) -> list[Difference]:
    notes = _notes_in(row)
    found = [] if notes else [Difference(key, "notes", "unreadable", "readable ones")]
    found += _unequal(key, AMOUNT_FIELDS, _amounts(row), _amounts(due))
    found += _unequal(key, _NOTE_FIELDS, _noted(notes or _NO_NOTES), _noted(due.notes or _NO_NOTES))
    if due is not _BLANK:
        found += _unequal(key, KEY_COLUMNS, _named(row), key.row)
    return found


def _compare_holds(key: CounterKey, row: Any, due: Counter) -> list[Difference]:
    """Its spend may have been tidied away, and a late event then starts it again from nothing."""
    return _unequal(key, _HOLD_FIELDS, _held(row), _held(due))


def _compare_missing(key: CounterKey, due: Counter) -> list[Difference]:
    found = _unequal(key, AMOUNT_FIELDS, _amounts(_BLANK), _amounts(due))
    found += _unequal(key, _NOTE_FIELDS, _noted(_NO_NOTES), _noted(due.notes or _NO_NOTES))
    return found or [Difference(key, "row", "missing", "one")]


def _unequal(
    key: CounterKey, fields: Sequence[str], stored: tuple[Any, ...], due: tuple[Any, ...]
) -> list[Difference]:
    if stored == due:
        return []
    triples = zip(fields, stored, due, strict=True)
    return [Difference(key, *triple) for triple in triples if triple[1] != triple[2]]


def _notes_in(row: Any) -> Notes | None:
    try:
        return _decode_notes(row.notes) if row.notes else Notes()
    except msgspec.DecodeError:
        return None


async def rebuild(db: Database, actor: str) -> Verification:
    """Restore the counters that differ, and return what was first found.

    Traffic adds the same to a counter and to the log, so a difference seen in a snapshot
    is still the difference later, and only its repair needs the lock.
    """
    first = None
    for _ in range(_ATTEMPTS):
        found = await verify(db)
        first = first or found
        if not found.differences:
            return first
        async with changing(db, actor) as change:
            if change.config.revision == found.revision and await _mend(change, found.differences):
                return first
    raise UnavailableError("the ledger kept changing during the rebuild; try again")


async def _mend(change: Change, differences: Sequence[Difference]) -> bool:
    """False if some note may have changed since it was compared, and so needs another look."""
    by_counter: dict[str, list[Difference]] = {}
    for each in differences:
        by_counter.setdefault(each.counter_key.id, []).append(each)
    ids, is_complete = list(by_counter), True
    for start in range(0, len(ids), ROWS_AT_ONCE):
        some = {id: Counter(id) for id in ids[start : start + ROWS_AT_ONCE]}
        for row in await queries.rows(change.db, _TAKE, ids=list(some)):
            some[row.id] = Counter(row.id, *_amounts(row))
            some[row.id].notes = _notes_in(row) if row.notes else None
        for id, counter in some.items():
            for each in by_counter[id]:
                is_complete &= _apply(each, counter)
        rows = [(counter, *by_counter[id][0].counter_key.row) for id, counter in some.items()]
        await change.call("insert_counters", encode_exact(rows))
    change.queue("next_revision")  # so that a rebuild beside this one starts again
    change.audit("rebuild", (), {"counters": len(ids)})
    change.announce("counters were rebuilt")
    return is_complete


def _apply(difference: Difference, counter: Counter) -> bool:
    _, field, stored, expected = difference
    target = counter.noted() if field in _NOTE_FIELDS else counter
    if isinstance(stored, Decimal | int) and isinstance(expected, Decimal | int):
        setattr(target, field, getattr(target, field) + expected - stored)
    elif field in _NOTE_FIELDS:
        if getattr(target, field) != stored:
            return False
        setattr(target, field, expected)
        # Deciding an approval that its counter had lost changes no note, so look again.
        return field != "approval" or expected is None
    return True
