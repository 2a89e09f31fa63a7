"""An event as a worker reports it, and the entry that it becomes in the log."""

from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import blake2b
from typing import Annotated

import msgspec
from msgspec import Meta

from costbook.core.attributes import Attributes, Count, Instant, Name, Text
from costbook.core.errors import InvalidInputError
from costbook.core.money import MAX_CALL_USD, CostSource, usd
from costbook.core.periods import in_utc

# An id with this prefix is made from a response, which is the same call whoever reports it.
RESPONSE_ID_PREFIX = "costbook-response:"

Charges = dict[str, tuple[int, Decimal, Decimal]]  # each kind's count, rate and cost

_canonical = msgspec.json.Encoder(order="deterministic").encode


class Event(Attributes):
    """One paid call. With the id of a check, it also settles that check's hold."""

    id: Annotated[Text, Meta(description="Required. Unique within the tenant, for ever.")] = ""
    response_id: Text | None = None
    response_model: Annotated[Text, Meta(description="The model that answered.")] | None = None
    input_tokens: Annotated[Count, Meta(description="Includes cache reads and writes.")] = 0
    output_tokens: Annotated[Count, Meta(description="Includes reasoning.")] = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    cache_write_1h_tokens: Count = 0
    reasoning_tokens: Count = 0
    input_audio_tokens: Count = 0
    output_audio_tokens: Count = 0
    cache_audio_read_tokens: Count = 0
    web_searches: Count = 0
    units: Annotated[dict[Name, Count], Meta(max_length=32)] | None = None
    service_tier: Text | None = None
    duration_ms: Count | None = None
    cost_usd: Decimal | None = None
    cost_source: CostSource | None = None
    cleanup: bool = False
    occurred_at: Instant | None = None
    queued_at: (
        Annotated[Instant, Meta(description="Stands in for occurred_at; a resend may change it.")]
        | None
    ) = None

    def validate(self) -> None:
        """Check what the types cannot, and bring amounts and times to one spelling."""
        if not self.id:
            raise InvalidInputError("id: is required")
        if self.cost_usd is not None:
            self.cost_usd = usd(self.cost_usd, "cost_usd", most=MAX_CALL_USD)
            if self.cost_source == "unpriced":
                raise InvalidInputError("cost_source: an unpriced event cannot have a cost_usd")
        elif not (self.model or self.response_model or self.service):
            raise InvalidInputError("model, service or cost_usd: one of them is required")
        if self.occurred_at is not None:
            self.occurred_at = in_utc(self.occurred_at, "occurred_at")
        if self.queued_at is not None:
            self.queued_at = in_utc(self.queued_at, "queued_at")
        if self.ancestors:
            super().validate()

    def content_digest(self) -> int:
        """Tells a resend from a conflict. Digests are stored, so the recipe must not change."""
        queued_at, self.queued_at = self.queued_at, None
        content = _canonical(self)
        self.queued_at = queued_at
        return int.from_bytes(blake2b(content, digest_size=8).digest(), signed=True)


class Entry(Event):
    """A row of the log: an event as booked, or a correction, whose amounts are differences."""

    kind: str = "usage"
    calls: int = 1
    counted_at: datetime = datetime.min.replace(tzinfo=UTC)
    booked_month: date | None = None
    price_entry: str | None = None
    charges: Charges | None = None
    digest: int | None = None
    corrects: str | None = None
    corrects_tenant: str | None = None
    reason: str | None = None
    author: str | None = None
    # The cost and charges before a discount. None if there was no discount.
    list_cost_usd: Decimal | None = None
    list_charges: Charges | None = None


class Rejected(msgspec.Struct):
    """What could not be booked, on its way to quarantine."""

    reason: str
    body: bytes
    tenant: str | None = None
    id: str | None = None
    conflict: bool = False
