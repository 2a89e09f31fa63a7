"""What one call used, in one form for every provider."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from costbook.core.errors import InvalidInputError
from costbook.core.model_names import provider_name
from costbook.core.usage import formats
from costbook.core.usage.gemini import SEARCH_BY_PROMPT
from costbook.core.usage.kinds import (
    COUNTS,
    MODALITIES,
    OF_MODEL,
    combine,
    divide_counts,
    inconsistency,
)
from costbook.core.usage.reading import Reading
from costbook.core.usage.unknown import label, unknown_units

BYTES_PER_TOKEN = 4
_MOST_SHARED_UNITS = 14  # An event has room for 32 units in all.


class Usage(msgspec.Struct, kw_only=True):
    """Input includes cache reads and writes; output includes reasoning.

    `units` holds any other count: slices such as `input_image_tokens`, and uses such as
    `file_searches`. `cost_usd` is the provider's own figure, if it gave one. `estimated` means
    that the counts do not settle the cost.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    reasoning_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    cache_audio_read_tokens: int = 0
    web_searches: int = 0
    units: dict[str, int] | None = None
    service_tier: str | None = None
    cost_usd: Decimal | None = None
    provider: str | None = None
    model: str | None = None
    response_id: str | None = None
    wants_tools: bool = False
    estimated: bool = False

    @classmethod
    def of(cls, counts: Mapping[str, int], **others: Any) -> "Usage":
        """From counts by name, whether they have a field or go in `units`."""
        known: dict[str, Any] = {name: counts[name] for name in counts if name in COUNTS}
        units = {name: counts[name] for name in counts if name not in known}
        return cls(**known, units=units or None, **others)

    @classmethod
    def from_response(cls, body_or_stream_events: Any, *, model: str | None = None) -> "Usage":
        """Read a provider's response, or a stream's events: dicts, SDK objects or JSON text.

        `model` is the one that was asked for, in case the response names none.
        Raises UsageError if the usage is missing, cut short or impossible.
        """
        if isinstance(body_or_stream_events, Usage):
            return body_or_stream_events
        return conclude(formats.read(body_or_stream_events, model))


class UsageError(InvalidInputError):
    """A call's usage is not known exactly. `partial` is the least that it can have used."""

    def __init__(self, message: str, partial: Usage | None = None) -> None:
        super().__init__(message)
        self.partial = partial or Usage(estimated=True)


class StreamUsage:
    """Follows a stream without keeping its events."""

    def __init__(self, model: str | None = None) -> None:
        self._reading = Reading(streaming=True, asked=model)

    def add(self, event: Any) -> None:
        formats.read_event(self._reading, event)

    def usage(self) -> Usage:
        """The usage so far. Raises UsageError until the final counts have come."""
        return conclude(self._reading)


def conclude(reading: Reading) -> Usage:
    """Raises UsageError if the usage is missing, cut short or impossible."""
    counts = reading.fees | {name: count for name, count in reading.counts.items() if count}
    doubtful = _share_cache(counts) | _add_other_models(reading, counts) | reading.doubtful
    for fee in ("web_searches", "map_searches"):
        if fee in counts and re.search(SEARCH_BY_PROMPT, reading.called):
            counts[fee] = 1
    if reading.cost_usd is None and (unknown := unknown_units(reading)):
        counts, doubtful = counts | unknown, True
    usage = _usage(reading, counts, estimated=doubtful and reading.cost_usd is None)
    fault = reading.fault or _absence(reading) or inconsistency(usage)
    if fault is None:
        return usage
    counts = combine(divide_counts(counts)[0])
    if reading.final and reading.cost_usd is not None and not _absence(reading):
        return _usage(reading, counts, estimated=False)  # The cost does not rest on the counts.
    seen = -(-reading.output_bytes // BYTES_PER_TOKEN)
    counts["output_tokens"] = max(counts.get("output_tokens", 0), seen)
    partial = _usage(reading, counts, estimated=True)
    partial.cost_usd = None
    raise UsageError(f"cannot tell what the call used: {fault}", partial)


def _absence(reading: Reading) -> str | None:
    # Gateways that do not count put in zeros, which no real call has.
    if not (any(reading.counts.values()) or reading.others or reading.cost_usd):
        if reading.streaming and (reading.finished or reading.unfinished):
            return 'no event had usage; ask for it (OpenAI: stream_options={"include_usage": True})'
        return "the response has no usage"
    return None if reading.final else "the stream ended before its final usage"


def _add_other_models(reading: Reading, counts: dict[str, int]) -> bool:
    """Their work is in the call's totals, and also under their names. True if some is unnamed."""
    room = _MOST_SHARED_UNITS
    for model, theirs in reading.others.items():
        used = {name: count for name, count in theirs.items() if count}
        room -= len(used)
        for name, count in used.items():
            counts[name] = counts.get(name, 0) + count
            if room >= 0:
                counts[f"{name}{OF_MODEL}{label(model)}"] = count
    return room < 0


def _share_cache(counts: dict[str, int]) -> bool:
    """Some formats do not say how much of the audio or images was cached: take the least."""
    reads = counts.get("cache_read_tokens")
    if not reads:
        return False
    room = counts.get("input_tokens", 0) - reads - counts.get("cache_write_tokens", 0)
    guessed = False
    for modality in MODALITIES:
        cached = f"cache_{modality}_read_tokens"
        room -= (whole := counts.get(f"input_{modality}_tokens", 0)) - counts.get(cached, 0)
        if room < 0 and whole and cached not in counts:
            counts[cached] = min(-room, whole, reads)
            room += counts[cached]
            guessed |= modality == "audio"  # Images and video cost what text does.
    return guessed


def _usage(reading: Reading, counts: dict[str, int], *, estimated: bool) -> Usage:
    return Usage.of(
        counts,
        service_tier=reading.service_tier,
        cost_usd=reading.cost_usd,
        provider=reading.provider and provider_name(reading.provider),
        model=reading.model,
        response_id=reading.response_id,
        wants_tools=reading.wants_tools,
        estimated=estimated,
    )
