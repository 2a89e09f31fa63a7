"""A file of past usage, with the columns of `finance.usage` or `finance.entries`."""

import re
from collections.abc import Collection, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import IO, Any, NamedTuple

import msgspec

from costbook.core import values
from costbook.core.attributes import TAG_PREFIX, Count, Name, Text
from costbook.core.budgets.config import Config
from costbook.core.cents import total_of
from costbook.core.errors import InvalidInputError
from costbook.core.ledger.booking import entry_for
from costbook.core.ledger.corrections import KINDS, WORKINGS, negated
from costbook.core.ledger.events import Entry, Event
from costbook.core.money import MAX_CALL_USD, usd
from costbook.core.text import closest, has_nul, quoted
from costbook.core.usage.kinds import COUNTS
from costbook.formats.cells import Style
from costbook.formats.columns import COLUMNS, from_text_cell
from costbook.formats.table_file import Table, on_line, read_cell, read_json

_NULLS = frozenset({"", "null", "none", "nan", "n/a", "na", "\\n"})
_FLAGS = {"t": "true", "1": "true", "f": "false", "0": "false"}
_MANGLED_ID = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+")
_CLOCK_TOLERANCE = timedelta(days=1)
_Charges = dict[Name, tuple[Count, Decimal, Decimal]]


class Booking(msgspec.Struct, gc=False):
    """The columns that the ledger adds to an event, which only an export has."""

    kind: str = "usage"
    calls: int = 1
    counted_at: datetime | None = None
    booked_month: date | None = None
    price_entry: str | None = None
    charges: _Charges | None = None
    corrects: Text | None = None
    corrects_tenant: Name | None = None
    reason: str | None = None
    author: str | None = None
    list_cost_usd: Decimal | None = None
    list_charges: _Charges | None = None


class HistoryRow(NamedTuple):
    """One row. Its amounts are positive here, even if it is a reversal or a credit."""

    line: int
    event: Event
    booking: Booking

    def rebook(self, entry: Entry, config: Config, now: datetime) -> Entry:
        """Give the entry made from this event what the file says about its booking."""
        booking = self.booking
        entry.counted_at = min(booking.counted_at or entry.counted_at, now)
        month = booking.booked_month
        if month and month not in config.books.closed:
            entry.booked_month = max(month, config.booked_month(entry.counted_at, now))
        if self.event.cost_usd is not None or self.event.cost_source == "unpriced":
            entry.cost_usd = self.event.cost_usd
            entry.cost_source = self.event.cost_source or entry.cost_source
            for name in WORKINGS:
                setattr(entry, name, getattr(booking, name))
        return entry

    def entry(self, config: Config, now: datetime) -> Entry:
        booking = self.booking
        entry = self.rebook(entry_for(self.event, None, config, now), config, now)
        if booking.kind != "usage":
            entry = negated(entry) if _is_negative(booking.calls, booking.corrects) else entry
            entry.kind, entry.calls = booking.kind, booking.calls
            entry.category = self.event.category
            entry.corrects, entry.corrects_tenant = booking.corrects or "", booking.corrects_tenant
            entry.reason, entry.author = booking.reason, booking.author
        return entry


def read_history(
    file: IO[bytes], style: Style, timezone: str, now: datetime, ignore: Collection[str] = ()
) -> Iterator[HistoryRow]:
    """Raises InvalidInputError at the first bad row. `timezone` is the books'."""
    table = Table(file, style, [("id",), ("occurred_at",)])
    for line, row in table:
        with on_line(line):
            fields = _fields(row, table, timezone, ignore)
            past = HistoryRow(line, *_convert(fields))
            assert past.event.occurred_at
            if (past.booking.counted_at or past.event.occurred_at) > now + _CLOCK_TOLERANCE:
                raise InvalidInputError(f"occurred_at: {past.event.occurred_at} is in the future")
            # A month closed by force before its end sends entries to the next one.
            if (month := past.booking.booked_month) and month > now.date() + timedelta(days=32):
                raise InvalidInputError(f"booked_month: {month} is in the future")
        yield past


