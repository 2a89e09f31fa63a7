"""Daily budgets start afresh at midnight, which would spoil a count that is under way."""

from datetime import datetime

from costbook.core.periods import period_at


def wait_seconds(now: datetime, needed_seconds: float) -> float:
    """How long to wait, so that work that takes `needed_seconds` falls within one UTC day."""
    end = period_at("day", "UTC", now).end
    assert end is not None
    left_seconds = (end - now).total_seconds()
    return left_seconds if left_seconds <= needed_seconds else 0
