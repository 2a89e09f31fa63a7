"""What the contract's tests do again and again."""

import pytest

from costbook.sdk import BudgetPausedError
from tests.support.workers import budget


def cap(**fields):
    """A budget whose period no test outlasts."""
    return budget(**{"period": "year"} | fields)


def pay(book, usd, **fields):
    with book.call(service="tool", max_usd=usd, **fields) as call:
        call.record(cost_usd=usd)
    book.flush()


def paused(book, usd, **fields):
    """The approval that this call waits on."""
    with pytest.raises(BudgetPausedError) as raised:
        pay(book, usd, **fields)
    return raised.value.approval


def room(book, **fields):
    return book.check(**fields).remaining_usd
