"""OpenAI's Responses and Realtime APIs, with the tools that the provider runs."""

from collections.abc import Sequence
from typing import Any

from costbook.core.usage import openai
from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "file_searches",
    "image_generation_call": "image_generations",
}
_MOST_CONTAINERS = 1000
_GIGABYTES = {"4g": 4, "16g": 16, "64g": 64}
_CLIENT_TOOLS = {
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "mcp_approval_request",
}
# These cost only their tokens. The last three are LangChain's.
_FREE_CALLS = ("mcp_call", "tool_search_call", "tool_call", "invalid_tool_call", "server_tool_call")
_KNOWN_TOOL_USAGE = openai.KNOWN | names("image_gen web_search num_requests")
_DEFAULT_IMAGE_MODEL = "gpt-image-1"


def read_body(reading: Reading, body: Any) -> None:
    openai.read_names(reading, body)
    reading.stopped_for(word(get(body, "incomplete_details"), "reason"))
    reading.container_gigabytes = container_gigabytes(listed(body, "tools"))
    if output := listed(body, "output"):
        # The whole output replaces what was gathered from a stream's events.
        reading.fees, reading.output_bytes = {}, 0
        for item in output:
            read_item(reading, item)
            parts = (*listed(item, "content"), *listed(item, "summary"))
            reading.saw(get(item, "arguments", "input"), *(get(part, "text") for part in parts))
    if (usage := get(body, "usage")) is not None:
        openai.read_usage(reading, usage)
        reading.final = word(body, "status") not in ("queued", "in_progress")
    _read_tool_usage(reading, body)


def _read_tool_usage(reading: Reading, body: Any) -> None:
    """Where the response counts what its tools used, that replaces the count of their calls."""
    tools = {word(tool, "type"): tool for tool in listed(body, "tools")}
    usage = get(body, "tool_usage")
    reading.stated["tool_usage"] = usage, _KNOWN_TOOL_USAGE
    if searches := reading.count(get(usage, "web_search"), "num_requests"):
        reading.fees["web_searches"] = searches
    if "web_searches" in reading.fees and any(is_dearer_preview(t, reading.called) for t in tools):
        reading.fees["preview_searches"] = reading.fees["web_searches"]
    if reading.count(images := get(usage, "image_gen"), "output_tokens"):
        model = word(tools.get("image_generation"), "model")
        reading.others = {model or _DEFAULT_IMAGE_MODEL: openai.image_counts_in(reading, images)}
        reading.fees.pop("image_generations", None)
        reading.doubtful |= not model


def is_dearer_preview(tool: str, model: str) -> bool:
    """OpenAI's first search tool costs more on the models that do not reason."""
    return tool.startswith("web_search_preview") and "gpt-4" in model


def read_event(reading: Reading, event: Any) -> None:
    kind = word(event, "type")
    if kind.endswith(".delta"):
        if not kind.endswith("audio.delta"):
            reading.saw(word(event, "delta"))
    elif kind == "response.output_item.done":
        read_item(reading, get(event, "item"))
    elif (body := get(event, "response")) is not None:
        read_body(reading, body)
        if (usage := get(event, "usage")) is not None:  # xAI's voice leaves the inner one empty.
            openai.read_usage(reading, usage)
            reading.final = True


def read_item(reading: Reading, item: Any) -> None:
    """Hosted tools are charged by use, and their uses are not in `usage`."""
    kind = word(item, "type")
    container = word(item, "container_id") or word(get(item, "environment"), "container_id")
    if kind == "code_interpreter_call" or (kind == "shell_call" and container):
        # The fee is for a container, however often it is used, and grows with its memory.
        if len(reading.containers) < _MOST_CONTAINERS:
            reading.containers.add(container)
        reading.fees["code_runs"] = len(reading.containers) * reading.container_gigabytes
    elif kind in _CLIENT_TOOLS:
        reading.wants_tools = True
    elif word(item, "status") == "failed" or kind in _FREE_CALLS:
        pass
    elif kind in _FEES:
        is_browsing = word(get(item, "action"), "type") in ("open_page", "find", "find_in_page")
        if not is_browsing:
            reading.used(_FEES[kind])
    elif kind.endswith("_call") or ":" in kind:  # as in "openrouter:web_fetch"
        reading.used_unknown(kind)


def container_gigabytes(tools: Sequence[Any]) -> int:
    """The memory of the largest container that these tools ask for."""
    limits = (word(get(tool, "container", "environment"), "memory_limit") for tool in tools)
    return max((_GIGABYTES.get(limit, 1) for limit in limits), default=1)
