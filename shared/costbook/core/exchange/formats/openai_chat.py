"""OpenAI's chat and legacy completions, and the many APIs that resemble them."""

import re

from costbook.core.exchange import hosted_tools
from costbook.core.exchange.request import Body, Output, Request, whole
from costbook.core.exchange.routes import Route
from costbook.core.model_names import identify
from costbook.core.usage.reading import get, listed, word

_OLD, _NEW = "max_tokens", "max_completion_tokens"
_IGNORE_NEW_NAME = ("deepseek", "ollama", "ollama-cloud")
_TAKES_OLD_NAME = re.compile(r"(?i)gpt-?(4|35)|llama|phi-|deepseek|grok|cohere|kimi")
# The thinking budgets that a LiteLLM proxy gives Claude for each effort.
_CLAUDE_BUDGETS = {
    "minimal": 1024,
    "low": 1024,
    "medium": 2048,
    "high": 4096,
    "xhigh": 8192,
    "max": 16_384,
}
_AZURE_NEW_FIELDS_FROM = "2024-09-01"
_SEARCH_MODEL = re.compile(r"sonar|-search-(preview|api)|:online|compound")
_OPENAI_REASONER = re.compile(r"(?<![a-z0-9])(o[1-9]\b|gpt-([5-9]|\d\d(?<!35)))")
_MISTRAL_MODEL = re.compile(r"(?i)stral|mixtral|pixtral|voxtral")


def read_chat(route: Route, body: Body) -> Request | None:
    model = word(body, "model") or route.model
    return read_as(route, body, model) if model and "messages" in body else None


def read_completion(route: Route, body: Body) -> Request | None:
    model = word(body, "model") or route.model
    if not model or "prompt" not in body:
        return None
    request = read_as(route, body, model)
    prompts = listed(body, "prompt")
    if request.output and prompts and type(prompts[0]) is not int:
        request.output.answers *= len(prompts)
    return request


def read_as(route: Route, body: Body, model: str) -> Request:
    if model.endswith(":free") and listed(body, "models"):
        model = "openrouter/auto"  # Its fallbacks may cost anything.
    request = Request.of_text(model, body)
    provider = route.provider or identify(None, model)[0]
    request.output = _output(route, body, model, provider)
    request.serve_at(word(body, "service_tier"))
    request.prompt.audio |= "audio" in listed(body, "modalities")
    request.can_ask_for_usage = (
        request.streamed
        and not get(body.get("stream_options"), "include_usage")
        and not _refuses_new_fields(route, body, model, provider)
    )
    hosted_tools.add_tools(request, body.get("tools") or body.get("functions"))
    if get(body.get("response_format"), "json_schema"):
        request.prompt.add_tokens(request.facts.tools_tokens)
    searches = get(body, "web_search_options", "search_parameters") is not None
    plugins = [word(plugin, "id") for plugin in listed(body, "plugins")]
    request.tools.web_searches += "web" in plugins or ":online" in model
    if searches or "web" in plugins or _SEARCH_MODEL.search(model):
        hosted_tools.add_open_tool(request, 0 if re.search("compound|research", model) else 1)
    # An earlier answer's audio is sent back by its id.
    has_audio = any(get(get(message, "audio"), "id") for message in listed(body, "messages"))
    request.prompt.audio |= has_audio
    request.prompt.has_unseen |= has_audio or bool(body.get("data_sources"))
    # OpenRouter may fall back on one of `models`, whose price the hold does not know.
    request.prompt.has_unseen |= bool(listed(body, "models"))
    return request


def _output(route: Route, body: Body, model: str, provider: str | None) -> Output:
    limits = {name: limit for name in (_OLD, _NEW) if (limit := whole(body.get(name)))}
    names = list(limits) or _limit_names(route, body, model, provider)
    is_obeyed = list(limits) != [_NEW] or provider not in _IGNORE_NEW_NAME
    return Output(
        [(name,) for name in (names if is_obeyed else (_NEW, _OLD))],
        limit=max(limits.values(), default=0),
        is_obeyed=is_obeyed,
        answers=max(whole(body.get("n")), whole(body.get("best_of")), 1),
        thinking_budget=_thinking_budget(body, model),
    )


def _thinking_budget(body: Body, model: str) -> int:
    reasoning = body.get("reasoning")
    budget = whole(get(body.get("thinking"), "budget_tokens") or get(reasoning, "max_tokens"))
    effort = word(body, "reasoning_effort") or word(reasoning, "effort")
    return budget or (_CLAUDE_BUDGETS.get(effort, 0) if "claude" in model else 0)


def _limit_names(route: Route, body: Body, model: str, provider: str | None) -> list[str]:
    """OpenAI's reasoning models refuse the old name, and other providers ignore the new."""
    if route.format != "chat" or provider not in ("openai", "azure"):
        return [_OLD]
    is_reasoner = _OPENAI_REASONER.search(model)
    if _refuses_new_fields(route, body, model, provider):
        return [] if is_reasoner else [_OLD]
    # An Azure deployment with a name of its own may be a reasoning model.
    is_older = provider == "azure" and not is_reasoner and _TAKES_OLD_NAME.search(model)
    return [_OLD if is_older else _NEW]


def _refuses_new_fields(route: Route, body: Body, model: str, provider: str | None) -> bool:
    """Whether `stream_options` or `max_completion_tokens` would be answered with an error."""
    if route.provider is None and model.startswith("mistralai/"):
        return False  # These are open weights, on a server such as vLLM.
    if provider in ("mistral", "databricks") or route.sdk == "mistral":
        return True
    if provider == "google-vertex":
        return _MISTRAL_MODEL.search(model) is not None
    if provider != "azure":
        return False
    version = re.search(r"[?&]api-version=(\d{4}-\d\d-\d\d)", route.url)
    is_old = version is not None and version[1] < _AZURE_NEW_FIELDS_FROM
    return is_old or bool(body.get("data_sources") or _MISTRAL_MODEL.search(model))
