"""Gemini's Interactions API. Thoughts and tools' tokens are counted beside the input and output."""

from typing import Any

from costbook.core.usage.kinds import MODALITIES
from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

_BY_MODALITY = {
    "input_tokens_by_modality": "input_{}_tokens",
    "tool_use_tokens_by_modality": "input_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
    "output_tokens_by_modality": "output_{}_tokens",
}
_KNOWN = frozenset(_BY_MODALITY) | names("""
    total_input_tokens initial_input_tokens total_tool_use_tokens total_cached_tokens total_tokens
    total_output_tokens total_thought_tokens tokens grounding_tool_count count
""")
_FEES = {"google_search": "web_searches", "google_maps": "map_searches"}


def read_event(reading: Reading, event: Any) -> None:
    reading.saw(get(get(event, "delta"), "text", "arguments"))
    if (body := get(event, "interaction")) is not None:
        read_body(reading, body)


def read_body(reading: Reading, body: Any) -> None:
    status = word(body, "status")
    reading.name(word(body, "model"), word(body, "id"))
    reading.served_at(word(body, "service_tier"))
    reading.wants_tools |= status == "requires_action"
    reading.reached_limit |= status == "incomplete"
    if (usage := get(body, "usage")) is None:
        return
    count = reading.count
    thoughts = count(usage, "total_thought_tokens")
    reading.stated["usage"] = usage, _KNOWN
    reading.counts = counts = {
        "input_tokens": count(usage, "total_input_tokens") + count(usage, "total_tool_use_tokens"),
        "output_tokens": count(usage, "total_output_tokens") + thoughts,
        "cache_read_tokens": count(usage, "total_cached_tokens"),
        "reasoning_tokens": thoughts,
    }
    for tool in listed(usage, "grounding_tool_count"):
        if fee := _FEES.get(kind := word(tool, "type") or "google_search"):
            counts[fee] = counts.get(fee, 0) + count(tool, "count")
        elif count(tool, "count"):
            reading.used_unknown(kind)
    for field, pattern in _BY_MODALITY.items():
        for detail in listed(usage, field):
            if (modality := word(detail, "modality").lower()) in MODALITIES:
                name = pattern.format(modality)
                counts[name] = counts.get(name, 0) + count(detail, "tokens")
    reading.final = reading.finished = status not in ("queued", "in_progress")
