"""What the tools that a provider runs may add to a call: input that we never see, and fees."""

import re
from typing import Any

from costbook.core.exchange.request import Request, whole
from costbook.core.usage.reading import get, word
from costbook.core.usage.responses import container_gigabytes, is_dearer_preview

# Held for a tool whose request does not bound its uses. Anthropic pauses a turn after ten rounds.
OPEN_USES = 10
SEARCH_TOKENS = 30_000
_RESULT_TOKENS = 30_000
_ANY_SIZE = 10**9  # The window bounds it.
_MOST_SEARCH_FEES = 25
# The definition of a built-in tool, which the provider adds to the prompt.
_BUILT_IN_TOOL_TOKENS, _SCREEN_TOOL_TOKENS = 2_500, 8_000

_PLAIN = ("", "function", "custom", "namespace")
_RUN_BY_CALLER = (
    *("bash", "text_editor", "computer", "memory", "local_shell", "apply_patch", "browser"),
)
# A fee is never cut to fit the room that is left, so only its likely uses are held.
_FEES = {
    "file_search": ("file_searches", 4),
    "code_interpreter": ("code_runs", 1),
    "code_execution": ("code_runs", 1),
    "shell": ("code_runs", 1),
    "image_generation": ("image_generations", 1),
}


def add_tools(request: Request, tools: Any, most_calls: int = 0) -> None:
    """Tools that are told apart by their `type`, as OpenAI's, Anthropic's and Mistral's are."""
    if type(tools) is not list or not tools:
        return
    request.prompt.add_tokens(request.facts.tools_tokens)
    for tool in tools:
        kind = word(tool, "type").removeprefix("openrouter:")
        if kind in _PLAIN:
            continue
        is_screen = kind.startswith(("computer", "browser"))
        request.prompt.add_tokens(_SCREEN_TOOL_TOKENS if is_screen else _BUILT_IN_TOOL_TOKENS)
        is_local = kind == "shell" and word(get(tool, "environment"), "type") in ("", "local")
        if not (is_local or kind.startswith(_RUN_BY_CALLER)):
            _add_hosted(request, kind, tool, whole(get(tool, "max_uses")) or most_calls)
    if most_calls:
        request.tools.uses = min(request.tools.uses, most_calls)


def add_search(request: Request, most_uses: int = 0) -> None:
    # A search beyond the most allowed is refused, and the model then reads its input once more.
    request.tools.add(most_uses + 1 if most_uses else OPEN_USES, SEARCH_TOKENS)
    request.tools.web_searches += min(most_uses or OPEN_USES, _MOST_SEARCH_FEES)


def add_rereading(request: Request, times: int = 1) -> None:
    """The input is read again, as to write a summary of it or by a model that stands in."""
    request.tools.add(times, _RESULT_TOKENS)


def add_open_tool(request: Request, most_uses: int = 0) -> None:
    """A tool whose results may be of any size."""
    request.tools.add(most_uses or OPEN_USES, _ANY_SIZE)


def _add_hosted(request: Request, kind: str, tool: Any, most_uses: int) -> None:
    if kind.startswith(("web_search", "google_search")):
        add_search(request, most_uses)
        if is_dearer_preview(kind, request.model):
            request.tools.units["preview_searches"] = request.tools.web_searches
    elif kind in ("file_search", "image_generation") or kind.startswith("tool_search"):
        request.tools.add(most_uses or OPEN_USES, _RESULT_TOKENS)
    elif content_tokens := whole(get(tool, "max_content_tokens")):
        request.tools.add(most_uses or OPEN_USES, 2 * content_tokens)  # The limit is approximate.
    else:
        add_open_tool(request, most_uses)
    if (kind := re.sub(r"_\d{8}$", "", kind)) in _FEES:  # Anthropic dates its tools.
        fee, likely = _FEES[kind]
        each = container_gigabytes([tool]) if fee == "code_runs" else 1
        request.tools.units[fee] = max(
            min(most_uses or likely, likely) * each, request.tools.units.get(fee, 0)
        )
