"""One attempt at a paid HTTP request: held before it is sent, and booked however it ends."""

import asyncio
import contextlib
import gc
import math
import socket
import threading
import time
import warnings
from dataclasses import replace
from functools import partial

from costbook.core.admission.requests import FindResponse
from costbook.core.attributes import CUT_TAG
from costbook.core.errors import CostbookError, InvalidInputError
from costbook.core.exchange.exchange import Exchange, exchange_for
from costbook.core.exchange.model import Outcome
from costbook.core.exchange.routes import Route
from costbook.core.pricing.price import UnpricedModelError
from costbook.sdk import responses
from costbook.sdk.errors import CostbookWarning
from costbook.sdk.hooks.tap import Headers, Outgoing, Tap, sending
from costbook.sdk.metering import jobs
from costbook.sdk.metering.guard import Guard, Waiting
from costbook.sdk.metering.holds import hold_fields, unknown_cost
from costbook.sdk.metering.options import Host, Meter
from costbook.sdk.metering.steps import Steps, run_async, run_blocking
from costbook.wire.codec import encode
from costbook.wire.gateway_keys import held_header, key_in

LARGE_BODY_BYTES = 2**19  # Reading more than this would hold up an event loop.
_CUT_ADVICE = "give the request an output limit of its own, or raise the budget"
_collector: int | None = None  # the thread that is collecting garbage


def _note_collection(phase: str, _: object) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else None


gc.callbacks.append(_note_collection)


