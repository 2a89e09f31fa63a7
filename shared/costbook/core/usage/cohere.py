"""Cohere's bodies and stream events, in both versions. It charges for `billed_units` alone."""

from typing import Any

from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

EVENTS = frozenset(
    {"message-start", "content-delta", "tool-plan-delta", "tool-call-start", "tool-call-delta"}
    | {"message-end"}
)
_KNOWN = names("input_tokens output_tokens total_tokens image_tokens search_units pages")


def read_body(reading: Reading, body: Any) -> None:
    # Version 2 puts an event's news in `delta`, and version 1 ends with the whole `response`.
    inner = get(body, "delta", "response") or body
    reading.name("", word(body, "id") or word(inner, "response_id"))
    reading.stopped_for(word(inner, "finish_reason") or word(body, "finish_reason"))
    message = get(inner, "message")
    reading.wants_tools |= bool(get(message or inner, "tool_calls"))
    for part in listed(message, "content") or [get(message, "content")]:
        reading.saw(get(part, "text", "thinking"))
    arguments = get(get(get(message, "tool_calls"), "function"), "arguments")
    reading.saw(word(body, "text"), get(message, "tool_plan"), arguments)
    if (billed := get(get(inner, "usage", "meta"), "billed_units")) is None:
        return
    images = reading.count(billed, "image_tokens")
    reading.stated["usage"] = billed, _KNOWN | {"images"} if images else _KNOWN
    reading.counts = {
        "input_tokens": reading.count(billed, "input_tokens", "total_tokens") + images,
        "input_image_tokens": images,
        "output_tokens": reading.count(billed, "output_tokens"),
        # A search unit is one query of up to 100 documents, which a price counts as a request.
        "requests": reading.count(billed, "search_units"),
        "pages": reading.count(billed, "pages"),
    }
    reading.final = reading.finished = True
