"""One request's way to the provider, and its answer's way back."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from costbook.core.errors import CostbookError
from costbook.core.exchange.framing import ServerSentEvents
from costbook.gateway.proxy.caller import Caller
from costbook.gateway.proxy.refusals import RefusedError, error_event
from costbook.gateway.proxy.sender import Sender
from costbook.gateway.proxy.upstream import Target
from costbook.sdk.hooks.aiohttp import note_failure
from costbook.sdk.hooks.tap import Outgoing, Tap
from costbook.sdk.metering.request import MeteredRequest

MOST_CALL_SECONDS = 3600
_MOST_WAIT_SECONDS = 600  # for other calls' holds; it is the providers' clients' own timeout
# A stream is read for this long after its client has gone, in case its usage is about to come.
_LAST_READ_SECONDS = 1


class Relay:
    """`hold`, and then `run` in a task of its own, since a call may outlive its client."""

    def __init__(
        self, request: web.BaseRequest, target: Target, caller: Caller, sender: Sender
    ) -> None:
        self._request, self._target, self._caller, self._sender = request, target, caller, sender
        self._url, self._body = target.url(caller.query), b""
        self._tap = Tap()
        self._metered: MeteredRequest | None = None
        self._stream: web.StreamResponse | None = None
        self._deadline = asyncio.timeout(None)

    async def hold(self, body: bytes) -> None:
        caller, self._body = self._caller, body
        if caller.meter and (route := self._target.route(self._url, caller.headers)):
            metered = MeteredRequest(route, caller.meter, caller.host, caller.headers)
            if await metered.aopen(Outgoing(body, _MOST_WAIT_SECONDS, True, self._post)):
                self._tap = self._metered = metered
                self._body = metered.body or body

    def release(self) -> None:
        """In place of `run`."""
        self._tap.was_sent = False
        self._tap.abandon()

    async def run(self) -> web.StreamResponse:
        try:
            async with self._deadline:
                self.end_within(MOST_CALL_SECONDS)
                async with await self._send() as answer:
                    return await self._pass_on(answer)
        except (CostbookError, aiohttp.ClientError, OSError) as failure:
            error = self._explained(failure)
            if self._stream is None:
                raise error from None
            await self._break_off(self._stream, error)
            return self._stream
        finally:
            self._tap.abandon()

    def client_left(self) -> None:
        """A provider finishes and bills a call that is not streamed, so we wait for its usage."""
        if self._metered is None or self._metered.is_streamed:
            self.end_within(_LAST_READ_SECONDS)

    def end_within(self, seconds: float) -> None:
        when = asyncio.get_running_loop().time() + seconds
        with contextlib.suppress(RuntimeError):  # it is ending already
            self._deadline.reschedule(min(when, self._deadline.when() or when))

    async def _post(self, url: str, body: bytes) -> tuple[int, bytes]:
        async with await self._sender.send("POST", url, self._caller.headers, body) as answer:
            return answer.status, await answer.read()

    async def _send(self) -> aiohttp.ClientResponse:
        method, headers = self._target.method, self._caller.headers
        if self._tap.added_headers:
            headers = CIMultiDict([*headers.items(), *self._tap.added_headers.items()])
        with self._tap.waiting(is_async=True):
            try:
                return await self._sender.send(method, self._url, headers, self._body)
            except Exception as error:
                note_failure(self._tap, error)
                raise

    async def _pass_on(self, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        chunks: AsyncIterator[bytes] = answer.content.iter_any()
        status, headers = answer.status, self._caller.shown_headers(answer.headers)
        if (metered := self._metered) and metered.answered(status, answer.headers):
            chunks = metered.apassing(chunks)  # It books the call before it yields the last bytes.
            if metered.event_id:
                headers["x-costbook-event-id"] = metered.event_id
        is_stream = self._tap.answer is not None and self._tap.answer.is_stream
        if status < 300 and (is_stream or answer.content_type != "application/json"):
            return await self._pass_stream(status, headers, chunks)
        body = b"".join([chunk async for chunk in chunks])
        if status < 300:
            await self._caller.will_receive(body)
        elif status < 400:
            raise self._upstream_error(502, "answered with a redirect, which is not followed")
        else:
            self._caller.check_failure(status, body)
        return web.Response(status=status, headers=headers, body=body)

    async def _pass_stream(
        self, status: int, headers: CIMultiDict[str], chunks: AsyncIterator[bytes]
    ) -> web.StreamResponse:
        headers["x-accel-buffering"] = "no"  # for a reverse proxy in front
        stream = self._stream = web.StreamResponse(status=status, headers=headers)
        with contextlib.suppress(ConnectionError):
            await stream.prepare(self._request)
        has_events = stream.content_type == "text/event-stream"
        async for chunk in self._whole_events(chunks) if has_events else chunks:
            if not has_events:
                await self._caller.will_receive(chunk)
            # A slow client makes this wait, and so stops the reading of the provider.
            with self._tap.abortable(is_async=True), contextlib.suppress(ConnectionError):
                await stream.write(chunk)
        return stream

    async def _whole_events(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Half an event is kept back, so that an error event can follow whatever was sent."""
        events = ServerSentEvents()
        async for chunk in chunks:
            if chunk.endswith(b"\n\n") and not (events.pending or self._caller.reads_events):
                await self._caller.will_receive(chunk)
                yield chunk
            elif frames := events.feed(chunk):
                for _, data in frames:
                    await self._caller.will_receive(data)
                yield b"".join([sent for sent, _ in frames])
        for sent, _ in events.end():
            yield sent

    async def _break_off(self, stream: web.StreamResponse, error: CostbookError) -> None:
        """With an error event where the client can be given one, and else by a cut connection."""
        if (transport := self._request.transport) is None:
            return
        if stream.content_type != "text/event-stream" or self._request.protocol.writing_paused:
            transport.abort()
            return
        with contextlib.suppress(ConnectionError):
            event = error_event(self._target, error, self._caller.explain(error))
            await stream.write(event)

    def _explained(self, failure: Exception) -> CostbookError:
        if isinstance(failure, CostbookError):
            return failure
        if self._deadline.expired():
            message = "the gateway ended this call, as it is stopping or the call took too long"
            return RefusedError(503, "ended", message)
        if isinstance(failure, TimeoutError):
            return self._upstream_error(504, "did not answer in time")
        # Only the error's kind, since its text has the operator's addresses.
        what = "broke off" if self._tap.was_sent else "could not be reached"
        return self._upstream_error(502, f"{what} ({type(failure).__name__})")

    def _upstream_error(self, status: int, what: str) -> RefusedError:
        return RefusedError(status, "upstream", f"the upstream {self._target.upstream.name} {what}")
