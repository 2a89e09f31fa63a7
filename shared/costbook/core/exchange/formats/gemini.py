"""Gemini's API and Vertex. Each takes a field's name in camelCase or in snake_case."""

import re
from typing import Any

from costbook.core.exchange import hosted_tools
from costbook.core.exchange.formats import anthropic, openai_chat
from costbook.core.exchange.request import Body, Output, Request, whole
from costbook.core.exchange.routes import Route
from costbook.core.usage.gemini import SEARCH_BY_PROMPT, spellings
from costbook.core.usage.model import Usage
from costbook.core.usage.reading import get, listed, word

_CALLERS_TOOLS = (*spellings("function_declarations"), *spellings("computer_use"))
_COUNTED = ("contents", "tools", *spellings("system_instruction"))
_BUILT_IN_TOOL_TOKENS = 2_500


def read(route: Route, body: Body) -> Request | None:
    if not route.model or _get(body, "contents") is None:
        return None
    request = Request.of_text(route.model, body)
    request.streamed = route.path.endswith("streamGenerateContent")
    config = _get(body, "generation_config")
    request.output = Output(
        [(_name_in(body, "generation_config"), _name_in(config, "max_output_tokens"))],
        limit=whole(_get(config, "max_output_tokens")),
        answers=whole(_get(config, "candidate_count")) or 1,
        thinking_budget=whole(_get(_get(config, "thinking_config"), "thinking_budget")),
    )
    request.serve_at(word(body, *spellings("service_tier")))
    modalities = listed(config, *spellings("response_modalities"))
    request.prompt.audio |= "AUDIO" in modalities or "audio" in modalities
    request.prompt.has_unseen |= bool(_get(body, "cached_content"))
    tools = body.get("tools")
    request.prompt.add_tokens(request.facts.tools_tokens if tools else 0)
    for tool in tools if type(tools) is list else [tools]:
        for name, settings in tool.items() if type(tool) is dict else ():
            if settings is not None:
                _add_tool(request, name)
    request.counting = _counting(route, body)
    return request


def read_embedding(route: Route, body: Body) -> Request | None:
    if not route.model or get(body, "content", "requests") is None:
        return None
    request = Request(route.model)
    inputs = listed(body, "requests") or [body]
    contents = [get(each, "content") for each in inputs]
    request.prompt.add([*contents, *(get(each, "title") for each in inputs)])
    if all(word(part, "text") for content in contents for part in listed(content, "parts")):
        # Many answers state no usage, and the hold is at the rate of video.
        request.usage = Usage(input_tokens=request.prompt.tokens, estimated=True)
    return request


def read_prediction(route: Route, body: Body) -> Request | None:
    """Model servers of one's own, such as KServe, have this path too."""
    model = route.model or ""
    is_googles = route.is_provider or "/publishers/" in route.path or model.startswith("imagen")
    if not is_googles or "/endpoints/" in route.path:
        return None
    if "embedding" in model and "multimodal" not in model:
        return Request.of_text(model, body)
    if not model.startswith("image"):
        return Request(model, "unknown")
    request = Request(model, "media")
    images = whole(_get(body.get("parameters"), "sample_count")) or 4  # Imagen's default
    request.results = images * (len(listed(body, "instances")) or 1)
    return request


def read_cache(route: Route, body: Body) -> Request | None:
    """A cache is also charged for each hour that it is kept, which no response reports."""
    return Request("", "unknown") if word(body, "model") else None


def read_interaction(route: Route, body: Body) -> Request | None:
    if "input" not in body or not word(body, "model", "agent"):
        return None
    model = word(body, "model")
    request = Request.of_text(model, body) if model else Request.of_unknown_cost(body)
    request.background = body.get("background") is True
    request.prompt.has_unseen |= bool(body.get("cached_content"))
    limit = whole(get(body.get("generation_config"), "max_output_tokens"))
    request.output = Output([("generation_config", "max_output_tokens")], limit)
    request.serve_at(word(body, "service_tier"))
    request.previous_response = word(body, "previous_interaction_id") or None
    for tool in listed(body, "tools"):
        if (kind := word(tool, "type")) != "function":
            _add_tool(request, kind)
    return request


def read_publisher(route: Route, body: Body) -> Request | None:
    """Vertex passes the body on in its publisher's own format."""
    if not route.model or "/endpoints/" in route.path:
        return None
    if "anthropic_version" in body or "/anthropic/" in route.path:
        request = anthropic.read_as(body, route.model)
    elif get(body, "messages", "prompt") is not None:
        request = openai_chat.read_as(route, body, route.model)
    else:
        return Request(route.model, "unknown")
    request.streamed |= route.path.endswith("streamRawPredict")
    return request


def _add_tool(request: Request, name: str) -> None:
    by_prompt = re.search(SEARCH_BY_PROMPT, request.model)
    if name in _CALLERS_TOOLS:
        request.prompt.add_tokens(_BUILT_IN_TOOL_TOKENS if name.startswith("computer") else 0)
    elif re.match(r"google_?[sS]earch|enterprise", name):
        hosted_tools.add_search(request)
        request.tools.has_dearer_search |= name.startswith("enterprise")
        if by_prompt:
            request.tools.web_searches = 1
    elif re.match(r"google_?[mM]aps", name):
        hosted_tools.add_open_tool(request)
        request.tools.units["map_searches"] = 1 if by_prompt else hosted_tools.OPEN_USES
    else:
        hosted_tools.add_open_tool(request)


def _counting(route: Route, body: Body) -> tuple[str, Body] | None:
    base, _, query = route.url.partition("?")
    url = re.sub(r"(?i)(:|%3A)(stream)?generateContent/?$", ":countTokens", base)
    if url == base:
        return None
    if kept := [each for each in query.split("&") if each and not each.startswith("alt=")]:
        url += "?" + "&".join(kept)
    if route.provider != "google-vertex":
        return url, {"generateContentRequest": body | {"model": f"models/{route.model}"}}
    if _get(body, "cached_content"):
        return None  # Vertex's count leaves a cache out.
    counted = (*_COUNTED, *spellings("generation_config"))
    return url, {name: body[name] for name in counted if name in body}


def _get(source: Any, name: str) -> Any:
    return get(source, *spellings(name))


def _name_in(source: Any, name: str) -> str:
    """The spelling that the request already uses, since Google refuses a field given twice."""
    return name if type(source) is dict and name in source else spellings(name)[1]
