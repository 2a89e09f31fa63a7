"""OpenAI's chat and usage, and the many like them: OpenRouter, DeepSeek, xAI, Mistral."""

from typing import Any

from costbook.core.usage.costs import read_cost
from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

_INPUT_DETAILS = (
    *("prompt_tokens_details", "input_tokens_details", "input_token_details"),
    "prompt_token_details",
)
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
KNOWN = names("""
    prompt_tokens input_tokens completion_tokens output_tokens total_tokens reasoning_tokens
    prompt_tokens_details prompt_token_details input_tokens_details input_token_details
    completion_tokens_details output_tokens_details output_token_details
    text_tokens audio_tokens image_tokens video_tokens
    accepted_prediction_tokens rejected_prediction_tokens
    cached_tokens cached_tokens_details num_cached_tokens cached_text_tokens cached_image_tokens
    prompt_cache_hit_tokens prompt_cache_miss_tokens cache_read_input_tokens
    cache_write_tokens cache_creation_tokens cache_creation_input_tokens
    cache_write_tokens_details cache_creation_token_details ttl_30m_tokens ttl_1h_tokens
    ttl_12h_tokens ephemeral_5m_input_tokens ephemeral_1h_input_tokens
    server_tool_use server_tool_use_details web_search_requests web_fetch_requests
    tool_calls_requested tool_calls_executed num_search_queries google_maps_grounding_requests
    seconds prompt_audio_seconds billable_audio_seconds output_audio_seconds
    prompt_text_tokens prompt_image_tokens cached_prompt_text_tokens
    connector_tokens rerank_units pydantic_ai_gateway
""")


def read_chat(reading: Reading, body: Any) -> None:
    """A completion, one chunk of one, or any other body with a `usage`, such as embeddings."""
    read_names(reading, body)
    usage = get(body, "usage") or get(get(body, "x_groq"), "usage")
    choices = listed(body, "choices")
    for choice in choices:
        wrote = _read_message(reading, get(choice, "delta", "message") or choice)
        finish = word(choice, "finish_reason")
        reading.progress(get(choice, "index"), wrote=wrote, finished=bool(finish))
        if finish:
            reading.stopped_for(finish)
            usage = usage or get(choice, "usage")
    if usage is None:
        return
    read_usage(reading, usage)
    kind = word(body, "object")
    writes_nothing = kind == "list" or get(body, "data", "results", "embeddings") is not None
    if writes_nothing and get(usage, "prompt_tokens", "input_tokens") is None:
        reading.fault = None  # Embeddings and rankings have no output, so some give only a total.
        reading.counts = {
            "input_tokens": reading.count(usage, "total_tokens"),
            "requests": reading.count(usage, "rerank_units"),
        }
    if kind.startswith("chat.") and get(usage, "completion_tokens", "total_tokens") is None:
        reading.fault = "the usage has no output count"
    # Some servers put a running total on every chunk, which is final only once the answer is.
    is_chunk = reading.streaming or kind == "chat.completion.chunk"
    reading.final = not (is_chunk and choices) or (reading.finished and not reading.unfinished)


def _read_message(reading: Reading, message: Any) -> bool:
    wrote = reading.saw(
        get(message, "content", "text"),
        get(message, "reasoning_content", "reasoning"),
        get(message, "refusal"),
    )
    for tool in listed(message, "executed_tools"):  # Groq's
        if (kind := word(tool, "type")) != "function":
            reading.used_unknown(kind)
    functions = [get(call, "function", "custom") for call in listed(message, "tool_calls")]
    if legacy := get(message, "function_call"):
        functions.append(legacy)
    for function in functions:
        reading.wants_tools = wrote = True
        reading.saw(get(function, "name"), get(function, "arguments", "input"))
    return wrote


def read_names(reading: Reading, body: Any) -> None:
    reading.name(word(body, "model"), word(body, "id"))
    if tier := word(body, "service_tier"):
        reading.service_tier = None  # A stream opens with the tier asked for, not the one served.
        reading.served_at(tier)


