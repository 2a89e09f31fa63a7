"""httpx and httpx2, at the clients' `send`, and at the transports for attempts after the first."""

import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import wrapt

from costbook.sdk.hooks import aws
from costbook.sdk.hooks.errors import carried
from costbook.sdk.hooks.httpx_streams import AsyncTappedStream, TappedStream
from costbook.sdk.hooks.tap import SENDING, Outgoing, Tap, sending, tap_for

_NOT_SENT = (
    "ConnectError ConnectTimeout PoolTimeout ProxyError UnsupportedProtocol LocalProtocolError"
)


@dataclass(slots=True)
class _Send:
    """One `send` of a metered request. A transport that retries makes several attempts at it."""

    tap: Tap
    client: Any
    request: Any
    was_attempted: bool = False
    first_result: Any = None  # its response, or its error


_SEND: ContextVar[_Send | None] = ContextVar("costbook_httpx_send", default=None)


def install(httpx: Any) -> None:
    hook = _Hook(httpx)
    wrapt.wrap_function_wrapper(httpx, "Client.send", hook.send)
    wrapt.wrap_function_wrapper(httpx, "AsyncClient.send", hook.asend)
    wrapt.wrap_function_wrapper(httpx, "HTTPTransport.handle_request", hook.handle)
    wrapt.wrap_function_wrapper(httpx, "AsyncHTTPTransport.handle_async_request", hook.ahandle)


def install_core(httpcore: Any) -> None:
    def handle_request(original: Any, connection: Any, arguments: Any, options: Any) -> Any:
        # Nothing public gives a pooled connection's socket until its answer has begun.
        if (tap := SENDING.get()) and (stream := getattr(connection, "_network_stream", None)):
            tap.uses_socket(stream.get_extra_info("socket"))
        return original(*arguments, **options)

    wrapt.wrap_function_wrapper(httpcore, "HTTP11Connection.handle_request", handle_request)


