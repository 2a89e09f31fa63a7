"""Gemini, in the REST API's camelCase and the SDK's snake_case. Chunks carry running totals."""

from functools import cache
from typing import Any

from costbook.core.usage.kinds import MODALITIES
from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

# Search and Maps are charged by the grounded prompt up to Gemini 2, and by the query since.
SEARCH_BY_PROMPT = r"gemini-(live-)?[12]\b"
_KNOWN = names("""
    prompt_token_count tool_use_prompt_token_count cached_content_token_count total_token_count
    candidates_token_count response_token_count thoughts_token_count token_count
    prompt_tokens_details prompt_token_details tool_use_prompt_tokens_details cache_tokens_details
    candidates_tokens_details response_tokens_details pydantic_ai_gateway
""")
_CHARGED_AS_TEXT = ("text", "document", "modality_unspecified", "")
_MAX_QUERIES = 10_000
_MODALITIES = (
    ("prompt_tokens_details", "input_{}_tokens"),
    ("prompt_token_details", "input_{}_tokens"),
    ("tool_use_prompt_tokens_details", "input_{}_tokens"),
    ("cache_tokens_details", "cache_{}_read_tokens"),
    ("candidates_tokens_details", "output_{}_tokens"),
    ("response_tokens_details", "output_{}_tokens"),
)


@cache
def spellings(name: str) -> tuple[str, str]:
    first, *rest = name.split("_")
    return name, first + "".join(part.title() for part in rest)


def read_body(reading: Reading, body: Any) -> None:
    reading.name(word(body, *spellings("model_version")), word(body, *spellings("response_id")))
    for candidate in listed(body, "candidates"):
        for part in listed(get(candidate, "content"), "parts"):
            call = get(part, *spellings("function_call"))
            reading.wants_tools |= call is not None
            reading.saw(get(part, "text"), get(call, "name"), get(call, "args"))
            if inline := get(part, *spellings("inline_data")):
                reading.wrote_media = word(inline, *spellings("mime_type")).partition("/")[0]
        read_grounding(reading, get(candidate, *spellings("grounding_metadata")))
        reason = word(candidate, *spellings("finish_reason"))
        reading.stopped_for(reason)
        reading.progress(get(candidate, "index"), wrote=True, finished=bool(reason))
    # A prompt that is blocked gets no answer, so nothing else marks the end.
    reading.finished |= bool(get(get(body, "promptFeedback"), "blockReason"))
    read_usage(reading, get(body, *spellings("usage_metadata")))
    reading.final = bool(reading.counts) and not (reading.streaming and reading.unfinished)


def read_predictions(reading: Reading, body: Any) -> None:
    """Vertex's embeddings, each with its own count, or its images."""
    results = listed(body, "predictions", "embeddings")
    counts = [get(get(each, "embeddings") or each, "statistics") for each in results]
    reading.counts = {
        "input_tokens": sum(reading.count(each, *spellings("token_count")) for each in counts),
        "image_generations": sum(word(each, "mimeType").startswith("image/") for each in results),
    }
    reading.final = True


def read_grounding(reading: Reading, grounding: Any) -> None:
    """Each distinct query is charged, as a search of Maps if it found only places."""
    if grounding is None:
        return
    chunks = listed(grounding, *spellings("grounding_chunks"))
    has_places = any(get(chunk, "maps") for chunk in chunks) or bool(
        get(grounding, *spellings("google_maps_widget_context_token"))
    )
    is_maps_alone = has_places and not any(get(chunk, "web") for chunk in chunks)
    fee = "map_searches" if is_maps_alone else "web_searches"
    queries = reading.queries.setdefault(fee, set())
    for field in ("web_search_queries", "image_search_queries"):
        for query in listed(grounding, *spellings(field)):
            if query and isinstance(query, str) and len(queries) < _MAX_QUERIES:
                queries.add(query)
    if queries:
        reading.fees[fee] = len(queries)
    if has_places:
        reading.fees.setdefault("map_searches", 1)
    if listed(grounding, *spellings("retrieval_queries")) and not has_places:
        reading.used_unknown("retrieval")  # Vertex AI Search, whose fee depends on its edition


def read_usage(reading: Reading, usage: Any) -> None:
    def count(name: str) -> int:
        return reading.count(usage, *spellings(name))

    traffic = word(usage, *spellings("traffic_type"))
    if traffic:
        reading.provider = "google-vertex"
    reading.served_at(word(usage, *spellings("service_tier")), traffic)
    if get(usage, *spellings("prompt_token_count")) is None:
        return
    reading.stated["usage"] = usage, _KNOWN
    from_tools = count("tool_use_prompt_token_count")
    prompt = count("prompt_token_count") + from_tools
    answer = count("candidates_token_count") or count("response_token_count")
    thoughts = count("thoughts_token_count")
    total = count("total_token_count")
    # Thoughts are beside the answer, unless the total shows that they were counted in it.
    # The Live API leaves them out of its total.
    is_live = count("response_token_count") > 0
    is_within = total == prompt + answer and thoughts <= answer and not is_live
    output = answer if is_within else answer + thoughts
    # Sources disagree on whether what Search and Maps bring in is charged as input.
    reading.doubtful = total > prompt + output or bool(from_tools and reading.fees)
    reading.counts = counts = {
        "input_tokens": prompt,
        "output_tokens": max(output, total - prompt),
        "cache_read_tokens": count("cached_content_token_count"),
        "reasoning_tokens": thoughts,
    }
    for field, pattern in _MODALITIES:
        for detail in listed(usage, *spellings(field)):
            modality = word(detail, "modality").lower()
            tokens = reading.count(detail, *spellings("token_count"))
            if modality in MODALITIES:
                name = pattern.format(modality)
                counts[name] = counts.get(name, 0) + tokens
            elif tokens and modality not in _CHARGED_AS_TEXT:
                reading.used_unknown(modality)
    if reading.wrote_media in MODALITIES and not _has_output_details(usage):
        counts[f"output_{reading.wrote_media}_tokens"] = output - thoughts
        reading.doubtful = True


def _has_output_details(usage: Any) -> bool:
    fields = (field for field, pattern in _MODALITIES if pattern.startswith("output"))
    return any(listed(usage, *spellings(field)) for field in fields)
