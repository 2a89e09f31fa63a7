"""lm15, the client inside DSPy, which speaks HTTP on sockets of its own."""

import dataclasses
import weakref
from collections.abc import Generator
from functools import partial
from typing import Any

import wrapt

from costbook.sdk.hooks.tap import Outgoing, Tap, sending, tap_for

_NOT_SENT = ("ConnectError", "ConnectTimeout", "WriteError", "WriteTimeout", "TransportError")
_USUAL_TIMEOUT_SECONDS = 600


def install(transports: Any) -> None:
    wrapt.wrap_function_wrapper(transports, "StdlibTransport.stream", _stream)
    wrapt.wrap_function_wrapper(transports, "StdlibAsyncTransport.stream", _astream)


def _stream(original: Any, _: object, arguments: Any, options: Any) -> Any:
    request = arguments[0] if arguments else options["request"]

    def post(url: str, body: bytes) -> tuple[int, bytes]:
        with original(_with_body(request, body, url)) as response:
            return response.status, response.read()

    tap = tap_for(request.method, request.url, _headers(request))
    if tap is None or not tap.open(_outgoing(request, post)):
        return original(request)
    with tap.waiting(), sending(tap):
        try:
            response = original(_to_send(request, tap))
        except Exception as error:
            tap.was_sent = type(error).__name__ not in _NOT_SENT
            raise
    if not tap.answered(response.status, _headers(response)):
        return response

    def release(_: bool) -> None:
        tap.abandon()
        response.close()

    return _like(response, tap, tap.passing(iter(response)), release)


def _astream(original: Any, _: object, arguments: Any, options: Any) -> Any:
    request = arguments[0] if arguments else options["request"]
    tap = tap_for(request.method, request.url, _headers(request))
    return original(request) if tap is None else _Opening(partial(_aopen, original, tap, request))


async def _aopen(original: Any, tap: Tap, request: Any) -> Any:
    async def post(url: str, body: bytes) -> tuple[int, bytes]:
        async with original(_with_body(request, body, url)) as response:
            return response.status, await response.read()

    if not await tap.aopen(_outgoing(request, post)):
        return await original(request)
    with tap.waiting(is_async=True), sending(tap):
        try:
            response = await original(_to_send(request, tap))
        except Exception as error:
            tap.was_sent = type(error).__name__ not in _NOT_SENT
            raise
    if not tap.answered(response.status, _headers(response)):
        return response

    async def release(_: bool) -> None:
        tap.abandon()
        await response.aclose()

    return _like(response, tap, tap.apassing(aiter(response)), release)


class _Opening:
    """Like the original, it can be awaited or entered."""

    def __init__(self, open: Any) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, Any]:
        return (yield from self._open().__await__())

    async def __aenter__(self) -> Any:
        self._response = await self
        return self._response

    async def __aexit__(self, *_: object) -> None:
        await self._response.aclose()


def _headers(message: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in message.headers}


def _outgoing(request: Any, post: Any) -> Outgoing:
    is_signed = _headers(request).get("authorization", "").startswith("AWS4-")
    seconds = request.read_timeout or _USUAL_TIMEOUT_SECONDS
    return Outgoing(request.body or b"", seconds, not is_signed, post)


def _with_body(request: Any, body: bytes | None, url: str) -> Any:
    """The transport adds the length itself."""
    return request if body is None else dataclasses.replace(request, url=url, body=body)


def _to_send(request: Any, tap: Tap) -> Any:
    request = _with_body(request, tap.body, request.url)
    return dataclasses.replace(request, headers=[*request.headers, *tap.added_headers.items()])


def _like(response: Any, tap: Tap, chunks: Any, release: Any) -> Any:
    kept = {
        name: getattr(response, name) for name in ("status", "reason", "headers", "http_version")
    }
    tapped = type(response)(**kept, chunks=chunks, release=release)
    weakref.finalize(tapped, tap.abandon).atexit = False
    return tapped
