"""Answers each request: finds its upstream and its caller, reads it, and relays or refuses it."""

import asyncio
import logging
from collections.abc import Iterable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from costbook.core.errors import CostbookError, InvalidInputError
from costbook.gateway.proxy.caller import Identify
from costbook.gateway.proxy.refusals import RefusedError, error_response
from costbook.gateway.proxy.relay import Relay
from costbook.gateway.proxy.sender import Sender
from costbook.gateway.proxy.upstream import Target, Upstream, target_of

log = logging.getLogger("costbook")

MAX_BODY_BYTES = 64 * 2**20
_BODY_SECONDS = 120


class Proxy:
    """Made on the event loop that serves it."""

    def __init__(
        self,
        upstreams: Iterable[Upstream],
        identify: Identify,
        max_body_bytes: int = MAX_BODY_BYTES,
    ) -> None:
        self.upstreams = {each.name: each for each in upstreams}
        self._identify, self._max_body_bytes = identify, max_body_bytes
        self._sender = Sender()
        self._relays: dict[asyncio.Task[web.StreamResponse], Relay] = {}
        self._is_closing = False

    @property
    def open_calls(self) -> int:
        return len(self._relays)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        target, caller = target_of(self.upstreams, request.method, request.raw_path), None
        try:
            target = self._checked(target)
            caller = await self._identify(request, target)
            body = await self._read_body(request)
            await caller.admit(body)
            relay = Relay(request, target, caller, self._sender)
            await relay.hold(body)
            return await self._run(relay)
        except CostbookError as refusal:
            error = refusal
        except Exception:
            log.exception("unexpected failure")
            error = CostbookError("the gateway failed; see its log")
        api = target.upstream.api if target else "openai"
        return error_response(api, error, caller.explain(error) if caller else str(error))

    async def close(self, grace_seconds: float) -> None:
        """Calls that do not finish in time are ended, and booked as estimates."""
        self._is_closing = True
        deadline = asyncio.get_running_loop().time() + grace_seconds
        while self._relays:
            await asyncio.sleep(0)  # so that the newest have begun
            for relay in self._relays.values():
                relay.end_within(deadline - asyncio.get_running_loop().time())
            await asyncio.gather(*self._relays, return_exceptions=True)
        await self._sender.close()

    def _checked(self, target: Target | None) -> Target:
        if self._is_closing:
            raise RefusedError(503, "ended", "the gateway is stopping")
        if target is None:
            names = ", ".join(f"/{name}" for name in self.upstreams) or "none, as it has no keys"
            message = f"a path starts with one of this gateway's upstreams: {names}"
            raise RefusedError(404, "not_found", message)
        if not target.is_plain:
            raise InvalidInputError("a path may have no escape, and no empty or dot segment")
        return target

    async def _read_body(self, request: web.BaseRequest) -> bytes:
        """Unpacked, if it came compressed, which is also how it is judged and sent on."""
        size, chunks = 0, []
        self._check_size(request.content_length or 0)
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # It is not yet the answer.
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    self._check_size(size := size + len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise RefusedError(408, "timeout", "the body did not arrive in time") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InvalidInputError("the body is cut short, or not packed as it says") from None
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise RefusedError(
                413, "too_large", f"a body has at most {self._max_body_bytes:,} bytes"
            )

    async def _run(self, relay: Relay) -> web.StreamResponse:
        task = asyncio.create_task(relay.run())
        self._relays[task] = relay
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:  # The server's way to say that the client has gone.
            relay.client_left()
            raise

    def _forget(self, task: asyncio.Task[web.StreamResponse]) -> None:
        del self._relays[task]
        if not task.cancelled():
            task.exception()  # It is no fault that a client which has gone was told nothing.