class _Hook:
    def __init__(self, httpx: Any) -> None:
        self._httpx = httpx
        self._not_sent = tuple(getattr(httpx, name) for name in _NOT_SENT.split())
        self._stream = type("TappedStream", (TappedStream, httpx.SyncByteStream), {})
        self._async_stream = type("TappedStream", (AsyncTappedStream, httpx.AsyncByteStream), {})

    def send(self, original: Any, client: Any, arguments: Any, options: Any) -> Any:
        request = arguments[0] if arguments else options["request"]
        if (tap := tap_for(request.method, str(request.url), request.headers)) is None:
            return original(*arguments, **options)

        def post(url: str, body: bytes) -> tuple[int, bytes]:
            response = original(self._with_body(request, body, url), **_auth(options))
            return response.status_code, response.content

        if tap.needs_body:
            outgoing = _outgoing(client, request, request.read(), post)
            with carried(Exception):
                wanted = tap.open(outgoing)
            if not wanted:
                return original(*arguments, **options)
        with carried(), tap.waiting(), self._sending(tap, client, request):
            response = original(**self._options(tap, request, options))
        if self._follow(tap, response, self._stream):
            tap.finish()
        if not options.get("stream"):
            with carried():
                response.read()
        return response

    async def asend(self, original: Any, client: Any, arguments: Any, options: Any) -> Any:
        request = arguments[0] if arguments else options["request"]
        if (tap := tap_for(request.method, str(request.url), request.headers)) is None:
            return await original(*arguments, **options)

        async def post(url: str, body: bytes) -> tuple[int, bytes]:
            response = await original(self._with_body(request, body, url), **_auth(options))
            return response.status_code, response.content

        if tap.needs_body:
            outgoing = _outgoing(client, request, await request.aread(), post)
            with carried(Exception):
                wanted = await tap.aopen(outgoing)
            if not wanted:
                return await original(*arguments, **options)
        with carried(), tap.waiting(is_async=True), self._sending(tap, client, request):
            response = await original(**self._options(tap, request, options))
        if self._follow(tap, response, self._async_stream):
            await tap.afinish()
        if not options.get("stream"):
            with carried():
                await response.aread()
        return response

    def handle(self, original: Any, _: object, arguments: Any, options: Any) -> Any:
        request = arguments[0] if arguments else options["request"]
        if (send := _send_of(request)) is None:
            return original(request)
        if not send.was_attempted:
            with _first_attempt(send):
                send.first_result = original(request)
            return send.first_result

        def attempt(request: Any, stream: bool = False) -> Any:
            response = original(request)
            if not stream:
                response.read()
            return response

        with sending(None):
            return self.send(attempt, send.client, [self._again(send, request)], {"stream": True})

    async def ahandle(self, original: Any, _: object, arguments: Any, options: Any) -> Any:
        request = arguments[0] if arguments else options["request"]
        if (send := _send_of(request)) is None:
            return await original(request)
        if not send.was_attempted:
            with _first_attempt(send):
                send.first_result = await original(request)
            return send.first_result

        async def attempt(request: Any, stream: bool = False) -> Any:
            response = await original(request)
            if not stream:
                await response.aread()
            return response

        with sending(None):
            again = self._again(send, request)
            return await self.asend(attempt, send.client, [again], {"stream": True})

    def _again(self, send: _Send, request: Any) -> Any:
        """Settles the first attempt, and gives this one with the body that its caller wrote."""
        if isinstance(first := send.first_result, BaseException):
            self._note_failure(send.tap, first)
        elif first is not None:
            send.tap.answered(first.status_code, first.headers)
        send.tap.give_up()
        is_in_memory = isinstance(request.stream, self._httpx.ByteStream)
        if not (is_in_memory and request.read() == send.tap.body):  # a transport may change it
            return request
        return self._with_body(request, send.request.content, str(request.url))

    @contextlib.contextmanager
    def _sending(self, tap: Tap, client: Any, request: Any) -> Iterator[None]:
        token = _SEND.set(_Send(tap, client, request) if tap.needs_body else None)
        try:
            with sending(tap):
                yield
        except BaseException as error:
            self._note_failure(tap, error)
            raise
        finally:
            _SEND.reset(token)

    def _options(self, tap: Tap, request: Any, options: dict[str, Any]) -> dict[str, Any]:
        if tap.body is not None:
            request = self._with_body(request, tap.body, str(request.url))
        request.headers.update(tap.added_headers)
        return options | {"request": request, "stream": True}

    def _with_body(self, request: Any, body: bytes, url: str) -> Any:
        headers = request.headers.copy()
        headers.pop("transfer-encoding", None)
        headers.update(aws.headers_for(url, headers, body))
        extensions = request.extensions
        return self._httpx.Request(
            "POST", url, headers=headers, content=body, extensions=extensions
        )

    def _note_failure(self, tap: Tap, error: BaseException) -> None:
        if isinstance(error, self._httpx.HTTPStatusError):  # from the caller's own event hook
            tap.answered(error.response.status_code, error.response.headers)
        elif isinstance(error, Exception):
            on_the_way = isinstance(error, self._httpx.RequestError | OSError)
            tap.was_sent = on_the_way and not isinstance(error, self._not_sent)

    def _follow(self, tap: Tap, response: Any, stream_type: Any) -> bool:
        """Puts the tap on the response's stream. True if the answer is whole already."""
        if not tap.answered(response.status_code, response.headers):
            return False
        if response.is_stream_consumed:  # by an event hook, or a transport in memory
            tap.feed(response.content)
            tap.feed(None)
            return True
        # A second response does the decompressing, so that the tap reads plain bytes.
        source = self._httpx.Response(200, headers=response.headers, stream=response.stream)
        response.headers.pop("content-encoding", None)
        response.stream = stream_type(tap, source)
        tap.stream = weakref.ref(response.stream)
        weakref.finalize(response.stream, tap.abandon).atexit = False
        return False


def _send_of(request: Any) -> _Send | None:
    send = _SEND.get()
    is_same = send and request.method == "POST" and request.url.path == send.request.url.path
    return send if is_same else None


@contextlib.contextmanager
def _first_attempt(send: _Send) -> Iterator[None]:
    send.was_attempted = True
    try:
        yield
    except BaseException as error:
        send.first_result = error
        raise


def _outgoing(client: Any, request: Any, body: bytes, post: Any) -> Outgoing:
    timeouts = request.extensions.get("timeout") or client.timeout.as_dict()
    return Outgoing(body, timeouts.get("read"), aws.can_change(request.headers), post)


def _auth(options: dict[str, Any]) -> dict[str, Any]:
    return {"auth": options["auth"]} if "auth" in options else {}
