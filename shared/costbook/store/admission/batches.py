"""Answers a batch of requests in one transaction."""

from collections.abc import Sequence
from datetime import UTC, datetime

from costbook.core.admission.answers import Decision
from costbook.core.admission.decide import decide, identities, normalise
from costbook.core.admission.requests import Admit, Check, Release, Renew
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Attributes
from costbook.store.admission import worksheets
from costbook.store.config import ConfigCache
from costbook.store.database import Database, Transaction

Batched = Check | Admit | Renew | Release


def only_reads(request: object) -> bool:
    """A guess: a check may turn out to open an approval or send a notice, and so to write."""
    if type(request) is Check:
        return request.start is None
    return type(request) is Renew and not (request.lease_seconds or request.job)


async def answer(
    db: Database, cache: ConfigCache, requests: Sequence[Batched], now: datetime | None = None
) -> tuple[list[Decision], bool]:
    """The decisions, once committed, and whether they left notices to broadcast."""
    if all(map(only_reads, requests)):
        sheet, decisions = await _decide(Transaction(db, read_only=True), cache, requests, now)
        if not sheet.dirty:
            return decisions, False
    async with Transaction(db) as transaction:
        transaction.queue("lock_counters")
        sheet, decisions = await _decide(transaction, cache, requests, now)
        worksheets.save(transaction, sheet)
    return decisions, bool(sheet.notices)


async def _decide(
    transaction: Transaction, cache: ConfigCache, requests: Sequence[Batched], now: datetime | None
) -> tuple[Worksheet, list[Decision]]:
    holds = list({identity for request in requests for identity in identities(request)})
    config = cache.config
    for request in requests:
        if isinstance(request, Admit) or (type(request) is Check and request.model):
            normalise(request)
    while True:
        sheet = Worksheet(config, now or datetime.now(UTC))
        route, minute = config.router.route, sheet.minute
        routes = [route(r, minute) if isinstance(r, Attributes) else () for r in requests]
        if await worksheets.load(transaction, sheet, routes, holds):
            return sheet, [decide(sheet, *pair) for pair in zip(requests, routes, strict=True)]
        config = await cache.refresh(transaction.db)
