"""The settings as their recorded changes give them, now or at an earlier time."""

from datetime import datetime
from decimal import Decimal

import msgspec
from sqlalchemy import Text, cast, select
from sqlalchemy.dialects.postgresql import distinct_on

from costbook.core.budgets.config import PRICING, Config, Setting
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import up_to
from costbook.store.tables import setting_changes as changes

LATEST = (
    select(*changes.c["kind", "name", "value", "source", "seq"])
    .ext(distinct_on(changes.c.kind, changes.c.name))
    .where(up_to(changes.c.at))
    .order_by(changes.c.kind, changes.c.name, changes.c.seq.desc())
    .subquery("latest")
)
_RULES = (
    select(LATEST.c.kind, LATEST.c.name, cast(LATEST.c.value, Text).label("value"))
    .where(LATEST.c.kind.not_in(PRICING), LATEST.c.value.is_not(None))
    .order_by(LATEST.c.seq)
)
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


async def config_at(db: Database, until: datetime | None) -> Config:
    """Without the prices. With no time, the latest."""
    rows = await queries.rows(db, _RULES, until=until)
    return Config().updated(0, [Setting(r.kind, tuple(r.name), _decode(r.value)) for r in rows])
