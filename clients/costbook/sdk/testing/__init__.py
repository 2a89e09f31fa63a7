"""A ledger in memory, for testing a program's out-of-budget paths with no servers."""

from costbook.sdk.testing.stand_in import StandIn

__all__ = ["StandIn"]
