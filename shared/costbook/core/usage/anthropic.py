"""Anthropic's messages and their streams. Its three input counters are disjoint."""

from collections.abc import Sequence
from typing import Any

from costbook.core.money import ZERO
from costbook.core.usage.costs import read_cost
from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

EVENTS = frozenset({"message_start", "message_delta", "content_block_start", "content_block_delta"})
_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_OTHERS = (
    "output_tokens",
    "output_tokens_details",
    "cache_creation",
    "server_tool_use",
    "iterations",
    "service_tier",
    "speed",
    "inference_geo",
)
_CLOUDS = {"msg_bdrk_": "aws", "msg_vrtx_": "google-vertex"}  # by the start of a message's id
_ATTEMPTS = ("message", "fallback_message")
_KNOWN = frozenset({*_INPUTS, *_OTHERS}) | names("""
    ephemeral_5m_input_tokens ephemeral_1h_input_tokens thinking_tokens total_tokens
    web_search_requests web_fetch_requests tool_search_requests pydantic_ai_gateway
""")
# A search and an advisor are counted in the usage, and the others cost only their tokens.
_TOOLS_WITHOUT_FEE = ("web_search", "advisor", "web_fetch", "tool_search")
# A refusal for one of these reasons is free if it comes before any output. "" is no category.
_UNBILLED_REFUSALS = ("", "cyber", "cryptanalysis", "general_harms")


def read_message(reading: Reading, message: Any) -> None:
    reading.name(word(message, "model"), word(message, "id"))
    if not reading.asked and (cloud := _CLOUDS.get(word(message, "id")[:9])):
        reading.provider, reading.doubtful = cloud, True  # Only the request had its region.
    reading.stopped_for(word(message, "stop_reason"))
    for block in listed(message, "content"):
        _read_block(reading, block)
    if (usage := get(message, "usage")) is not None:
        read_usage(reading, usage)
        _read_refusal(reading, message)
        reading.final = True


def read_event(reading: Reading, event: Any) -> None:
    kind = word(event, "type")
    if kind == "content_block_delta":
        reading.saw(get(get(event, "delta"), "text", "thinking", "partial_json", "content"))
    elif kind == "content_block_start":
        _read_block(reading, get(event, "content_block"))
    elif kind == "message_start":
        read_message(reading, get(event, "message"))
        reading.final = False
    elif (usage := get(event, "usage")) is not None:
        reading.stopped_for(word(get(event, "delta"), "stop_reason"))
        read_usage(reading, usage)
        _read_refusal(reading, get(event, "delta"))
        reading.final = get(usage, "output_tokens") is not None


def _read_block(reading: Reading, block: Any) -> None:
    reading.saw(get(block, "text", "thinking", "input"))
    kind = word(block, "type")
    reading.has_blocks |= kind != "fallback"
    reading.has_hidden_work |= kind not in ("text", "tool_use")
    if kind == "tool_use":
        reading.wants_tools = True
    elif kind == "fallback":
        reading.declined_for.append(word(get(block, "trigger"), "category"))
    elif kind == "server_tool_use":
        if (tool := word(block, "name")).endswith("code_execution"):
            reading.fees["code_runs"] = 1  # The fee is for the container's time.
        elif not tool.startswith(_TOOLS_WITHOUT_FEE):
            reading.used_unknown(tool)
    elif reading.streaming:
        count_search(reading, block)


def _read_refusal(reading: Reading, ending: Any) -> None:
    details = get(ending, "stop_details")
    if word(ending, "stop_reason") != "refusal" or details is None:
        return
    if reading.has_blocks or word(details, "category") not in _UNBILLED_REFUSALS:
        return
    if reading.counts["output_tokens"]:
        reading.doubtful = True  # It may have written something that the response leaves out.
    elif reading.others:
        reading.counts = {}
    else:
        reading.cost_usd = ZERO


def count_search(reading: Reading, block: Any) -> None:
    """For when the usage does not say: a search that failed has no list of results, and no fee."""
    if word(block, "type") == "web_search_tool_result" and listed(block, "content"):
        reading.used("web_searches")


def read_usage(reading: Reading, usage: Any) -> None:
    """Counters are running totals, so each replaces the last; those left out are kept."""
    raw = reading.raw_usage
    # Gateways that have nothing to add about the input send zeros rather than nulls.
    has_input = not raw or any(get(usage, name) for name in _INPUTS)
    for name in (*_INPUTS, *_OTHERS) if has_input else _OTHERS:
        if (value := get(usage, name)) is not None:
            raw[name] = value
    reading.fault = None
    reading.stated["delta" if "start" in reading.stated else "start"] = usage, _KNOWN
    reading.counts = counts = _counts(reading, raw)
    _read_iterations(reading, listed(raw, "iterations"))
    counts["web_searches"] = reading.count(get(raw, "server_tool_use"), "web_search_requests")
    for name in ("input_tokens", "output_tokens"):
        if name not in raw:
            reading.fault = f"the usage has no {name}"
    read_tier(reading, raw)
    read_cost(reading, usage)


def _read_iterations(reading: Reading, iterations: Sequence[Any]) -> None:
    """The counts beside them cover only the messages of the model that answered."""
    attempts = [each for each in iterations if word(each, "type") in _ATTEMPTS]
    *declined, answered = dict.fromkeys([word(each, "model") for each in attempts] or [""])
    if declined or any(word(each, "type") == "fallback_message" for each in attempts):
        reading.name(answered, "")
    reasons = dict(zip(declined, reading.declined_for, strict=False))
    reading.others = {}
    for iteration in iterations:
        kind, model = word(iteration, "type"), word(iteration, "model")
        counts = _counts(reading, iteration)
        if kind in _ATTEMPTS:
            is_unbilled = not counts["output_tokens"] and reasons.get(model) in _UNBILLED_REFUSALS
            if model == answered or is_unbilled:
                continue
            reading.doubtful |= not (counts["output_tokens"] or model in reasons)
        elif kind != "compaction":
            reading.doubtful |= kind != "advisor_message" or not model
        if model:
            reading.add_other(model, counts)
        else:
            reading.counts |= {name: reading.counts[name] + n for name, n in counts.items()}


def read_tier(reading: Reading, usage: Any) -> None:
    reading.served_at(*(word(usage, name) for name in ("service_tier", "speed", "inference_geo")))


def _counts(reading: Reading, usage: Any) -> dict[str, int]:
    count = reading.count
    lifetimes = get(usage, "cache_creation")
    hour = count(lifetimes, "ephemeral_1h_input_tokens")
    split = hour + count(lifetimes, "ephemeral_5m_input_tokens")
    writes = count(usage, "cache_creation_input_tokens")
    if 0 < writes < split:
        reading.fault = "the cache writes by lifetime exceed their total"
    writes = max(writes, split)
    reads = count(usage, "cache_read_input_tokens")
    return {
        "input_tokens": count(usage, "input_tokens") + reads + writes,
        "output_tokens": count(usage, "output_tokens"),
        "cache_read_tokens": reads,
        "cache_write_tokens": writes,
        "cache_write_1h_tokens": hour,
        "reasoning_tokens": count(get(usage, "output_tokens_details"), "thinking_tokens"),
    }
