"""Counters, and the holds on them."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec

from costbook.core.attributes import Attributes
from costbook.core.budgets.model import Limits, Rule
from costbook.core.money import ZERO

Measure = Literal["usd", "tokens", "calls", "in_flight", "depth"]
Quantity = Decimal | int


class Amounts(NamedTuple):
    usd: Decimal = ZERO
    tokens: int = 0
    calls: int = 0

    @classmethod
    def of(cls, measure: Measure, amount: Quantity) -> "Amounts":
        if measure == "usd":
            return cls(Decimal(amount))
        return cls(tokens=int(amount)) if measure == "tokens" else cls(calls=int(amount))


class Gauge(msgspec.Struct, gc=False):
    """One limit against one counter."""

    measure: Measure
    limit: Quantity  # with what was granted
    spent: Quantity
    unsettled: Quantity = 0
    held: Quantity = 0


class Notes(msgspec.Struct, omit_defaults=True, gc=False):
    """What a counter stores beside its amounts. All but `sent` follow from the log."""

    # Pinned when an execution starts, on its own counter.
    budget: Rule | None = None
    run: Rule | None = None
    others: dict[str, Rule] | None = None
    # Each notice sent, by "<kind> <rule> <measure>", with the limit then and the percentage.
    sent: dict[str, tuple[Decimal, int]] | None = None
    approval: str | None = None
    rejected: dict[str, Decimal] | None = None  # by measure, the limit that was not raised
    self_approved_usd: Decimal = ZERO


class Counter(msgspec.Struct, array_like=True, gc=False):
    """The order of the fields is shared with the SQL that loads and saves them."""

    id: str
    spent_usd: Decimal = ZERO
    spent_tokens: int = 0
    spent_calls: int = 0
    held_usd: Decimal = ZERO
    held_tokens: int = 0
    held_calls: int = 0
    in_flight: int = 0
    unsettled_usd: Decimal = ZERO
    unsettled_tokens: int = 0
    unsettled_calls: int = 0
    granted_usd: Decimal = ZERO
    granted_tokens: int = 0
    granted_calls: int = 0
    notes: Notes | None = None

    def gauges(self, limits: Limits) -> list[Gauge]:
        found: list[Gauge] = []
        if limits.max_usd is not None:
            usd = limits.max_usd + self.granted_usd
            found.append(Gauge("usd", usd, self.spent_usd, self.unsettled_usd, self.held_usd))
        if limits.max_tokens is not None:
            most, held = limits.max_tokens + self.granted_tokens, self.held_tokens
            found.append(Gauge("tokens", most, self.spent_tokens, self.unsettled_tokens, held))
        if limits.max_calls is not None:
            most, held = limits.max_calls + self.granted_calls, self.held_calls
            found.append(Gauge("calls", most, self.spent_calls, self.unsettled_calls, held))
        return found

    def spend(self, usd: Decimal, tokens: int, calls: int) -> None:
        self.spent_usd += usd
        self.spent_tokens += tokens
        self.spent_calls += calls

    def grant(self, amounts: Amounts) -> None:
        self.granted_usd += amounts.usd
        self.granted_tokens += amounts.tokens
        self.granted_calls += amounts.calls

    def allowance(self, rule: Rule, measure: Measure) -> Decimal:
        """What an end user may still grant when this limit pauses a call."""
        used = self.notes.self_approved_usd if self.notes else ZERO
        return max((rule.self_approve_usd or ZERO) - used, ZERO) if measure == "usd" else ZERO

    def carry(self, hold: "Hold", sign: int) -> None:
        """Put a hold on this counter (1) or take it off (-1)."""
        usd = (hold.usd or ZERO) * sign
        if hold.unsettled:
            self.unsettled_usd += usd
            self.unsettled_tokens += hold.tokens * sign
            self.unsettled_calls += sign
        else:
            self.held_usd += usd
            self.held_tokens += hold.tokens * sign
            self.held_calls += sign
            if not hold.waiting:
                self.in_flight += sign

    def noted(self) -> Notes:
        if self.notes is None:
            self.notes = Notes()
        return self.notes


AMOUNT_FIELDS = tuple(name for name in Counter.__struct_fields__ if name not in ("id", "notes"))


class Hold(Attributes, kw_only=True):
    id: str
    admitted_at: datetime
    lease_until: datetime
    usd: Decimal | None = None  # None if the worst case is unknown, and no budget needs it
    tokens: int = 0
    max_output_tokens: int | None = None
    waiting: bool = False  # on calls made inside it, so it takes no in-flight slot
    unsettled: bool = False
    job: str | None = None  # the provider is still working on this, and no worker renews it