def _fields(
    row: dict[str, Any], table: Table, timezone: str, ignore: Collection[str]
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    tags, unknown = {}, None
    # Names are compared exactly, so spaces are not stripped in JSON or in our own exports.
    verbatim = table.is_json or "seq" in row
    for name, value in row.items():
        kind = COLUMNS.get(name)
        if kind is None and not name.startswith(TAG_PREFIX) and name not in ignore:
            near = closest(name, tuple(COLUMNS))
            raise InvalidInputError(
                f"finance.usage has no column {quoted(name)}; "
                f"rename it{f' to {near}' if near else ''}, keep it as tag:{name[:40]}, "
                f"or give --ignore {name[:40]}"
            )
        if value is None or value == "" or name in ignore or name in ("seq", "recorded_at"):
            continue
        if kind in ("text", None):
            text = str(value) if type(value) is int else value
            if isinstance(text, str) and not verbatim and not (text := text.strip()):
                continue
            text = text if table.is_json else from_text_cell(text)
            if kind:
                fields[name] = text
            else:
                tags[name.removeprefix(TAG_PREFIX)] = text
        elif not isinstance(value, str) and kind in ("integer", "money", "json", "flag"):
            fields[name] = int(value) if kind == "integer" and _is_whole(value) else value
        elif kind == "integer" and len(value) < 19 and value.isascii() and value.isdigit():
            fields[name] = int(value)
        elif (spelled := str(value).strip().lower()) not in _NULLS:
            fields[name] = read_cell(name, _reader(kind, table.style, timezone), value)
        elif spelled and name in ("input_tokens", "output_tokens"):
            unknown = name
    if unknown and "cost_usd" not in fields:
        raise InvalidInputError(f"{unknown}: is unknown, so the row needs a cost_usd")
    if isinstance(given := fields.get("tags", {}), dict) and (given or tags):
        fields["tags"] = {name: text for name, text in (given | tags).items() if text is not None}
    for name in ("id", "occurred_at"):
        if name not in fields:
            raise InvalidInputError(f"{name}: is required")
    if not verbatim and _MANGLED_ID.fullmatch(fields["id"]):
        raise InvalidInputError(f"id: a spreadsheet has rounded {quoted(fields['id'])}")
    return fields


def _is_whole(value: object) -> bool:
    return (
        isinstance(value, Decimal) and value.adjusted() < 19 and value == value.to_integral_value()
    )


def _reader(kind: str | None, style: Style, timezone: str) -> Any:
    match kind:
        case "integer":
            return style.count
        case "money":
            return style.amount
        case "instant":
            return lambda text: style.instant(text, timezone)
        case "date":
            return lambda text: style.instant(text, timezone).date().replace(day=1)
        case "flag":
            return lambda text: values.flag(_FLAGS.get(text, text))
        case "json":
            return _json
    return str.lower


def _json(text: str) -> Any:
    if re.fullmatch(r'\{[^":]+\}', text):  # as psql writes an array
        return text[1:-1].split(",")
    return read_json(text)


def _convert(fields: dict[str, Any]) -> tuple[Event, Booking]:
    given = {name: fields.pop(name) for name in Booking.__struct_fields__ if name in fields}
    kind, calls = given.get("kind", "usage"), given.get("calls", 1)
    allowed = (1,) if kind == "usage" else (0,) if kind == "credit" else (-1, 1)
    if kind not in ("usage", *KINDS):
        raise InvalidInputError(f"kind: is one of usage, {', '.join(KINDS)}")
    if calls not in allowed:
        raise InvalidInputError(
            f"calls: must be {' or '.join(map(str, allowed))} on a row of {kind}"
        )
    if kind not in ("usage", "credit") and not {"corrects", "corrects_tenant"} <= given.keys():
        raise InvalidInputError("corrects and corrects_tenant: a correction needs both")
    try:
        if _is_negative(calls, given.get("corrects")):
            _turn_positive(fields, given)
        event, booking = msgspec.convert(fields, Event), msgspec.convert(given, Booking)
    except msgspec.ValidationError as error:
        text, _, path = str(error).partition(" - at ")
        raise InvalidInputError(f"{path.strip('`$.')}: {text}") from None
    except (TypeError, AttributeError, ValueError, ArithmeticError):
        raise InvalidInputError("the amounts of a reversal or credit must be numbers") from None
    event.validate()
    if has_nul(msgspec.json.encode((event, booking))):
        raise InvalidInputError("has a NUL character")
    if booking.list_cost_usd is not None:
        booking.list_cost_usd = usd(booking.list_cost_usd, "list_cost_usd", most=MAX_CALL_USD)
    # If someone edited the cost, only that is kept.
    if not _add_up(booking.charges, event.cost_usd, "charges"):
        booking.charges = None
    if not (
        booking.charges and _add_up(booking.list_charges, booking.list_cost_usd, "list_charges")
    ):
        booking.list_cost_usd = booking.list_charges = None
    return event, booking


def _is_negative(calls: int, corrects: str | None) -> bool:
    """An event's reversal is, and so is a credit, unless it reverses another."""
    return calls == -1 or (calls == 0 and not corrects)


def _add_up(charges: _Charges | None, total: Decimal | None, column: str) -> bool:
    if charges is None:
        return False
    for _, rate, _ in charges.values():
        usd(rate, column)
    return total_of([usd(cost, column) for _, _, cost in charges.values()]) == total


def _turn_positive(fields: dict[str, Any], given: dict[str, Any]) -> None:
    for name in (*COUNTS, "duration_ms", "cost_usd"):
        if name in fields:
            fields[name] = -fields[name]
    if "units" in fields:
        fields["units"] = {name: -count for name, count in fields["units"].items()}
    if "list_cost_usd" in given:
        given["list_cost_usd"] = -given["list_cost_usd"]
    for name in given.keys() & {"charges", "list_charges"}:
        given[name] = {
            kind: (-count, rate, -Decimal(cost))
            for kind, (count, rate, cost) in given[name].items()
        }
