"""One guarded call: admitted on entry, and recorded, estimated or released on exit."""

import asyncio
import contextlib
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from decimal import Decimal
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

from costbook.core.answers import Decision, Notice
from costbook.core.attributes import ATTRIBUTES
from costbook.core.errors import CostbookError, InvalidInputError
from costbook.core.events import Event
from costbook.core.requests import DEFAULT_OUTPUT_TOKENS, Admit, Renew
from costbook.core.usage import StreamUsage, Usage, UsageError
from costbook.sdk import context
from costbook.sdk.enclosure import enclosed
from costbook.sdk.errors import CostbookWarning, SpoolError, error_for
from costbook.sdk.fields import EventFields, merged, new_id, with_usage
from costbook.wire.codec import build, encode

if TYPE_CHECKING:
    from costbook.sdk.scope import Scope

_ATTRIBUTES = frozenset(ATTRIBUTES)


class Call:
    """Use with `async with` or `with`. Integrations, whose streams outlive any block, use
    `open` or `aopen`, then `interruptible` around each wait, then `close`."""

    attributes: Admit

    def __init__(self, scope: "Scope", given: dict[str, Any]) -> None:
        self.id = new_id()
        self.recorded = self.closed = False
        self.decision: Decision | None = None
        self._scope, self._engine = scope, scope.engine
        self._patience = scope.patience.taking(given)
        fields = enclosed(merged(context.inherited(scope.fields), given))
        self._cleanup = fields.pop("cleanup", False)
        self._fields = {name: value for name, value in fields.items() if name in _ATTRIBUTES}
        fields["id"], fields["lease_seconds"] = self.id, self._engine.lease_seconds
        if (parent := context.current_call()) and parent.attributes.tenant == fields.get(
            "tenant", "default"
        ):
            fields["parent"] = parent.id
        self.attributes, self._request = build(Admit, fields)
        self._began: float | None = None
        self._answered = False  # the provider did the work, whether or not we could record it
        self._unkept: dict[str, Any] | None = None  # a record that the spool could not take
        self._warning: str | None = None
        self._stream: StreamUsage | None = None
        self._abort: Decision | None = None
        self._on_abort: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    @property
    def held_usd(self) -> Decimal | None:
        return self.decision.held_usd if self.decision is not None else None

    @property
    def max_output_tokens(self) -> int | None:
        """What the call is held at: as asked, or lower if `min_output_tokens` let it be."""
        call = self.attributes
        if self.decision is not None and self.decision.max_output_tokens:
            return self.decision.max_output_tokens
        if call.max_output_tokens is None and call.model and call.max_usd is None:
            return DEFAULT_OUTPUT_TOKENS
        return call.max_output_tokens

    @property
    def aborted(self) -> bool:
        return self._abort is not None

    def observe(self, event: Any) -> None:
        """Pass each event of a stream, so that one cut short is estimated from what came."""
        if self._stream is None:
            self._stream = StreamUsage()
        self._stream.add(event)
        self.raise_if_aborted()

    def record(self, response: Any = None, /, **given: Unpack[EventFields]) -> None:
        """Book the call from a provider's response, a Usage, named values, or what was observed."""
        if self._began is None:
            raise InvalidInputError("a call can be recorded only once it has been entered")
        self._answered = True
        fields = merged(self._fields, given)
        if response is not None or not given or self._stream is not None:
            fields = self._with_response(fields, response)
        self._record(fields)

    def book_lost_attempt(self) -> None:
        """An attempt timed out and will be repeated: an estimate, apart from this call's record."""
        self._scope.book(self._estimate(self._fields, Usage(estimated=True)))

    def on_abort(self, callback: Callable[[], object]) -> None:
        """Called, from the client's thread, if the call is aborted: close the request here."""
        with self._lock:
            self._on_abort.append(callback)
            aborted = self.aborted
        if aborted:
            callback()

    def raise_if_aborted(self) -> None:
        if self._abort is not None and not self.recorded:
            raise error_for(self._abort)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """An abort cancels the current task while it is in here, and comes out as the error."""
        self.raise_if_aborted()
        interrupt = _Interrupt(self)
        try:
            yield
        except BaseException as error:
            interrupt.end(error)
            raise
        interrupt.end(None)

    async def aopen(self) -> Self:
        await self._engine.do(self._admit())
        return self

    def open(self) -> Self:
        self._engine.block(self._admit())
        return self

    def close(self, error: BaseException | None = None) -> None:
        """Settle the hold, given how the call ended."""
        if self.closed:
            return
        self.closed = True
        self._engine.watch.calls.pop(self, None)
        if self.recorded or self._began is None:
            return
        try:
            self._settle(error)
        except SpoolError:
            self._engine.persist(self._record_again)  # it is paid for, so it must not be dropped
            raise

    async def _record_again(self) -> None:
        if not self.recorded:
            self._settle(None)

    def _settle(self, error: BaseException | None) -> None:
        if self._unkept is not None:
            self._record(self._unkept)
        elif error is None and not self.aborted:
            self._record(self._with_response(self._fields, None))
        elif self._stream or (not self._answered and (self.aborted or _cut_off(error))):
            self._record(self._estimate(self._fields, self._observed()))
        elif self._answered:
            self._record(self._estimate(self._fields, None))
        elif not self._cleanup:
            self._engine.release(self.attributes.tenant, self.id)

    async def __aenter__(self) -> Self:
        await self._engine.do(self._admit())
        self._outer = context.CALL.get()
        context.CALL.set(self)
        self._interrupt = _Interrupt(self)
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._interrupt.end(error)
        finally:
            self._leave(error)

    def __enter__(self) -> Self:
        self.open()
        self._outer = context.CALL.get()
        context.CALL.set(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._raise_abort_for(error)
        finally:
            self._leave(error)

    def question(self, lease_seconds: float) -> bytes:
        return encode(Renew(self.id, self.attributes.tenant, lease_seconds))

    def abort(self, decision: Decision) -> None:
        with self._lock:
            if self.recorded or self.closed or self.aborted:
                return
            self._abort = decision
            callbacks = self._on_abort.copy()
        self._scope.abort(decision)
        for callback in callbacks:
            callback()

    def notify(self, notice: Notice) -> None:
        pass

    async def _admit(self) -> None:
        if self._began is not None or self.closed:
            raise InvalidInputError("a call can be entered only once")
        if not self._cleanup:
            watch = self._engine.watch
            alarms = watch.alarms
            try:
                self.decision = await self._engine.admit(
                    self.attributes, self._request, self._patience
                )
            except CostbookError as error:
                self._scope.refused(error)
                raise
            self._scope.allowed()
            watch.calls[self] = time.monotonic()
            if watch.alarms != alarms:  # a notice may have overtaken the answer
                watch.confirm(self)
        self._began = time.monotonic()

    def _leave(self, error: BaseException | None) -> None:
        context.CALL.set(self._outer)
        self.close(error)

    def _raise_abort_for(self, error: BaseException | None) -> None:
        """Whatever the abort made the body raise, the caller gets the reason."""
        foreign = isinstance(error, Exception | None) and not isinstance(error, CostbookError)
        if foreign and self._abort is not None and not self.recorded:
            raise error_for(self._abort) from error

    def _observed(self) -> Usage:
        try:
            return self._stream.usage() if self._stream else Usage(estimated=True)
        except UsageError as error:
            return error.partial

    def _with_response(self, fields: dict[str, Any], response: Any) -> dict[str, Any]:
        usage: Usage | None = None
        try:
            if isinstance(response, Usage):
                return with_usage(fields, response)
            if response is not None:
                return with_usage(fields, Usage.from_response(response))
            if self._stream is not None:
                return with_usage(fields, self._stream.usage())
            problem = "it was left without `record`"
        except UsageError as error:
            problem = str(error)
            usage = error.partial if error.partial.output_tokens else None
        if "cost_usd" in fields or "output_tokens" in fields:
            return fields
        self._warning = f"a call is booked as an estimate: {problem}"
        return self._estimate(fields, usage)

    def _estimate(self, fields: dict[str, Any], seen: Usage | None) -> dict[str, Any]:
        """From the input and the output seen; with nothing to go by, at the hold."""
        call = self.attributes
        if seen is not None and not seen.estimated:
            return with_usage(fields, seen)
        fields = with_usage(fields, seen or Usage(estimated=True))
        if not fields.get("input_tokens"):
            fields["input_tokens"] = call.input_tokens
        if seen is None:
            fields["output_tokens"] = self.max_output_tokens or 0
        if seen is None or not (call.model and fields["input_tokens"]):
            fields.setdefault("cost_usd", call.max_usd if self.held_usd is None else self.held_usd)
        return fields

    def _record(self, fields: dict[str, Any]) -> None:
        """The first record settles the hold; any further one is an event of its own."""
        assert self._began is not None
        first = not self.recorded
        if first and fields.setdefault("id", self.id) != self.id:
            raise InvalidInputError("id: a call's record has the id of the call")
        fields = {"duration_ms": int((time.monotonic() - self._began) * 1000)} | fields
        if self._cleanup:
            fields["cleanup"] = True
        try:
            self._scope.book(fields, self._covers if first else None)
        except SpoolError:
            self._unkept = fields
            raise
        self.recorded = True
        self._engine.watch.calls.pop(self, None)
        warning, self._warning = self._warning, None
        if warning:
            warnings.warn(warning, CostbookWarning, stacklevel=4)

    def _covers(self, event: Event) -> bool:
        """Whether the hold is sure to be at least what this event costs."""
        call, held_usd = self.attributes, self.held_usd
        if self.decision is None or self.decision.code:
            return False
        within = event.input_tokens <= call.input_tokens and event.output_tokens <= (
            self.max_output_tokens or 0
        )
        if not within or event.tenant != call.tenant:
            return False
        if event.cost_usd is not None:
            return held_usd is not None and event.cost_usd <= held_usd
        return (
            call.max_usd is None
            and event.model == call.model
            and event.service_tier == call.service_tier
            and event.web_searches <= call.web_searches
            and (call.audio or not (event.input_audio_tokens or event.output_audio_tokens))
            and not event.units
            and _same_model(call.model, event.response_model)
        )


class _Interrupt:
    """Cancels the task that made it when its call is aborted, as asyncio.timeout does."""

    def __init__(self, call: Call) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._call, self._task = call, task
        self._cancelling = task.cancelling()
        self._active, self._cancelled = True, False
        call.on_abort(self._aborted)

    def _aborted(self) -> None:
        with contextlib.suppress(RuntimeError):  # its loop has ended
            self._task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._active and not self._call.recorded:
            self._cancelled = True
            self._task.cancel()

    def end(self, error: BaseException | None) -> None:
        call = self._call
        self._active = False
        with call._lock:
            call._on_abort.remove(self._aborted)
        ours_alone = self._cancelled and self._task.uncancel() <= self._cancelling
        if ours_alone and isinstance(error, asyncio.CancelledError):
            assert call._abort is not None
            raise error_for(call._abort) from None
        if error is not None:
            call._raise_abort_for(error)


def _same_model(asked: str | None, answered: str | None) -> bool:
    """The same, or a dated snapshot of it."""
    if not asked or not answered:
        return True
    name = asked.rpartition(":")[2].rpartition("/")[2]
    return answered.startswith(name) and not answered[len(name) :].strip("-0123456789")


def _cut_off(error: BaseException | None) -> bool:
    """Whether the call was given up on while the provider may have been working."""
    if not isinstance(error, Exception):
        return True
    chain = [error, error.__cause__]
    names = [kind.__name__ for each in chain if each for kind in type(each).__mro__]
    if any(name.startswith(("Connect", "Pool")) and "Timeout" in name for name in names):
        return False
    lost = ("ReadError", "RemoteProtocolError")
    return not isinstance(error, CostbookError) and any("Timeout" in n or n in lost for n in names)
