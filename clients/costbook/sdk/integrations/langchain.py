"""LangChain's chat models and tools.

The methods that reach the provider are wrapped, beneath the cache, retries and fallbacks.
Callbacks would not do: they can neither change a request nor close one.
"""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.exceptions import ModelError
from langchain_core.runnables.config import ensure_config, var_child_runnable_config

from costbook.core.errors import CostbookError, InvalidInputError
from costbook.core.responses.reading import get
from costbook.sdk import context
from costbook.sdk.integrations.guard import Guard, find_meter, outer_guard
from costbook.sdk.integrations.imports import when_imported
from costbook.sdk.integrations.langgraph import METER_KEY, host_of
from costbook.sdk.integrations.options import HOSTS, MARK, Host, Meter
from costbook.sdk.integrations.patching import patch, patch_subclasses
from costbook.sdk.integrations.providers import provider_at
from costbook.sdk.integrations.request import LIMIT_NAMES, Request, model_request

_LIMITS = (*LIMIT_NAMES, "num_predict", "max_new_tokens")
_MESSAGE_PARTS = ("type", "content", "name", "tool_calls", "tool_call_id")
_SETTINGS = ("n", "service_tier", "thinking", "modalities", "speed", "inference_geo")

# A config that is passed straight to a model or tool is not otherwise visible beneath it.
_GIVEN: ContextVar[Any] = ContextVar("costbook_config", default=None)


def install(chat_models: Any) -> None:
    base = chat_models.BaseChatModel
    HOSTS.append(_host)
    patch_subclasses(
        base,
        {
            "_generate": _generate,
            "_agenerate": _agenerate,
            "_stream": _stream,
            "_astream": _astream,
        },
    )
    patch(base, "invoke", _invoke)
    patch(base, "ainvoke", _ainvoke)
    patch(base, "stream", _configured_stream)
    patch(base, "astream", _configured_astream)
    when_imported("langchain_core.tools.base", _install_tools)
    when_imported("langchain_core.runnables.retry", _install_retry)
    when_imported("langgraph.prebuilt.tool_node", _install_tool_node)


def mark(runnable: Any, meter: Meter) -> Any:
    from langchain_core.language_models import BaseChatModel

    if isinstance(runnable, BaseChatModel):
        vars(runnable)[MARK] = meter
    elif "config" in vars(runnable):  # a graph, or a binding such as `bind_tools` gives
        config = runnable.config or {}
        values = {**config.get("configurable", {}), METER_KEY: meter}
        runnable.config = {**config, "configurable": values}
    elif hasattr(runnable, "with_config"):
        return runnable.with_config(configurable={METER_KEY: meter})
    else:
        raise InvalidInputError("meter: compile the graph first")
    return runnable


def _host() -> Host | None:
    config, given = var_child_runnable_config.get(), _GIVEN.get()
    if given is not None and given[0] is config:
        config = given[1]
    return host_of(config) if config else None


@contextlib.contextmanager
def _configured(given: Any) -> Iterator[None]:
    outer = _GIVEN.get()
    if given and (given.get("configurable") or given.get("metadata")):
        inherited = var_child_runnable_config.get()
        config = ensure_config(given)
        if inherited:  # the node's own values stay, which LangChain would replace
            config["configurable"] = inherited.get("configurable", {}) | config["configurable"]
        _GIVEN.set((inherited, config))
    try:
        yield
    except CostbookError as error:
        if isinstance(error, ModelError):
            raise
        kind: Any = _final(type(error))  # type: ignore[arg-type]
        final = kind.__new__(kind, *error.args)
        vars(final).update(vars(error))
        raise final.with_traceback(error.__traceback__) from error.__cause__
    finally:
        _GIVEN.set(outer)


