"""The calls that LiteLLM sends from Rust, where no hook sees them and no setting turns it off.

Each is metered as the HTTP request that it stands for.
"""

import contextlib
import json
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import wrapt

from costbook.core.exchange.routes import Route
from costbook.core.model_names import identify
from costbook.sdk.hooks.tap import Outgoing
from costbook.sdk.metering.frameworks.wrapping import setting, wrap_if_present
from costbook.sdk.metering.options import current_host, find_meter
from costbook.sdk.metering.request import MeteredRequest

# The wire format of each route. A route that is not here has an unknown cost.
_FORMATS = {"messages": "anthropic", "ocr": "mistral_ocr", "transcription": "media"}
_FREE_ROUTES = ("token_counter", "tokenizer")
# The arguments that bear on the cost. The others are mostly LiteLLM's own settings.
_SENT = (
    *("messages", "system", "tools", "max_tokens", "thinking", "stream", "service_tier", "speed"),
    *("inference_geo", "mcp_servers", "container", "context_management", "output_config"),
    *("output_format", "cache_control", "document", "pages"),
)
_REQUEST: ContextVar[MeteredRequest | None] = ContextVar("costbook_native_request", default=None)


def install() -> None:
    wrap_if_present("litellm.rust_bridge.runtime", "run", partial(_run, _send))
    wrap_if_present("litellm.rust_bridge.runtime", "arun", partial(_run, _asend))
    wrap_if_present("litellm.caching.caching_handler", "LLMCachingHandler.async_read_cache", _cache)


def _run(send: Any, original: Any, _: object, arguments: Any, options: Any) -> Any:
    """LiteLLM gives `native` the Rust function, and only if Rust is to serve the call."""
    context, native = arguments[0] if arguments else options.get("context"), options.get("native")

    def metered(rust: Any) -> Any:
        host = current_host()
        if (meter := find_meter(host)) is None or context.route.value in _FREE_ROUTES:
            return native(rust)
        name = context.route.value
        provider, model = identify(context.provider, context.model or "unknown")
        format = _FORMATS.get(name, "unknown")
        route = Route(format, "", f"/{name}", provider, is_provider=True, model=model)
        return native(partial(send, MeteredRequest(route, meter, host, {}), model, rust))

    return original(*arguments, **(options | {"native": metered} if native else options))


def _send(request: MeteredRequest, model: str, rust: Any, call: Any) -> Any:
    request.open(_outgoing(model, call))
    with request.waiting(), _noting_failure(request):
        result = rust(_limited(call, request))
    _read_whole(request, result)
    request.finish()
    return result


async def _asend(request: MeteredRequest, model: str, rust: Any, call: Any) -> Any:
    await request.aopen(_outgoing(model, call))
    with request.waiting(is_async=True), _noting_failure(request), setting(_REQUEST, request):
        result = await rust(_limited(call, request))
    if request.was_sent and hasattr(result, "__anext__"):
        return _Stream(result, request)
    _read_whole(request, result)
    await request.afinish()
    return result


async def _cache(original: Any, _: object, arguments: Any, options: Any) -> Any:
    """Rust looks in LiteLLM's cache once the call is held, and sends nothing after a hit."""
    found = await original(*arguments, **options)
    if (request := _REQUEST.get()) and getattr(found, "hit", False):
        request.was_sent = False
    return found


def _outgoing(model: str, call: Any) -> Outgoing:
    def cannot_count(url: str, body: bytes) -> NoReturn:
        raise NotImplementedError  # the ceiling then stands

    given = getattr(call, "resolved", {})
    body = {name: given[name] for name in _SENT if given.get(name) is not None}
    timeout = given.get("timeout")
    seconds = timeout if isinstance(timeout, int | float) else None
    return Outgoing(_as_json(body | {"model": model}), seconds, True, cannot_count)


def _limited(call: Any, request: MeteredRequest) -> Any:
    if request.body and (limit := json.loads(request.body).get("max_tokens")):
        return replace(call, kwargs={**call.kwargs, "max_tokens": limit})
    return call


@contextlib.contextmanager
def _noting_failure(request: MeteredRequest) -> Iterator[None]:
    """A call that may have reached the provider, and has no answer, counts at its hold."""
    try:
        yield
    except Exception as error:
        status = getattr(error, "status_code", None)
        # LiteLLM gives a cut connection the status 500, so only Rust's own words tell it apart.
        was_cut = str(error.__cause__ or error.__context__).startswith("upstream network error")
        if not isinstance(status, int):
            request.was_sent = False
        elif status != 408 and not was_cut:
            request.answered(status, {})
        raise


def _read_whole(request: MeteredRequest, result: Any) -> None:
    if request.was_sent:
        request.answered(200, {"content-type": "application/json"})
        request.feed(_as_json(result))
        request.feed(None)


def _as_json(value: Any) -> bytes:
    def plain(other: Any) -> Any:
        return other.model_dump() if hasattr(other, "model_dump") else str(other)

    return json.dumps(value, default=plain).encode()


class _Stream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A stream of the provider's bytes. It is a proxy because LiteLLM tests a stream's class."""

    def __init__(self, stream: Any, request: MeteredRequest) -> None:
        super().__init__(stream)
        self._self_request = request  # wrapt keeps names with this prefix on the proxy
        request.answered(200, {"content-type": "text/event-stream"})
        weakref.finalize(stream, request.abandon).atexit = False

    def __aiter__(self) -> "_Stream":
        return self

    async def __anext__(self) -> Any:
        request = self._self_request
        try:
            with request.waiting(is_async=True):
                chunk = await anext(self.__wrapped__, None)
            request.feed(chunk)
            if request.is_complete:
                await request.afinish()
        except BaseException:
            await self.aclose()
            raise
        if chunk is None:
            raise StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        self._self_request.abandon()
        if hasattr(self.__wrapped__, "aclose"):
            await self.__wrapped__.aclose()
