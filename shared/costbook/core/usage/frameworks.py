"""LangChain, Pydantic AI, OpenTelemetry and Ollama, whose totals are already inclusive."""

from typing import Any

from costbook.core.usage import anthropic, bedrock, gemini, openai, responses
from costbook.core.usage.costs import read_cost
from costbook.core.usage.reading import Reading, get, listed, word

_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_PYDANTIC_AI_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "input_audio_tokens",
    "output_audio_tokens",
    "cache_audio_read_tokens",
    "output_image_tokens",
)


def read_langchain(reading: Reading, message: Any) -> None:
    """Unlike raw chunks, LangChain's carry differences, so they are summed."""
    metadata = get(message, "response_metadata")
    response_id = word(metadata, "id") or word(message, "id")
    is_own_id = response_id.startswith(("run-", "lc_"))
    reading.name(
        word(metadata, "model_name", "model", "model_id"), "" if is_own_id else response_id
    )
    _read_provider(reading, word(metadata, "model_provider"))
    wrote = _read_content(reading, message)
    finished = bool(
        get(metadata, *_ENDINGS)
        or word(metadata, "status") in ("completed", "incomplete")
        or word(message, "chunk_position") == "last"
    )
    reading.progress(0, wrote=wrote, finished=finished)
    reading.served_at(word(metadata, "service_tier"))
    bedrock.read_tier(reading, metadata)
    gemini.read_grounding(reading, get(metadata, "grounding_metadata"))
    usage = get(message, "usage_metadata")
    if usage is not None:
        for name, count in _langchain_counts(reading, usage).items():
            reading.counts[name] = reading.counts.get(name, 0) + count
        closes = not wrote and reading.count(usage, "output_tokens") > 0
        reading.final = not reading.streaming or closes or reading.finished
    elif finished and reading.counts.get("output_tokens"):
        reading.final = True
    # The provider's own usage, where it is passed along, has what LangChain's leaves out.
    raw = get(metadata, "token_usage", "usage")
    if listed(raw, "iterations") and not reading.streaming:
        anthropic.read_usage(reading, raw)
    anthropic.read_tier(reading, raw)
    if searches := reading.count(get(raw, "server_tool_use"), "web_search_requests"):
        reading.counts["web_searches"] = searches
    read_cost(reading, metadata)
    read_cost(reading, raw)


def _read_content(reading: Reading, message: Any) -> bool:
    content = get(message, "content")
    before = reading.output_bytes
    reading.saw(
        word(message, "content"), get(get(message, "additional_kwargs"), "reasoning_content")
    )
    for block in content if isinstance(content, list) else ():
        reading.saw(
            block if isinstance(block, str) else get(block, "text", "thinking", "reasoning")
        )
        responses.read_item(reading, block)
        anthropic.count_search(reading, block)
    for call in listed(message, "tool_call_chunks") or listed(message, "tool_calls"):
        reading.wants_tools = True
        reading.saw(get(call, "name"), get(call, "args"))
    return reading.output_bytes > before


def _langchain_counts(reading: Reading, usage: Any) -> dict[str, int]:
    count = reading.count
    inputs, outputs = get(usage, "input_token_details"), get(usage, "output_token_details")

    def detail(details: Any, name: str) -> int:
        """On OpenAI's other tiers the keys take the tier as a prefix."""
        for tier in ("priority", "flex"):
            if get(details, tier, f"{tier}_{name}") is not None:
                reading.served_at(tier)
        return count(details, name) or count(details, f"priority_{name}", f"flex_{name}")

    hour = count(inputs, "ephemeral_1h_input_tokens")
    split = hour + count(inputs, "ephemeral_5m_input_tokens")
    counts = {
        "input_tokens": count(usage, "input_tokens"),
        "output_tokens": count(usage, "output_tokens"),
        "cache_read_tokens": detail(inputs, "cache_read"),
        "cache_write_tokens": max(detail(inputs, "cache_creation"), split),
        "cache_write_1h_tokens": hour,
        "reasoning_tokens": detail(outputs, "reasoning"),
        "input_audio_tokens": count(inputs, "audio"),
        "output_audio_tokens": count(outputs, "audio"),
    }
    openai.reconcile(reading, counts, count(usage, "total_tokens"))
    return counts


def read_pydantic_ai(reading: Reading, response: Any) -> None:
    """Its `usage.cost` is its own look-up in a table, not the provider's figure."""
    reading.name(word(response, "model_name"), word(response, "provider_response_id"))
    _read_provider(reading, word(response, "provider_name"))
    # Each streamed snapshot holds everything so far.
    reading.output_bytes, reading.fees = 0, {}
    for part in listed(response, "parts"):
        kind = word(part, "part_kind")
        reading.wants_tools |= kind == "tool-call"
        reading.saw(word(part, "content"), get(part, "args"))
        if kind == "builtin-tool-call" and word(part, "tool_name") == "web_search":
            reading.used("web_searches")
    usage = get(response, "usage")
    details = get(usage, "details")
    reading.counts = {name: reading.count(usage, name) for name in _PYDANTIC_AI_COUNTS}
    reading.counts["reasoning_tokens"] = reading.count(
        usage, "output_reasoning_tokens"
    ) or reading.count(details, "reasoning_tokens", "thoughts_tokens", "thinking_tokens")
    reading.counts["web_searches"] = reading.count(usage, "web_searches") or reading.count(
        details, "web_search_requests"
    )
    reading.doubtful = bool(get(details, "advisor_input_tokens"))  # Left out of the totals.
    provider_details = get(response, "provider_details")
    anthropic.read_tier(reading, provider_details)
    reading.served_at(word(provider_details, "traffic_type"))
    read_cost(reading, provider_details)
    reading.final = word(response, "state") not in ("incomplete", "interrupted")


def _read_provider(reading: Reading, provider: str) -> None:
    # Frameworks say "openai" of every server that speaks OpenAI's format.
    if provider and provider != "openai":
        reading.provider = provider


def read_span(reading: Reading, attributes: Any) -> None:
    """The attributes of an OpenTelemetry span, under today's names or earlier ones."""

    def count(*names: str) -> int:
        return reading.count(attributes, *(f"gen_ai.usage.{name}" for name in names))

    model = word(attributes, "gen_ai.response.model", "gen_ai.request.model")
    reading.name(model, word(attributes, "gen_ai.response.id"))
    _read_provider(reading, word(attributes, "gen_ai.provider.name", "gen_ai.system"))
    reading.served_at(word(attributes, "openai.response.service_tier"))
    reading.counts = {
        "input_tokens": count("input_tokens", "prompt_tokens"),
        "output_tokens": count("output_tokens", "completion_tokens"),
        "cache_read_tokens": count("cache_read.input_tokens"),
        "cache_write_tokens": count("cache_write.input_tokens", "cache_creation.input_tokens"),
        "reasoning_tokens": count("reasoning.output_tokens"),
        "input_audio_tokens": count("audio.input_tokens"),
        "output_audio_tokens": count("audio.output_tokens"),
    }
    reading.final = True


def read_ollama(reading: Reading, body: Any) -> None:
    reading.provider = "ollama"
    reading.name(word(body, "model"), "")
    reading.stopped_for(word(body, "done_reason"))
    message = get(body, "message")
    reading.saw(word(body, "response"), get(message, "content"), get(message, "thinking"))
    reading.wants_tools |= bool(listed(message, "tool_calls"))
    if get(body, "eval_count", "prompt_eval_count") is not None:
        reading.counts = {
            "input_tokens": reading.count(body, "prompt_eval_count"),
            "output_tokens": reading.count(body, "eval_count"),
        }
        reading.final = True