def read_usage(reading: Reading, usage: Any) -> None:
    reading.fault = None  # A later running total replaces an earlier one, faults and all.
    reading.stated["usage"] = usage, KNOWN
    read_cost(reading, usage)
    if word(usage, "type") == "duration":
        reading.counts = {"audio_seconds": reading.seconds(usage, "seconds")}
        return
    reading.counts = counts = counts_in(reading, usage)
    total = reading.count(usage, "total_tokens")
    has_output = get(usage, "completion_tokens", "output_tokens") is not None
    if get(usage, "prompt_tokens", "input_tokens") is None:
        counts["input_tokens"] = max(total - counts["output_tokens"], 0)
        if not ((total and has_output) or counts["audio_seconds"]):
            reading.fault = "the usage has no input count"
    elif not has_output:
        counts["output_tokens"] = max(total - counts["input_tokens"], 0)
    if (surplus := total - counts["input_tokens"] - counts["output_tokens"]) > 0:
        # Mistral counts its tools' results and its audio in the total alone.
        counts["input_tokens"] += min(reading.count(usage, "connector_tokens"), surplus)
        if get(usage, "prompt_audio_seconds") or surplus == counts["input_audio_tokens"]:
            counts["input_tokens"] += surplus
            counts["input_audio_tokens"] = max(counts["input_audio_tokens"], surplus)
    reads, writes = counts["cache_read_tokens"], counts["cache_write_tokens"]
    if reading.cost_usd is not None and writes == reads <= counts["input_tokens"] < reads + writes:
        counts["cache_write_tokens"] = 0  # OpenRouter reports Gemini's new cache as read too.
    if get(usage, "server_side_tools_used"):  # xAI's, over gRPC
        reading.used_unknown("server_side_tools")
    # Reports differ on whether xAI's seconds are the answer's, or the session's so far.
    reading.doubtful |= bool(get(usage, "billable_audio_seconds"))
    reconcile(reading, counts, total)


def counts_in(reading: Reading, usage: Any) -> dict[str, int]:
    count = reading.count
    inputs = get(usage, *_INPUT_DETAILS)
    outputs = get(usage, *_OUTPUT_DETAILS)
    cached = get(inputs, "cached_tokens_details") or get(usage, "cached_tokens_details")
    lifetimes = get(inputs, "cache_write_tokens_details", "cache_creation_token_details")
    tools = get(usage, "server_tool_use", "server_tool_use_details")
    return {
        "input_tokens": count(usage, "prompt_tokens", "input_tokens"),
        "output_tokens": count(usage, "completion_tokens", "output_tokens"),
        "cache_read_tokens": count(inputs, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens")
        or count(usage, "num_cached_tokens", "cached_prompt_text_tokens"),
        "cache_write_tokens": count(inputs, "cache_write_tokens", "cache_creation_tokens")
        or count(usage, "cache_creation_input_tokens"),
        "cache_write_1h_tokens": count(lifetimes, "ttl_1h_tokens", "ephemeral_1h_input_tokens"),
        "cache_write_12h_tokens": count(lifetimes, "ttl_12h_tokens"),
        "reasoning_tokens": count(outputs, "reasoning_tokens") or count(usage, "reasoning_tokens"),
        "input_audio_tokens": count(inputs, "audio_tokens"),
        "input_image_tokens": count(inputs, "image_tokens") or count(usage, "prompt_image_tokens"),
        "input_video_tokens": count(inputs, "video_tokens"),
        "cache_audio_read_tokens": count(cached, "audio_tokens"),
        "cache_image_read_tokens": count(cached, "image_tokens", "cached_image_tokens"),
        "output_audio_tokens": count(outputs, "audio_tokens"),
        "output_image_tokens": count(outputs, "image_tokens"),
        "output_video_tokens": count(outputs, "video_tokens"),
        "web_searches": count(tools, "web_search_requests")
        or count(inputs, "web_search_requests")
        or count(usage, "num_search_queries"),
        "map_searches": count(inputs, "google_maps_grounding_requests"),
        "audio_seconds": reading.seconds(usage, "prompt_audio_seconds", "billable_audio_seconds"),
    }


def image_counts_in(reading: Reading, usage: Any) -> dict[str, int]:
    """An image model's output is all image, unless the usage divides it."""
    counts = counts_in(reading, usage)
    if get(usage, *_OUTPUT_DETAILS) is None:
        counts["output_image_tokens"] = counts["output_tokens"]
    return counts


def reconcile(reading: Reading, counts: dict[str, int], total: int) -> None:
    """Find the tokens that a look-alike counts in its total but on neither side."""
    surplus = total - counts["input_tokens"] - counts["output_tokens"]
    if surplus <= 0:
        return
    if surplus == counts["reasoning_tokens"]:  # xAI
        counts["output_tokens"] += surplus
    elif surplus == counts["cache_read_tokens"] + counts["cache_write_tokens"]:
        counts["input_tokens"] += surplus
        reading.fault = "the input count leaves out the cached tokens"
    else:
        # Gemini's OpenAI-style endpoint shows its thoughts in the total alone.
        counts["output_tokens"] += surplus
        if "gemini" in reading.called:
            counts["reasoning_tokens"] += surplus
        else:
            reading.doubtful = True
