"""The kinds of thing that a call is charged for, and how its counts divide among them."""

from collections.abc import Mapping, Sequence
from typing import Protocol

COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
    "input_audio_tokens",
    "output_audio_tokens",
    "cache_audio_read_tokens",
    "web_searches",
)

MODALITIES = ("audio", "image", "video")

# Each kind of token, with the kinds that its count includes. Parts come before their wholes.
# A kind's count is named `<kind>_tokens`, and its rate `<kind>_per_1m`.
TOKEN_KINDS: dict[str, tuple[str, ...]] = {
    **{f"cache_{modality}_read": () for modality in MODALITIES},
    **{f"input_{modality}": (f"cache_{modality}_read",) for modality in MODALITIES},
    "cache_read": tuple(f"cache_{modality}_read" for modality in MODALITIES),
    "cache_write_1h": (),
    "cache_write_12h": (),
    "cache_write": ("cache_write_1h", "cache_write_12h"),
    "input": (
        *(f"cache_{modality}_read" for modality in MODALITIES),
        *(f"input_{modality}" for modality in MODALITIES),
        *("cache_read", "cache_write_1h", "cache_write_12h", "cache_write"),
    ),
    **{f"output_{modality}": () for modality in MODALITIES},
    "reasoning": (),
    "citation": (),
    "output": (*(f"output_{modality}" for modality in MODALITIES), "reasoning", "citation"),
}

# Each fee, with the name of its rate and the number of uses that the rate buys.
FEES = {
    "web_searches": ("web_search_per_1k", 1000),
    "preview_searches": ("preview_search_per_1k", 1000),  # what a preview adds to a web search
    "map_searches": ("map_search_per_1k", 1000),
    "file_searches": ("file_search_per_1k", 1000),
    "image_generations": ("image_generation_per_1k", 1000),
    "code_runs": ("code_run_per_1k", 1000),
    "requests": ("request_per_1k", 1000),
    "messages": ("message_per_1k", 1000),
    "pages": ("page_per_1k", 1000),
    "annotated_pages": ("annotated_page_per_1k", 1000),
    "characters": ("character_per_1m", 1_000_000),
    "audio_seconds": ("audio_per_hour", 3600),
}

# A unit that Costbook does not know keeps the provider's name for it, after this.
UNKNOWN = "unknown:"
# `input_tokens@MODEL` is the part of a call's count that another model used.
OF_MODEL = "@"

_COUNT_NAMES = {kind: f"{kind}_tokens" for kind in TOKEN_KINDS}


class Metered(Protocol):
    """Anything that has a call's counts: a Usage, or an event."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cache_write_1h_tokens: int
    reasoning_tokens: int
    input_audio_tokens: int
    output_audio_tokens: int
    cache_audio_read_tokens: int
    web_searches: int
    units: dict[str, int] | None
    service_tier: str | None


def divide(usage: Metered) -> tuple[Sequence[tuple[str, int]], str | None]:
    """Disjoint counts by kind, some of them zero, and what is impossible in the usage, if any."""
    if not (
        usage.units
        or usage.input_audio_tokens
        or usage.output_audio_tokens
        or usage.cache_audio_read_tokens
    ):
        # Nearly every call is text alone, which is worth working out without the table.
        reads, writes = usage.cache_read_tokens, usage.cache_write_tokens
        hour, reasoning = usage.cache_write_1h_tokens, usage.reasoning_tokens
        uncached, answer = usage.input_tokens - reads - writes, usage.output_tokens - reasoning
        searches = usage.web_searches
        if uncached >= 0 and answer >= 0:
            if not (reads or writes or hour or reasoning or searches):
                return (("input", uncached), ("output", answer)), None
            if reads >= 0 and writes >= hour >= 0 and reasoning >= 0 and searches >= 0:
                return (
                    ("input", uncached),
                    ("cache_read", reads),
                    ("cache_write", writes - hour),
                    ("cache_write_1h", hour),
                    ("output", answer),
                    ("reasoning", reasoning),
                    ("web_searches", searches),
                ), None
    parts, fault = divide_counts(counts_of(usage))
    return list(parts.items()), fault


def counts_of(usage: Metered) -> dict[str, int]:
    return {**(usage.units or {}), **{name: getattr(usage, name) for name in COUNTS}}


def inconsistency(usage: Metered) -> str | None:
    """Why these counts cannot all be true, or None if they can."""
    return divide(usage)[1]


def divide_counts(counts: Mapping[str, int]) -> tuple[dict[str, int], str | None]:
    """As `divide`. A whole that is smaller than its parts is taken to hold nothing else."""
    fault = next((f"{name} is negative" for name, count in counts.items() if count < 0), None)
    rest = {name: count for name, count in counts.items() if count > 0}
    parts: dict[str, int] = {}
    for kind, included in TOKEN_KINDS.items():
        whole = own = rest.pop(_COUNT_NAMES[kind], 0)
        for part in included:
            if part in parts:
                own -= parts[part]
        if own > 0:
            parts[kind] = own
        elif own < 0 and fault is None:
            names = ", ".join(_COUNT_NAMES[part] for part in included if part in parts)
            fault = f"{_COUNT_NAMES[kind]} is {whole:,}, less than the {whole - own:,} in {names}"
    return parts | rest, fault


def combine(parts: Mapping[str, int]) -> dict[str, int]:
    """From disjoint counts back to the inclusive ones, leaving out zeros."""
    counts = {name: count for name, count in parts.items() if name not in TOKEN_KINDS}
    for kind, included in TOKEN_KINDS.items():
        if whole := sum(parts.get(part, 0) for part in (kind, *included)):
            counts[_COUNT_NAMES[kind]] = whole
    return counts


def by_other_model(units: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The counts of each model that did a part of the call's work."""
    models: dict[str, dict[str, int]] = {}
    for unit, count in units.items():
        name, _, model = unit.partition(OF_MODEL)
        if model:
            models.setdefault(model, {})[name] = count
    return models
