"""http.client, and so urllib, urllib3, requests and botocore, at each connection's request."""

import copy
import io
import time
import weakref
import zlib
from http.client import HTTPS_PORT, HTTPConnection, HTTPResponse, IncompleteRead
from typing import Any

import wrapt

from costbook.sdk.hooks import aws
from costbook.sdk.hooks.errors import carried
from costbook.sdk.hooks.tap import Outgoing, Tap, sending, tap_for

_TAP = "_costbook_tap"  # on a connection, from its request until its response
# At this point a connection's timeout may be only the one for connecting.
_LEAST_WAIT_SECONDS = 30
# A server may drop a connection that has been idle for longer.
_IDLE_SECONDS = 1
_READ_BYTES = 2**16


def install(client: Any) -> None:
    wrapt.wrap_function_wrapper(client, "HTTPConnection.request", _request)
    wrapt.wrap_function_wrapper(client, "HTTPConnection.getresponse", _getresponse)


def install_urllib3(connection: Any) -> None:
    wrapt.wrap_function_wrapper(connection, "HTTPConnection.request", _request)


def _request(original: Any, connection: Any, arguments: Any, options: Any) -> None:
    given = dict(zip(("method", "url", "body", "headers"), arguments, strict=False)) | options
    headers = {_text(k).lower(): _text(v) for k, v in (given.get("headers") or {}).items()}
    url = _full_url(connection, given["url"], headers)
    if (tap := tap_for(given["method"], url, headers)) is None:
        original(*arguments, **options)
        return

    def send(target: str, body: bytes | None) -> None:
        """`target` is a full URL. Without a body, the request goes with its own."""
        changed = {"accept-encoding": "gzip"} if "accept-encoding" in headers else {}
        changed |= tap.added_headers
        if body is not None:
            changed |= aws.headers_for(target, headers, body)
        dropped = {*changed, *(() if body is None else ("transfer-encoding",))}
        kept = {
            k: v for k, v in (given.get("headers") or {}).items() if _text(k).lower() not in dropped
        }
        path = target.removeprefix(url.removesuffix(given["url"]))
        unchunked = {name: False for name in ("chunked", "encode_chunked") if name in given}
        replaced = {} if body is None else {"body": body, **unchunked}
        with sending(tap):
            original(**given | {"url": path, "headers": kept | changed} | replaced)

    def post(target: str, body: bytes) -> tuple[int, bytes]:
        try:
            send(target, body)
            response = HTTPConnection.getresponse(connection)
            return response.status, _decompressor(response)(response.read())
        except BaseException:
            connection.close()
            raise

    body = None
    if tap.needs_body:
        body, began = _bytes_of(given.get("body")), time.monotonic()
        timeout = connection.timeout if isinstance(connection.timeout, int | float) else None
        wait_seconds = timeout and max(timeout, _LEAST_WAIT_SECONDS)
        with carried(Exception):
            wanted = tap.open(Outgoing(body, wait_seconds, aws.can_change(headers), post))
        if not wanted:  # its body may have been a stream, which is used up now
            original(**given | {"body": body or None})
            return
        if time.monotonic() - began > _IDLE_SECONDS:
            connection.close()
        is_kept = tap.body is None and isinstance(given.get("body"), bytes | None)
        body = None if is_kept else tap.body or body
    tap.was_sent = False
    with carried(), tap.waiting():
        send(url, body)
    tap.was_sent = True
    vars(connection)[_TAP] = tap


def _getresponse(original: Any, connection: Any, arguments: Any, options: Any) -> Any:
    tap: Tap | None = vars(connection).pop(_TAP, None)
    if tap is None:
        return original(*arguments, **options)
    with carried():
        tap.uses_socket(connection.sock)
        with tap.waiting():
            response = original(*arguments, **options)
        if tap.answered(response.status, {k.lower(): v for k, v in response.getheaders()}):
            _follow(tap, response)
    return response


def _follow(tap: Tap, response: HTTPResponse) -> None:
    """Puts the tap between the response and its socket, where every way of reading it passes."""
    assert tap.answer
    body = _TappedBody(tap, response)
    if body.is_chunked:
        for name in ("content-length", "content-encoding", "transfer-encoding"):
            del response.headers[name]
        response.headers["Transfer-Encoding"] = "chunked"
        response.chunked, response.chunk_left, response.length = True, None, None
    weakref.finalize(body, tap.abandon).atexit = False
    response.fp = io.BufferedReader(body, _READ_BYTES)
    if "application/json" in response.headers.get("content-type", "") and not tap.answer.is_stream:
        body.read_ahead()  # so that it is booked even if the caller never reads it
    elif response.length == 0:
        body.read_ahead()


class _TappedBody(io.RawIOBase):
    """Plain bytes that have passed the tap. They are chunked if their length may have changed."""

    def __init__(self, tap: Tap, response: HTTPResponse) -> None:
        assert tap.answer
        self._tap, self._source, self._decompress = (
            tap,
            copy.copy(response),
            _decompressor(response),
        )
        encoded = "gzip" in response.headers.get("content-encoding", "")
        self.is_chunked = bool(response.chunked or encoded or tap.answer.is_stream)
        self._ready, self._ended = bytearray(), False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (self._ready or self._ended):
            self._pull()
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        del self._ready[:size]
        return size

    def read_ahead(self) -> None:
        while not self._ended:
            self._pull()

    def close(self) -> None:
        self._tap.abandon()
        self._source.close()
        super().close()

    def _pull(self) -> None:
        tap, source = self._tap, self._source
        with tap.waiting():
            raw = source.read1(_READ_BYTES)
            if not raw and source.length:
                raise IncompleteRead(b"", source.length)
            chunk = self._decompress(raw)
        self._ended = not raw or source.length == 0
        passed = tap.feed(chunk) + (tap.feed(None) if self._ended else b"")
        if tap.is_complete:
            tap.finish()
        if passed:
            self._ready += b"%x\r\n%b\r\n" % (len(passed), passed) if self.is_chunked else passed
        if self._ended and self.is_chunked:
            self._ready += b"0\r\n\r\n"


def _decompressor(response: HTTPResponse) -> Any:
    gzipped = "gzip" in response.headers.get("content-encoding", "")
    return zlib.decompressobj(wbits=31).decompress if gzipped else bytes


def _full_url(connection: Any, target: str, headers: dict[str, str]) -> str:
    if not target.startswith("/"):  # as it is sent to a proxy
        return target
    scheme = "https" if connection.default_port == HTTPS_PORT else "http"
    # Behind a proxy's tunnel, `host` is the proxy.
    host = getattr(connection, "_tunnel_host", None) or connection.host
    port = getattr(connection, "_tunnel_port", None) or connection.port
    address = f"[{host}]" if ":" in host and not host.startswith("[") else host
    address += "" if port == connection.default_port else f":{port}"
    return f"{scheme}://{headers.get('host', address)}{target}"


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _bytes_of(body: Any) -> bytes:
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode()
    if body is None or isinstance(body, bytes | bytearray | memoryview):
        return bytes(body or b"")
    return b"".join(map(_bytes_of, body))
