"""Telling that two reports are of one response, so that it is booked once."""

import hashlib
from typing import Any, NamedTuple

from costbook.core.ledger.events import RESPONSE_ID_PREFIX, Event
from costbook.core.model_names import identify

_MOST_REMEMBERED = 10_000


class Metered(NamedTuple):
    event_id: str
    tokens: int | None  # what a request that continues from it is charged for, if that is known


# What this process has metered lately, by response id.
METERED: dict[str, Metered] = {}


def remember(event: Event) -> None:
    if event.response_id:
        if len(METERED) >= _MOST_REMEMBERED:
            for old in list(METERED)[: _MOST_REMEMBERED // 2]:
                METERED.pop(old, None)
        is_counted = event.cost_source != "estimate"
        tokens = event.input_tokens + event.output_tokens if is_counted else None
        METERED[event.response_id] = Metered(event.id, tokens)


def event_id_of(fields: dict[str, Any]) -> str | None:
    """The same id wherever this response is recorded with this usage. None if it has no id."""
    model = fields.get("model") or fields.get("response_model") or ""
    # Ollama picks its ids from a thousand numbers.
    if not fields.get("response_id") or identify(fields.get("provider"), str(model))[0] == "ollama":
        return None
    names = ("response_id", "service", "input_tokens", "output_tokens", "cost_usd", "units")
    text = ascii([fields.get(name) or None for name in names])
    return RESPONSE_ID_PREFIX + hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
