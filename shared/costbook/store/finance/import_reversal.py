"""Taking a whole import back, by further entries."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import takewhile

import msgspec
from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from costbook.core.attributes import Identity
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.ledger.corrections import KINDS, correction, credit_reversal
from costbook.core.ledger.events import Entry
from costbook.core.money import ZERO
from costbook.store import queries, tables
from costbook.store.config import ConfigCache, changing
from costbook.store.database import Database
from costbook.store.finance import imports
from costbook.store.finance.export import Progress
from costbook.store.finance.imports import Import
from costbook.store.ledger import stored
from costbook.store.ledger.corrections import post, required_reason
from costbook.store.reports import rollups
from costbook.store.reports.selection import in_seq_range

_ENTRIES_PER_LOCK = 250
_IN_RANGE = in_seq_range(tables.entries)
_PRESENT = select(func.count().label("entries")).where(
    _IN_RANGE, tables.entries.c.kind.in_(["usage", *KINDS])
)


class Reversed(msgspec.Struct):
    of: Import
    entries: int = 0  # that this call posted
    cost_usd: Decimal = ZERO  # what they add up to


async def reverse_import(
    db: Database, id: int, *, reason: str, actor: str, progress: Progress | None = None
) -> Reversed:
    """Voids its events as they now stand, reverses its credits, and undoes its corrections.

    Each batch looks at what is left to do, so this is safe to repeat, interrupt or run twice.
    """
    reason, cache = required_reason(reason), ConfigCache()
    found, batches = await _reversible(db, id)
    result, done = Reversed(found), 0

    def is_imported(seq: int) -> bool:
        last_begun = bisect_right(batches, seq, key=lambda batch: batch.start) - 1
        return last_begun >= 0 and seq in batches[last_begun]

    for some in _in_pieces(batches):
        async with changing(db, actor, cache) as change:
            added = list(
                (await stored.entries(db, tables.entries, _IN_RANGE, **_ends(some))).values()
            )
            entries = await _undo_events(db, added, is_imported, reason, actor)
            entries += await _undo_credits(db, added, reason, actor)
            await post(change, entries)
        result.entries += len(entries)
        result.cost_usd += sum(entry.cost_usd or ZERO for entry in entries)
        if progress:
            progress(done := done + len(some), found.entries)
    async with changing(db, actor, cache, hold_traffic=False) as change:
        record = insert(tables.import_reversals).values(import_id=id, actor=actor, reason=reason)
        if (await queries.execute(db, record.on_conflict_do_nothing())).rowcount:
            change.audit("reverse import", [found.name], {"id": id, "reason": reason})
    await rollups.catch_up(db)
    (result.of,) = await imports.list_imports(db, id=id)
    return result


async def _reversible(db: Database, id: int) -> tuple[Import, list[range]]:
    if not (found := await imports.list_imports(db, id=id)):
        raise NotFoundError(f"there is no import {id}")
    if not found[0].reversible:
        raise InvalidInputError(
            f"0.1.0 made import {id} among other entries, and did not record which were its own; "
            "void its events with `costbook correct void`"
        )
    batches = await imports.seqs_of(db, id)
    for batch in batches:
        if (await queries.rows(db, _PRESENT, **_ends(batch)))[0].entries != len(batch):
            raise InvalidInputError(f"some entries of import {id} are archived; restore them first")
    return found[0], batches


def _in_pieces(batches: Sequence[range]) -> Iterator[range]:
    for batch in batches:
        for start in range(0, len(batch), _ENTRIES_PER_LOCK):
            yield batch[start : start + _ENTRIES_PER_LOCK]


def _ends(seqs: range) -> dict[str, int]:
    return {"after": seqs[0] - 1, "through": seqs[-1]}


def _event_of(entry: Entry) -> Identity:
    return entry.corrects_tenant or entry.tenant, entry.corrects or entry.id


async def _undo_events(
    db: Database,
    added: Sequence[Entry],
    is_imported: Callable[[int], bool],
    reason: str,
    actor: str,
) -> list[Entry]:
    concerned = {_event_of(entry) for entry in added if entry.kind != "credit"}
    logged = await stored.events(db, concerned)
    logged |= await stored.corrections_of(db, {id for _, id in concerned})
    histories: dict[Identity, list[int]] = defaultdict(list)
    for seq, entry in sorted(logged.items()):
        if entry.kind != "credit" and _event_of(entry) in concerned:
            histories[_event_of(entry)].append(seq)
    entries = []
    for seqs in histories.values():
        if logged[seqs[0]].kind == "usage" and is_imported(seqs[0]):
            if logged[seqs[-1]].calls == 1:
                entries += correction(logged[seqs[-1]], "void", None, reason, actor)
        else:
            # The import only corrected this event. A correction made since then stands.
            for seq in takewhile(is_imported, reversed(seqs)):
                entries += correction(logged[seq], logged[seq].kind, None, reason, actor)
    return entries


async def _undo_credits(
    db: Database, added: Sequence[Entry], reason: str, actor: str
) -> list[Entry]:
    given = [entry for entry in added if entry.kind == "credit" and not entry.corrects]
    later = await stored.corrections_of(db, [credit.id for credit in given])
    undone = {_event_of(entry) for entry in later.values() if entry.kind == "credit"}
    return [credit_reversal(each, reason, actor) for each in given if _event_of(each) not in undone]
