"""The columns of `finance.entries`, which exports write and imports read."""

from typing import Literal

from costbook.core.usage.kinds import COUNTS

ColumnType = Literal["integer", "word", "text", "json", "money", "flag", "instant", "date"]

# A "word" is one of ours; a "text" is a user's. Closed months' digests rest on this order,
# so a new column goes at the end.
COLUMNS: dict[str, ColumnType] = {
    "seq": "integer",
    "kind": "word",
    **dict.fromkeys(("id", "tenant", "app", "user", "agent", "workflow", "thread"), "text"),
    "execution": "text",
    "ancestors": "json",
    **dict.fromkeys(("caller", "category", "phase"), "text"),
    "tags": "json",
    **dict.fromkeys(("trace_id", "span_id", "provider", "model", "service"), "text"),
    **dict.fromkeys(("response_id", "response_model", "service_tier"), "text"),
    **dict.fromkeys(("calls", *COUNTS), "integer"),
    "units": "json",
    "duration_ms": "integer",
    "cost_usd": "money",
    "cost_source": "word",
    "price_entry": "text",
    "charges": "json",
    "cleanup": "flag",
    **dict.fromkeys(("occurred_at", "recorded_at", "counted_at"), "instant"),
    "booked_month": "date",
    **dict.fromkeys(("corrects", "corrects_tenant", "reason", "author"), "text"),
    "list_cost_usd": "money",
    "list_charges": "json",
}
# An archive also keeps what tells an event's resend from a conflict.
ARCHIVE_COLUMNS: dict[str, ColumnType] = {**COLUMNS, "digest": "integer"}
# Negotiated rates, discounts and the operator's notes: a tenant's export has these empty.
OPERATORS_COLUMNS = ("charges", "list_cost_usd", "list_charges", "reason", "author")

# In CSV, text that starts with one of these gets an apostrophe before it, so that a spreadsheet
# does not run it. The apostrophe is among them so that an import can always undo this.
FORMULA_STARTS = "=+-@\t\r\n'"


def as_text_cell(text: str) -> str:
    return f"'{text}" if text and text[0] in FORMULA_STARTS else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell[0] == "'" and len(cell) > 1 and cell[1] in FORMULA_STARTS else cell
