"""Loaded by pytest wherever Costbook is installed."""

from collections.abc import Iterator

import pytest

from costbook.sdk.testing import StandIn


@pytest.fixture
def costbook() -> Iterator[StandIn]:
    """A ledger in memory, which every client in this process uses until the test ends."""
    with StandIn() as ledger:
        yield ledger
