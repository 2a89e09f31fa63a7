"""Answers each request: finds its upstream and its caller, reads it, and relays or refuses it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable

from aiohttp import web

from costbook.core.errors import CostbookError, InvalidInputError
from costbook.gateway.proxy.bodies import Bodies
from costbook.gateway.proxy.caller import Identify
from costbook.gateway.proxy.refusals import RefusedError, error_response
from costbook.gateway.proxy.relay import Relay
from costbook.gateway.proxy.sender import Sender
from costbook.gateway.proxy.upstream import Target, Upstream, target_of
from costbook.gateway.proxy.usual import described

log = logging.getLogger("costbook")

# A call that waits for room keeps asking, so one tenant's thousands would slow everyone's checks.
# Past this many, its calls wait here in turn.
_MOST_ASKING = 256


class Proxy:
    """Made on the event loop that serves it."""

    def __init__(
        self, upstreams: Iterable[Upstream], identify: Identify, bodies: Bodies | None = None
    ) -> None:
        self.upstreams = {each.name: each for each in upstreams}
        self._identify, self._bodies = identify, bodies or Bodies()
        self._sender = Sender()
        self._relays: dict[asyncio.Task[web.StreamResponse], Relay] = {}
        self._asking = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_MOST_ASKING))
        self._is_closing = False

    @property
    def open_calls(self) -> int:
        return len(self._relays)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        target, caller = target_of(self.upstreams, request.method, request.raw_path), None
        try:
            target = self._checked(request, target)
            caller = await self._identify(request, target)
            with self._bodies.counting(caller.tenant) as count:
                body = await self._bodies.read(request, count)
                await caller.admit(body)
                relay = Relay(request, target, caller, self._sender)
                async with self._asking[caller.tenant]:
                    await relay.hold(body)
                return await self._run(relay)
        except CostbookError as refusal:
            error = refusal
        except Exception:
            log.exception("unexpected failure")
            error = CostbookError("the gateway failed; see its log")
        api = target.upstream.api if target else "openai"
        message = caller.explain(error) if caller else str(error)
        return error_response(api, error, message, request.headers.get("user-agent", ""))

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

    def _checked(self, request: web.BaseRequest, target: Target | None) -> Target:
        if self._is_closing:
            raise _stopping()
        if target is None:
            raise RefusedError(404, "not_found", described(self.upstreams))
        if not target.is_plain:
            raise InvalidInputError("a path may have no escape, and no empty or dot segment")
        if request.headers.get("upgrade", "").lower() == "websocket":
            # This status makes Codex turn to HTTP at once, where any other is tried again.
            raise RefusedError(426, "invalid", "WebSockets cannot be metered; use HTTP")
        return target

    async def _run(self, relay: Relay) -> web.StreamResponse:
        if self._is_closing:  # It was still being read, or waiting for its hold.
            relay.release()
            raise _stopping()
        task = asyncio.create_task(relay.run())
        self._relays[task] = relay
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:  # The server's way to say that the client has gone.
            relay.client_left()
            await asyncio.wait([task])  # It counts as open until the provider is done too.
            raise

    def _forget(self, task: asyncio.Task[web.StreamResponse]) -> None:
        del self._relays[task]
        if not task.cancelled():
            task.exception()  # It is no fault that a client which has gone was told nothing.


def _stopping() -> RefusedError:
    return RefusedError(503, "ended", "the gateway is stopping")
