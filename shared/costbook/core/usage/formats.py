"""Tells which format a body or event is in, and hands it to that format's reader."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from costbook.core.usage import (
    anthropic,
    bedrock,
    cohere,
    frameworks,
    gemini,
    interactions,
    media,
    mistral,
    openai,
    responses,
)
from costbook.core.usage.reading import Reading, get, listed, word

Reader = Callable[[Reading, Any], None]

_SPAN_COUNTS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
_ANTHROPIC_FIELDS = ("cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation")
_UNREADABLE = (ArithmeticError, RecursionError, ValueError)
_TEXT = (str, bytes, bytearray)


def read(source: Any, asked: str | None = None) -> Reading:
    """Read a whole body, or every event of a stream."""
    if isinstance(source, _TEXT):
        values = list(_decode(source))
        source = values[0] if len(values) == 1 else values
    reader = _reader(source)
    reading = Reading(streaming=reader is None, asked=asked)
    if reader is not None:
        reader(reading, source)
    if headers := get(get(source, "ResponseMetadata"), "HTTPHeaders"):  # as botocore gives them
        bedrock.read_headers(reading, headers)
    if reader is not None or reading.final:
        return reading
    events = get(source, "events", "stream") if isinstance(source, Mapping) else source
    if isinstance(events, Iterable):
        reading.name(word(source, "model") if isinstance(source, Mapping) else "", "")
        for event in events:
            read_event(reading, event)
    elif hasattr(source, "__aiter__"):
        reading.fault = "an async stream cannot be read here; pass the list of its events"
    return reading


def read_event(reading: Reading, event: Any) -> None:
    """Events that say nothing of usage, such as pings, are passed over."""
    if isinstance(event, _TEXT):
        for value in _decode(event):
            if isinstance(value, dict):
                read_event(reading, value)
        return
    if reader := _reader(event):
        reader(reading, event)
    if type(event) is dict and bedrock.METRICS in event:
        bedrock.read_metrics(reading, event)


def _decode(text: str | bytes | bytearray) -> Iterator[Any]:
    """JSON, JSON lines or server-sent events. A line that was cut off is left out."""
    text = text if isinstance(text, str) else text.decode(errors="replace")
    text = text.removeprefix("\ufeff")
    try:
        yield json.loads(text, parse_float=Decimal)
    except _UNREADABLE:
        for line in text.split("\n"):
            try:
                yield json.loads(line.removeprefix("data:"), parse_float=Decimal)
            except _UNREADABLE:
                continue


def _reader(body: Any) -> Reader | None:
    if isinstance(body, list | tuple):
        return None
    # Responses and Anthropic use the same names with different meanings, so labels come first.
    label = word(body, "object")
    if label in ("chat.completion.chunk", "chat.completion", "text_completion"):
        return openai.read_chat
    if label in ("response", "realtime.response", "response.compaction"):
        return responses.read_body
    kind = word(body, "type")
    if kind in anthropic.EVENTS:
        return anthropic.read_event
    if kind == "message":
        return anthropic.read_message
    if kind.startswith("response."):
        return responses.read_event
    if kind in media.IMAGE_EVENTS:
        return media.read_images
    if kind in cohere.EVENTS:
        return cohere.read_body
    if kind in ("ai", "AIMessageChunk"):
        return _inside("data") if get(body, "data") else frameworks.read_langchain
    if kind == "chunk":  # OpenAI's stream helper wraps each chunk.
        return _inside("chunk")
    if kind in ("message_stop", "content_block_stop", "ping"):
        return None
    return _unlabelled_reader(body)


def _unlabelled_reader(body: Any) -> Reader | None:
    if word(body, "kind") == "response":
        return frameworks.read_pydantic_ai
    metadata = get(body, "usage_metadata", "usageMetadata")
    if get(metadata, "input_tokens") is not None:
        return frameworks.read_langchain
    if metadata is not None or listed(body, "candidates"):
        return gemini.read_body
    usage = get(body, "usage") or get(get(body, "metadata"), "usage")
    if (
        get(usage, "inputTokens") is not None
        or get(body, "stopReason", *bedrock.EVENTS) is not None
    ):
        return bedrock.read_body
    if get(usage or get(body, "meta"), "billed_units") or get(body, "is_finished") is not None:
        return cohere.read_body
    if get(usage, "total_input_tokens") is not None:
        return interactions.read_body
    if _is_anthropic(usage):
        return anthropic.read_message
    if media.has_images(body):
        return media.read_images
    if listed(body, "output"):
        return responses.read_body
    if usage is not None or listed(body, "choices"):
        return openai.read_chat
    if get(body, "inputTextTokenCount", "outputText", "generation") is not None:
        return bedrock.read_invoked
    if get(body, *_SPAN_COUNTS) is not None:
        return frameworks.read_span
    if get(body, "done", "prompt_eval_count") is not None and word(body, "model"):
        return frameworks.read_ollama
    if get(body, "prompt_tokens", "input_tokens", "inputTokens") is not None:
        return _read_bare_usage
    if get(body, "promptTokenCount", "prompt_token_count") is not None:
        return lambda reading, usage: gemini.read_body(reading, {"usage_metadata": usage})
    return _wrapper_reader(body)


def _wrapper_reader(body: Any) -> Reader | None:
    is_geminis = get(get(body, "response"), "usageMetadata", "usage_metadata") is not None
    if is_geminis or get(body, "custom_id", "modelOutput") is not None:
        return _read_batch_result
    if get(get(body, "chunk"), "bytes") is not None:  # Bedrock's InvokeModel stream
        return _inside("chunk", "bytes")
    kind = word(body, "type")
    if kind.startswith("ChatGeneration"):
        return _inside("message")
    if word(body, "event_type").startswith(("interaction.", "step.", "content.")):
        return interactions.read_event
    if get(body, "usage_info") is not None:
        return mistral.read_ocr
    if any(get(e, "statistics") for e in listed(body, "embeddings")[:1]) or listed(
        body, "predictions"
    ):
        return gemini.read_predictions
    if media.duration_of(body) is not None:
        return media.read_transcript
    if any(isinstance(image, str) for image in listed(body, "images")[:1]):  # Bedrock's
        return media.read_images
    if kind == "message.output.delta":
        return mistral.read_delta
    if listed(body, "generations"):
        return _read_generations
    return None


def _is_anthropic(usage: Any) -> bool:
    return get(usage, "prompt_tokens") is None and get(usage, *_ANTHROPIC_FIELDS) is not None


def _inside(*path: str) -> Reader:
    def read_inside(reading: Reading, body: Any) -> None:
        for name in path:
            body = get(body, name)
        read_event(reading, body)

    return read_inside


def _read_bare_usage(reading: Reading, usage: Any) -> None:
    details = get(usage, "input_token_details", "output_token_details")
    if details is not None and get(details, "cached_tokens", "text_tokens") is None:
        frameworks.read_langchain(reading, {"usage_metadata": usage})
    elif get(usage, "cache_read_tokens") is not None:
        frameworks.read_pydantic_ai(reading, {"usage": usage})
    else:
        read_event(reading, {"usage": usage})


def _read_batch_result(reading: Reading, line: Any) -> None:
    """A line of a batch's results. Most bodies do not say that they were served in a batch."""
    response = get(line, "response", "modelOutput") or get(get(line, "result"), "message")
    read_event(reading, get(response, "body") or response)
    reading.served_at("batch", reading.service_tier)


def _read_generations(reading: Reading, result: Any) -> None:
    """LangChain's result: a list for each prompt, whose answers each repeat its usage."""
    for generations in listed(result, "generations"):
        first = generations[0] if isinstance(generations, list) and generations else generations
        read_event(reading, get(first, "message"))
