"""A ledger that a test drives from its own process."""

import io
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from costbook.core.ledger.events import Event
from costbook.formats.cells import Style
from costbook.store.config import ConfigCache
from costbook.store.finance import closing, proof
from costbook.store.finance.export import export
from costbook.store.finance.importing import import_history
from costbook.store.ledger import corrections, log
from costbook.store.pricing.changes import PriceEditor
from costbook.store.reports.selection import Selection
from costbook.store.reports.spend import spend
from costbook.wire.codec import build

MONTH = date(2025, 10, 1)  # Europe's clocks go back in it
START = datetime(2025, 10, 1, tzinfo=UTC)
PROJECTIONS = ("settings", "approvals", "counters", "rollups", "threads", "folded")
WHO = {"reason": "a test", "actor": "ana"}
AWKWARD = ("=1+1", "'quoted", "-x", 'say "hi", twice', "two\nlines", " padded ", "Zoë", "a\\b")

BUDGETS = """
[budgets.daily]
scope = "tenant"
period = "day"
max_usd = 1000
"""


def event(id, cost_usd="1", at=START, **fields):
    what = {"service": "ocr", "cost_usd": cost_usd} if "model" not in fields else {}
    return build(Event, {"id": str(id), "occurred_at": at, **what, **fields})[0]


def varied_events(count, seed=1, since=START, days=31):
    draw = random.Random(seed)
    for number in range(count):
        fields = {
            "tenant": draw.choice(("acme", "globex", "initech", "=cmd")),
            "user": draw.choice((None, "", *AWKWARD)),
            "thread": draw.choice((None, f"thread-{number % 9}")),
            "tags": draw.choice((None, {"team": draw.choice(AWKWARD)})),
            "workflow": draw.choice(("review", "support")),
        }
        if number % 4 == 0:
            fields |= {"execution": f"child-{number % 5}", "ancestors": ["root"]}
        if number % 3:
            fields |= {
                "model": draw.choice(("openai:gpt-4.1", "anthropic:claude-sonnet-4-5")),
                "input_tokens": draw.randrange(1000, 9000),
                "cache_read_tokens": draw.randrange(1000),
                "output_tokens": draw.randrange(1, 900),
                "cost_source": "estimate" if number % 20 == 1 else None,
            }
        at = since + timedelta(seconds=draw.uniform(0, days * 86400))
        yield event(f"{seed}-{number}", Decimal(draw.randrange(10**13)).scaleb(-12), at, **fields)


class Books:
    def __init__(self, db, stack):
        self.db, self.stack, self.cli, self.sql = db, stack, stack.cli, stack.sql

    async def record(self, *events):
        return (await log.record(self.db, ConfigCache(), events)).each

    async def seed(self):
        """A closed month with corrections from before and after its close, and late events."""
        self.stack.budgets(BUDGETS)
        await PriceEditor(self.db, "ana").set_discount("anthropic", {"percent_off": "12.5"})
        await self.record(*varied_events(300))
        await self.record(event("huge", "999999999.999999999999"), event("tiny", "1e-12"))
        await self.record(event("unknown", model="acme:new", input_tokens=5))
        await self._correct(first=1)
        await closing.close(self.db, MONTH, actor="ana", force=True)
        await self._correct(first=4)
        await self.record(*varied_events(20, seed=2))

    async def _correct(self, first):
        who, db = {"tenant": None, **WHO}, self.db
        await corrections.adjust(db, f"1-{first}", "0.333333333333", **who)
        await corrections.void(db, f"1-{first + 1}", **who)
        await corrections.reassign(db, f"1-{first + 6}", {"tenant": "umbrella"}, **who)
        await corrections.credit(db, "7.5", {"tenant": "acme"}, at=START, **WHO)

    async def exported(self, format="csv", zero_billed=False, **options):
        pieces = await export(self.db, Selection(**options), format, zero_billed=zero_billed)
        return b"".join([piece async for piece in pieces])

    async def load(self, content, style=None, **options):
        data = content.encode() if isinstance(content, str) else content
        return await import_history(
            self.db, io.BytesIO(data), style or Style(), actor="ana", **options
        )

    async def total(self, **options):
        return (await spend(self.db, Selection(**options)))[0]

    async def costs(self, by, **options):
        return {
            row.keys[0]: row.cost_usd for row in await spend(self.db, Selection(**options), [by])
        }

    async def verified(self):
        return (await proof.verify(self.db)).differences == 0
