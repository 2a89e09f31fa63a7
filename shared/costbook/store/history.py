"""An execution's calls, for the report of a run that was resumed or spread over processes."""

import msgspec

from costbook.core.answers import Decision, Line
from costbook.core.requests import HISTORY_PAGE, History
from costbook.store.database import Database

_EXPRESSIONS = {"at": "occurred_at", "model": "coalesce(provider || ':', '') || model"}
LINE_COLUMNS = ", ".join(_EXPRESSIONS.get(name, name) for name in Line.__struct_fields__)
_QUERY = (
    f"select {LINE_COLUMNS} from costbook.entries"
    " where root_execution = %(root)s and tenant = %(tenant)s"
    " and (execution = %(id)s or %(id)s = any(ancestors)) and seq + 0 > %(after)s"
    # "+ 0" keeps the planner from walking the whole log in order.
    f" order by seq + 0 limit {HISTORY_PAGE}"
)


async def answer(db: Database, request: History) -> Decision:
    parameters = msgspec.structs.asdict(request) | {"root": request.root or request.id}
    cursor = await db.execute(_QUERY, parameters)
    return Decision("allowed", lines=[Line(*row) for row in await cursor.fetchall()])
