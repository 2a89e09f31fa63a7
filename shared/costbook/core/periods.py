"""Calendar periods in a time zone."""

from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from costbook.core.errors import InvalidInputError

PeriodKind = Literal["minute", "hour", "day", "week", "month", "quarter", "year", "none"]

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MINUTE = timedelta(minutes=1)


class Period(NamedTuple):
    name: str
    start: datetime | None
    end: datetime | None

    def has_ended(self, now: datetime) -> bool:
        return self.end is not None and self.end <= now


FOREVER = Period("", None, None)


def period_at(kind: PeriodKind, timezone: str, instant: datetime) -> Period:
    """The period that holds `instant`; start and end are in UTC, and the end is outside it."""
    return period_of_minute(kind, timezone, minute_of(instant))


def check_year(day: date, field: str) -> None:
    """Outside these years, a change of zone or the end of a period could overflow."""
    if not 1970 <= day.year < 9999:
        raise InvalidInputError(f"{field}: the year {day.year} is not between 1970 and 9998")


def in_utc(instant: datetime, field: str) -> datetime:
    check_year(instant, field)
    return instant.astimezone(UTC)


def minute_of(instant: datetime) -> int:
    """No period starts inside a minute, so this is all of a time that a counter depends on."""
    return int(instant.timestamp() // 60)


@lru_cache(maxsize=4096)
def period_of_minute(kind: PeriodKind, timezone: str, minute: int) -> Period:
    if kind == "none":
        return FOREVER
    zone = ZoneInfo(timezone)
    instant = datetime.fromtimestamp(minute * 60, UTC)
    if kind == "minute":
        return Period(f"{instant:%Y-%m-%dT%H:%MZ}", instant, instant + _MINUTE)
    if kind == "hour":
        # Walked in UTC, as a change of clocks can repeat an hour or cut one in half.
        start, end = instant, instant + _MINUTE
        while start.astimezone(zone).minute:
            start -= _MINUTE
        while end.astimezone(zone).minute:
            end += _MINUTE
        return Period(f"{start:%Y-%m-%dT%H:%MZ}", start, end)
    first, after = _days(kind, instant.astimezone(zone).date())
    if instant >= _midnight(after, zone):  # clocks went back across midnight
        first, after = _days(kind, after)
    return Period(first.isoformat(), _midnight(first, zone), _midnight(after, zone))


def _days(kind: PeriodKind, day: date) -> tuple[date, date]:
    if kind == "day":
        return day, day + timedelta(days=1)
    if kind == "week":
        monday = day - timedelta(days=day.weekday())
        return monday, monday + timedelta(days=7)
    length = _MONTHS[kind]
    month = (day.month - 1) // length * length
    years, after = divmod(month + length, 12)
    return date(day.year, month + 1, 1), date(day.year + years, after + 1, 1)


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)