@functools.cache
def _final(kind: Any) -> type:
    """The same error, in the classes that LangChain's and LangGraph's retries leave alone."""

    def reduce(error: Any) -> Any:
        return kind, *kind.__reduce__(error)[1:]

    bases = (kind, ModelError) + (() if issubclass(kind, RuntimeError) else (RuntimeError,))
    return type(kind.__name__, bases, {"__reduce__": reduce, "__module__": kind.__module__})


def _invoke(original: Any) -> Any:
    def invoke(model: Any, input: Any, config: Any = None, **options: Any) -> Any:
        with _configured(config):
            return original(model, input, config, **options)

    return invoke


def _ainvoke(original: Any) -> Any:
    async def ainvoke(model: Any, input: Any, config: Any = None, **options: Any) -> Any:
        with _configured(config):
            return await original(model, input, config, **options)

    return ainvoke


def _configured_stream(original: Any) -> Any:
    def stream(model: Any, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        with contextlib.closing(original(model, input, config, **options)) as chunks:
            with _configured(config):  # the call is admitted on the way to its first chunk
                first = next(chunks, None)
            if first is not None:
                yield first
                yield from chunks

    return stream


def _configured_astream(original: Any) -> Any:
    async def astream(model: Any, input: Any, config: Any = None, **options: Any) -> Any:
        async with contextlib.aclosing(original(model, input, config, **options)) as chunks:
            with _configured(config):
                first = await anext(chunks, None)
            if first is not None:
                yield first
                async for chunk in chunks:
                    yield chunk

    return astream


def _guard(model: Any, messages: Any, options: dict[str, Any], *, blocking: bool) -> Guard | None:
    if outer_guard():
        return None
    meter, host = find_meter("langchain", vars(model).get(MARK))
    if meter is None:
        return None
    own = vars(model)
    arguments = {name: own[name] for name in _SETTINGS if own.get(name)}
    arguments |= (own.get("model_kwargs") or {}) | options
    arguments["max_tokens"] = get(arguments, *_LIMITS) or get(own, *_LIMITS)
    arguments["messages"] = [
        [vars(message).get(name) for name in _MESSAGE_PARTS] for message in messages
    ]
    names = model._get_ls_params(**options)
    url = getattr(own.get("root_client"), "base_url", None) or own.get("anthropic_api_url")
    provider = provider_at(url and str(url), names.get("ls_provider"))
    name = names.get("ls_model_name") or model._llm_type
    return Guard(meter, host, model_request(name, provider, arguments), blocking=blocking)


def _limited(model: Any, options: dict[str, Any], guard: Guard) -> tuple[Any, dict[str, Any]]:
    """Every model has a field for its limit, but not every one takes it as an argument."""
    if not guard.limit:
        return model, options
    fields = {name: guard.limit for name in _LIMITS if name in type(model).model_fields}
    given = {name: guard.limit for name in _LIMITS if options.get(name)}
    return model.model_copy(update=fields), options | given


def _runs_tools(message: Any, options: dict[str, Any]) -> bool:
    """One tool that the model must call is how structured output is asked for."""
    choice = options.get("tool_choice")
    forced = bool(choice) and "auto" not in str(choice) and len(options.get("tools") or ()) == 1
    return not forced and bool(get(message, "tool_call_chunks") or get(message, "tool_calls"))


def _answer(result: Any) -> Any:
    """The message, with the names and usage that LangChain adds to it only later."""
    if not result.generations:
        return {}
    message = result.generations[0].message
    metadata = (result.llm_output or {}) | message.response_metadata
    return message.model_copy(update={"response_metadata": metadata})


def _generate(original: Any) -> Any:
    def generate(model: Any, messages: Any, *more: Any, **options: Any) -> Any:
        if (guard := _guard(model, messages, options, blocking=True)) is None:
            return original(model, messages, *more, **options)
        model, options = _limited(model, options, guard.open())
        with guard.working():
            result = original(model, messages, *more, **options)
        answer = _answer(result)
        guard.finish(answer, runs_tools=_runs_tools(answer, options))
        return result

    return generate


def _agenerate(original: Any) -> Any:
    async def agenerate(model: Any, messages: Any, *more: Any, **options: Any) -> Any:
        if (guard := _guard(model, messages, options, blocking=False)) is None:
            return await original(model, messages, *more, **options)
        model, options = _limited(model, options, await guard.aopen())
        with guard.working(interruptible=True):
            result = await original(model, messages, *more, **options)
        answer = _answer(result)
        await guard.afinish(answer, runs_tools=_runs_tools(answer, options))
        return result

    return agenerate


def _stream(original: Any) -> Any:
    def stream(model: Any, messages: Any, *more: Any, **options: Any) -> Iterator[Any]:
        if (guard := _guard(model, messages, options, blocking=True)) is None:
            yield from original(model, messages, *more, **options)
            return
        model, options = _limited(model, options, guard.open())
        runs_tools = False
        with guard.streaming(lambda: original(model, messages, *more, **options)) as chunks:
            while (chunk := guard.pull(chunks)) is not None:
                guard.observe(chunk.message)
                runs_tools = runs_tools or _runs_tools(chunk.message, options)
                yield chunk
        guard.finish(runs_tools=runs_tools)

    return stream


def _astream(original: Any) -> Any:
    async def astream(model: Any, messages: Any, *more: Any, **options: Any) -> AsyncIterator[Any]:
        guard = _guard(model, messages, options, blocking=False)
        if guard is not None:
            model, options = _limited(model, options, await guard.aopen())
        runs_tools = False
        async with contextlib.aclosing(original(model, messages, *more, **options)) as chunks:
            if guard is None:
                async for chunk in chunks:
                    yield chunk
                return
            with guard.streaming(lambda: chunks):
                while (chunk := await guard.apull(chunks)) is not None:
                    guard.observe(chunk.message)
                    runs_tools = runs_tools or _runs_tools(chunk.message, options)
                    yield chunk
        await guard.afinish(runs_tools=runs_tools)

    return astream


def _install_tools(tools: Any) -> None:
    """No tool starts on an exhausted budget, and what it spends is booked to it."""

    @contextlib.contextmanager
    def gate(tool: Any, options: dict[str, Any], *, blocking: bool) -> Iterator[Guard | None]:
        with _configured(options.get("config")):
            meter, host = find_meter("langchain")
            if meter is None:
                yield None
                return
            with context.attributed(caller=f"tool:{tool.name}"):
                yield Guard(meter, host, Request({}), blocking=blocking)

    def run(original: Any) -> Any:
        def gated(tool: Any, *arguments: Any, **options: Any) -> Any:
            with gate(tool, options, blocking=True) as guard:
                if guard:
                    guard.check()
                return original(tool, *arguments, **options)

        return gated

    def arun(original: Any) -> Any:
        async def gated(tool: Any, *arguments: Any, **options: Any) -> Any:
            with gate(tool, options, blocking=False) as guard:
                if guard:
                    await guard.acheck()
                return await original(tool, *arguments, **options)

        return gated

    patch(tools.BaseTool, "run", run)
    patch(tools.BaseTool, "arun", arun)


def _install_retry(retry: Any) -> None:
    """`with_retry` tries again after any exception."""
    from tenacity import retry_if_not_exception_type

    original = retry.RunnableRetry._kwargs_retrying.fget

    def arguments(runnable: Any) -> dict[str, Any]:
        given, ours = original(runnable), retry_if_not_exception_type(CostbookError)
        return {**given, "retry": given["retry"] & ours if "retry" in given else ours}

    retry.RunnableRetry._kwargs_retrying = property(arguments)


def _install_tool_node(tool_node: Any) -> None:
    """`handle_tool_errors=True` would give a refusal to the model as the tool's answer."""

    def handle(original: Any) -> Any:
        def unless_ours(error: Exception, **options: Any) -> Any:
            if isinstance(error, CostbookError):
                raise error
            return original(error, **options)

        return unless_ours

    patch(tool_node, "_handle_tool_error", handle)
