"""Bedrock Converse and its stream. The response names no model, so the caller must."""

from collections.abc import Mapping
from typing import Any

from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

EVENTS = ("contentBlockDelta", "contentBlockStart", "messageStart", "messageStop")
METRICS = "amazon-bedrock-invocationMetrics"
_HEADERS = {
    "inputTokens": "input-token-count",
    "outputTokens": "output-token-count",
    "cacheReadInputTokens": "cache-read-input-token-count",
    "cacheWriteInputTokens": "cache-write-input-token-count",
}
_METRICS = {
    "inputTokens": "inputTokenCount",
    "outputTokens": "outputTokenCount",
    "cacheReadInputTokens": "cacheReadInputTokenCount",
    "cacheWriteInputTokens": "cacheWriteInputTokenCount",
}
_KNOWN = frozenset({*_METRICS, *_METRICS.values()}) | names("""
    total_tokens cache_details pydantic_ai_gateway
""")


def read_body(reading: Reading, body: Any) -> None:
    reading.provider = "aws"
    reading.name(word(body, "model", "modelId"), word(get(body, "ResponseMetadata"), "RequestId"))
    for block in (
        *listed(get(get(body, "output"), "message"), "content"),
        get(get(body, "contentBlockStart"), "start"),
        get(get(body, "contentBlockDelta"), "delta"),
    ):
        tool, thought = get(block, "toolUse"), get(block, "reasoningContent")
        if word(tool, "type") == "server_tool_use":
            reading.used_unknown(word(tool, "name"))
        elif tool is not None:
            reading.wants_tools = True
        thought = get(thought, "reasoningText") or thought
        reading.saw(get(block, "text"), get(tool, "input"), get(thought, "text"))
    reading.stopped_for(word(get(body, "messageStop") or body, "stopReason"))
    summary = get(body, "metadata") or body
    if get(get(summary, "trace"), "guardrail"):
        reading.used_unknown("guardrail")
    router = get(get(summary, "trace"), "promptRouter")
    reading.name(word(router, "invokedModelId"), "")
    if (usage := get(summary, "usage")) is not None:
        read_usage(reading, usage)
        read_tier(reading, summary)


def read_invoked(reading: Reading, body: Any) -> None:
    """Titan's and Llama's own bodies. A stream's counts are in its last chunk's metrics."""
    reading.saw(word(body, "outputText", "generation"))
    results = listed(body, "results") or [body]
    for part in results:
        reading.stopped_for(word(part, "completionReason", "stop_reason"))
    if not reading.streaming and get(body, "inputTextTokenCount", "prompt_token_count"):
        outputs = (reading.count(each, "tokenCount", "generation_token_count") for each in results)
        reading.counts = {
            "input_tokens": reading.count(body, "inputTextTokenCount", "prompt_token_count"),
            "output_tokens": sum(outputs),
        }
        reading.final = True


def read_headers(reading: Reading, headers: Mapping[str, str]) -> None:
    """Invoke counts in its headers, for the model families whose bodies do not."""
    counts = {name: headers.get(f"x-amzn-bedrock-{header}") for name, header in _HEADERS.items()}
    _read_invocation(reading, counts)


def read_metrics(reading: Reading, chunk: Any) -> None:
    """The last chunk of Invoke's stream counts for every model family."""
    metrics = get(chunk, METRICS)
    _read_invocation(reading, {name: get(metrics, field) for name, field in _METRICS.items()})


def _read_invocation(reading: Reading, usage: dict[str, Any]) -> None:
    """The model's own usage is kept if it is whole, since it has more detail."""
    is_counted = reading.final and not reading.fault and reading.counts.get("input_tokens")
    if usage["inputTokens"] is not None and not is_counted:
        reading.fault = None
        read_usage(reading, usage | {"outputTokens": usage["outputTokens"] or 0})


def read_tier(reading: Reading, summary: Any) -> None:
    tier = get(summary, "serviceTier")
    latency = word(get(summary, "performanceConfig"), "latency")
    reading.served_at(word(tier, "type") or word(summary, "serviceTier"), latency)


def read_usage(reading: Reading, usage: Any) -> None:
    count = reading.count
    uncached = count(usage, "inputTokens")
    reads = count(usage, "cacheReadInputTokens", "cacheReadInputTokenCount")
    details = listed(usage, "cacheDetails")
    writes = count(usage, "cacheWriteInputTokens", "cacheWriteInputTokenCount") or sum(
        count(detail, "inputTokens") for detail in details
    )
    reading.stated["usage"] = usage, _KNOWN
    # OpenAI's models have been seen to count the cache inside inputTokens, with no sign of it.
    reading.doubtful = "openai." in reading.called and 0 < reads + writes <= uncached
    reading.counts = {
        "input_tokens": uncached if reading.doubtful else uncached + reads + writes,
        "output_tokens": count(usage, "outputTokens"),
        "cache_read_tokens": reads,
        "cache_write_tokens": writes,
        "cache_write_1h_tokens": sum(
            count(detail, "inputTokens") for detail in details if word(detail, "ttl") == "1h"
        ),
    }
    reading.final = reading.finished = True
    for name in ("inputTokens", "outputTokens"):
        if get(usage, name) is None:
            reading.fault = f"the usage has no {name}"