class MeteredRequest(Tap):
    needs_body = True
    _exchange: Exchange
    _guard: Guard
    _sent_at: float
    _read_at: float | None = None  # when the caller last got something, unless it is waiting

    def __init__(self, route: Route, meter: Meter, host: Host, headers: Headers) -> None:
        self._route, self._meter, self._host = route, meter, host
        self._is_for_gateway = key_in(headers, route.url.partition("key=")[2]) is not None
        self._is_held = self._is_finished = False
        self._limit: int | None = None  # the output limit that we set
        self._outcome: Outcome | None = None  # set when the attempt is settled
        self._settling = threading.Lock()

    @property
    def event_id(self) -> str | None:
        """None for a request that only asks after earlier work."""
        return self._guard.call.id if self._is_held else None

    @property
    def is_streamed(self) -> bool:
        return self._exchange.streamed

    def open(self, outgoing: Outgoing) -> bool:
        if wanted := self._begin(self._read(outgoing), outgoing, blocking=True):
            run_blocking(self._opening(outgoing), self._guard.owner.engine)
        return wanted

    async def aopen(self, outgoing: Outgoing) -> bool:
        if len(outgoing.body) > LARGE_BODY_BYTES:
            exchange = await asyncio.to_thread(self._read, outgoing)
        else:
            exchange = self._read(outgoing)
        if wanted := self._begin(exchange, outgoing, blocking=False):
            await run_async(self._opening(outgoing), self._guard.owner.engine)
        return wanted

    def waiting(self, *, is_async: bool = False) -> contextlib.AbstractContextManager[None]:
        self._read_at = None
        return self.abortable(is_async=is_async)

    def abortable(self, *, is_async: bool = False) -> contextlib.AbstractContextManager[None]:
        if self._is_held and not self._is_finished:
            return Waiting(self._guard.call, self._settle, is_async)
        return super().abortable()

    def uses_socket(self, connection: socket.socket | None) -> None:
        def cut() -> None:
            if connection and self._outcome is None:  # afterwards it may serve another request
                with contextlib.suppress(OSError):  # beneath TLS, which the reader is using
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

        if self._is_held:
            self._guard.call.on_abort(cut)

    def answered(self, status: int, headers: Headers) -> bool:
        if self._outcome is not None:  # given up, so this is the answer to a later attempt
            return False
        self.answer, self._read_at = self._exchange.answer(status, headers), time.monotonic()
        return True

    def feed(self, chunk: bytes | None) -> bytes:
        self._read_at = time.monotonic()
        return super().feed(chunk)

    def give_up(self) -> None:
        self._settle(ConnectionError())

    def finish(self) -> None:
        if not self._is_finished:
            run_blocking(self._finishing(), self._guard.owner.engine)

    async def afinish(self) -> None:
        if not self._is_finished:
            await run_async(self._finishing(), self._guard.owner.engine)

    def abandon(self) -> None:
        if self._outcome is not None:
            return
        if _collector == threading.get_ident():  # this thread may hold the spool's lock
            with contextlib.suppress(RuntimeError):
                self._guard.owner.engine.loop.call_soon_threadsafe(self.abandon)
        else:
            self._settle(GeneratorExit())

    def _read(self, outgoing: Outgoing) -> Exchange | None:
        return exchange_for(
            self._route,
            outgoing.body,
            can_change=outgoing.can_change,
            default_output_tokens=self._meter.default_output_tokens,
        )

    def _begin(self, exchange: Exchange | None, outgoing: Outgoing, *, blocking: bool) -> bool:
        if exchange is None:
            return False
        self._exchange, self._guard = exchange, Guard(self._meter, self._host, blocking=blocking)
        owner, seconds = self._guard.owner, outgoing.timeout_seconds or math.inf
        owner.wait_policy = replace(owner.wait_policy, holds_seconds=seconds)
        return True

    def _opening(self, outgoing: Outgoing) -> Steps:
        exchange, guard = self._exchange, self._guard
        if self._host.on_request:
            self._host.on_request(self, exchange.worst)
        if exchange.worst is None:  # it only asks after earlier work
            return
        earlier = responses.METERED.get(exchange.worst.previous_response or "")
        if earlier and earlier.tokens is not None:
            exchange.previous_response_was(earlier.tokens)
        worst = exchange.worst
        countable = bool(
            worst.unseen_tokens and (worst.previous_response or exchange.count_request())
        )
        try:
            yield from guard.opening(hold_fields(worst, self._meter) | {"countable": countable})
        except UnpricedModelError:
            if worst.kind != "unknown":
                raise
            raise unknown_cost(worst.service) from None
        except InvalidInputError as error:
            if error.code != "input.unseen":
                raise
            yield from self._counting(outgoing)
            yield from guard.opening(hold_fields(exchange.worst, self._meter))
        self._is_held, self._sent_at = True, time.monotonic()
        guard.owner.engine.unfinished.add(self.abandon)
        decision = guard.call.decision
        self._limit = None if decision is None else decision.max_output_tokens
        self.body = exchange.body_to_send(self._limit)
        if self._is_for_gateway:  # If it has the same ledger, it would book the call again.
            held = held_header(guard.call.attributes.tenant, guard.call.id)
            self.added_headers = {**self.added_headers, **held}

    def _counting(self, outgoing: Outgoing) -> Steps:
        """Asks the ledger and then the provider for the real size of the input."""
        exchange, guard = self._exchange, self._guard
        if previous := exchange.worst and exchange.worst.previous_response:
            request = encode(FindResponse(previous[:256], guard.call.attributes.tenant))
            found = yield guard.owner.engine.ask(request)
            for line in found.lines or ():
                if line.cost_source != "estimate":
                    exchange.previous_response_was(line.input_tokens + line.output_tokens)
        if exchange.worst and exchange.worst.unseen_tokens and (count := exchange.count_request()):
            with contextlib.suppress(Exception), sending(Tap()):  # the ceiling then stands
                exchange.counted(*(yield partial(outgoing.post, *count)))

    def _finishing(self) -> Steps:
        self._is_finished = True
        self._settle(None)
        outcome, guard = self._outcome, self._guard
        assert outcome
        if not self._is_held:
            yield from jobs.settling(outcome, guard.owner)
        elif outcome.state == "pending":  # so that any process that is told its id finds it
            yield guard.owner.engine.released(guard.owner.engine.timeout_seconds)
        else:
            if outcome.state == "unfinished":
                guard.call.raise_if_aborted()
            yield from guard.finishing()

    def _settle(self, error: BaseException | None) -> None:
        with self._settling:
            if self._outcome is not None:
                return
            unanswered = Outcome("unfinished" if self.was_sent else "free")
            outcome = self._outcome = self.answer.outcome() if self.answer else unanswered
        if self._is_held:
            self._guard.owner.engine.unfinished.discard(self.abandon)
            try:
                self._book(outcome, error)
            finally:
                self._guard.call.close(CostbookError())

    def _book(self, outcome: Outcome, error: BaseException | None) -> None:
        call, seen = self._guard.call, next(iter(outcome.usages), None)
        # A provider stops a stream that its caller leaves, but finishes anything else.
        was_left = call.aborted or not isinstance(error, Exception | None)
        match outcome.state:
            case "free":
                call.release()
            case "pending" if outcome.job:
                jobs.leave(call, self._guard.owner, outcome.job)
            case "used" if outcome.reached_limit and self._limit:
                call.record(seen, tags={CUT_TAG: str(self._limit)})
                problem = f"an answer was cut short at {self._limit:,} tokens to stay within budget"
                warnings.warn(f"{problem}; {_CUT_ADVICE}", CostbookWarning, stacklevel=2)
            case "used":
                call.record(seen)
            case "unreported":
                has_output = seen and seen.output_tokens and call.attributes.max_usd is None
                call.record_estimate(seen if has_output else None, outcome.problem or "no usage")
            case "unfinished" if (was_left or outcome.has_failed) and self._exchange.streamed:
                now = time.monotonic()
                usage = self._exchange.usage_when_left(
                    seen,
                    seconds=now - self._sent_at,
                    unread_seconds=now - self._read_at if self._read_at else 0,
                    limit=self._limit,
                )
                call.record_estimate(usage)
            case _:
                call.record_estimate(None)
