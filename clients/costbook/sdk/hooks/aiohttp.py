"""aiohttp, at the one method that all of a session's requests go through."""

import asyncio
from typing import Any

import aiohttp
import wrapt
from aiohttp.base_protocol import BaseProtocol
from multidict import CIMultiDict
from yarl import URL

from costbook.sdk.hooks import aws
from costbook.sdk.hooks.errors import carried
from costbook.sdk.hooks.tap import Outgoing, Tap, sending, tap_for

_BUFFER_BYTES = 2**18
_PUMPS: set[asyncio.Task[None]] = set()


def install(library: Any) -> None:
    # Its public middlewares came only in 3.12, and cannot be added to a session that exists.
    wrapt.wrap_function_wrapper(library, "ClientSession._request", _request)


async def _request(original: Any, session: Any, arguments: Any, options: Any) -> Any:
    options = dict(zip(("method", "str_or_url"), arguments, strict=False)) | options
    headers = CIMultiDict(session.headers)
    headers.update(options.get("headers") or {})
    url = _full_url(session, options)
    if (tap := tap_for(options["method"].upper(), url, headers)) is None:
        return await original(**options)

    def with_body(target: str, body: bytes) -> dict[str, Any]:
        changed = headers.copy()
        changed.update(tap.added_headers)
        changed.update(aws.headers_for(target, headers, body))
        unchanged = {k: v for k, v in options.items() if k not in ("json", "chunked")}
        return unchanged | {"data": body, "headers": changed}

    async def post(target: str, body: bytes) -> tuple[int, bytes]:
        elsewhere = {"str_or_url": URL(target, encoded=True), "params": None}
        async with await original(**with_body(target, body) | elsewhere) as response:
            return response.status, await response.read()

    if tap.needs_body:
        body, timeout = await _body_of(session, options, headers), _timeout(session, options)
        with carried(Exception):
            wanted = await tap.aopen(Outgoing(body, timeout, aws.can_change(headers), post))
        if body:
            options = with_body(url, tap.body or body)
        if not wanted:
            return await original(**options)
    with carried():
        with tap.waiting(is_async=True), sending(tap):
            try:
                response = await original(**options)
            except Exception as error:
                note_failure(tap, error)
                raise
        if tap.answered(response.status, response.headers):
            await _follow(tap, response)
    return response


def _full_url(session: Any, options: dict[str, Any]) -> str:
    url = options["str_or_url"]
    if base := getattr(session, "_base_url", None):
        url = base.join(URL(url))
    return str(URL(url).update_query(options["params"]) if options.get("params") else url)


def _timeout(session: Any, options: dict[str, Any]) -> float | None:
    timeout = options.get("timeout", session.timeout)
    if not isinstance(timeout, aiohttp.ClientTimeout | int | float | None):  # its "not given"
        timeout = session.timeout
    is_plain = not isinstance(timeout, aiohttp.ClientTimeout)
    seconds: float | None = timeout if is_plain else timeout.total or timeout.sock_read
    return seconds


class _Collector(bytearray):
    async def write(self, chunk: bytes) -> None:
        self.extend(chunk)


async def _body_of(session: Any, options: dict[str, Any], headers: CIMultiDict[str]) -> bytes:
    """Also gives `headers` the content type that aiohttp would have sent."""
    data = options.get("data")
    if options.get("json") is not None:
        payload: Any = aiohttp.JsonPayload(options["json"], dumps=session.json_serialize)
    elif data is None:
        return b""
    elif isinstance(data, dict | list | tuple | aiohttp.FormData):
        payload = (data if isinstance(data, aiohttp.FormData) else aiohttp.FormData(data))()
    else:
        payload = aiohttp.get_payload(data)
    headers.setdefault("Content-Type", payload.content_type)
    await payload.write(collected := _Collector())
    return bytes(collected)


def note_failure(tap: Tap, error: Exception) -> None:
    if isinstance(error, aiohttp.ClientResponseError) and error.status >= 400:  # raise_for_status
        tap.answered(error.status, error.headers or {})
    connecting = (aiohttp.ClientConnectorError, getattr(aiohttp, "ConnectionTimeoutError", ()))
    on_the_way = isinstance(error, aiohttp.ClientError | OSError)
    tap.was_sent = on_the_way and not isinstance(error, (connecting, aiohttp.InvalidURL))


async def _follow(tap: Tap, response: Any) -> None:
    """The caller reads a new stream, which is filled from the real one through the tap."""
    assert tap.answer
    source, content = response.content, _Content()
    response.content = content
    if response.content_type == "application/json" and not tap.answer.is_stream:
        await _pump(tap, source, content, response)  # so that it is booked even if never read
        if error := content.exception():
            raise error
        return
    content.pump = asyncio.create_task(_pump(tap, source, content, response))
    _PUMPS.add(content.pump)
    content.pump.add_done_callback(_PUMPS.discard)
    content.pump.add_done_callback(lambda _: tap.abandon())  # it may be cancelled before it starts


async def _pump(tap: Tap, source: Any, content: "_Content", response: Any) -> None:
    try:
        async for chunk in tap.apassing(source.iter_any()):
            content.feed_data(chunk)
        content.feed_eof()
    except BaseException as error:
        content.pump = None
        if isinstance(error, Exception):
            content.set_exception(error)
        response.close()
        if not isinstance(error, Exception):
            raise


class _NoPause(BaseProtocol):
    """The pump never waits for the caller, as an answer is small and must be booked."""

    connected = True  # or a read that has to wait is told that the connection has closed

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, *_: object, **__: object) -> None:
        pass


class _Content(aiohttp.StreamReader):
    def __init__(self) -> None:
        super().__init__(_NoPause(asyncio.get_running_loop()), _BUFFER_BYTES)
        self.pump: asyncio.Task[None] | None = None

    def set_exception(self, *arguments: Any, **options: Any) -> None:
        """This is how a response says that its caller has closed it."""
        super().set_exception(*arguments, **options)
        if self.pump:
            self.pump.cancel()
