"""One guarded call: admitted on entry, and recorded, estimated or released on exit."""

import functools
import threading
import time
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal
from enum import Enum, auto
from types import TracebackType
from typing import Any, Self, Unpack

from costbook.core.admission.answers import Decision, Notice
from costbook.core.admission.requests import Admit, Renew
from costbook.core.attributes import ATTRIBUTES
from costbook.core.errors import CostbookError, InvalidInputError
from costbook.core.model_names import same_model, tier_and_region
from costbook.core.usage.model import StreamUsage, Usage, UsageError
from costbook.sdk import context, hooks
from costbook.sdk.captured import CapturedAnswers, CapturingTap
from costbook.sdk.errors import CostbookWarning, SpoolError, error_for
from costbook.sdk.fields import EventFields, merged, new_id, with_usage
from costbook.sdk.hooks.tap import FINDERS, Headers, Tap
from costbook.sdk.interrupt import Interrupt, explain_abort
from costbook.sdk.scope import CallScope
from costbook.sdk.settling import AskedHold, came_of_an_answer, cut_off
from costbook.wire.codec import build, encode

_ATTRIBUTES = frozenset(ATTRIBUTES)
_WHAT = ("provider", "model", "service")

CALL: ContextVar["Call | None"] = ContextVar("costbook_call", default=None)


def current_call() -> "Call | None":
    """The innermost call that is still open."""
    call = CALL.get()
    return call if call and not call.closed else None


def _capturing_tap(method: str, url: str, headers: Headers) -> Tap | None:
    """Only a POST is paid for: a GET that has usage fetches an answer that was booked before."""
    call = current_call()
    return CapturingTap(call.captured) if call and call.captured and method == "POST" else None


@functools.cache
def _start_capturing() -> None:
    hooks.install()
    FINDERS.append(_capturing_tap)


class _Answer(Enum):
    NOT_SEEN = auto()
    RECEIVED = auto()  # so the call is paid for, whether or not it could be recorded
    LEFT_TO_LIBRARY = auto()  # a metered library inside the block holds and books this call


class Call:
    """Use with `async with` or `with`. Metering, whose streams outlive any block, uses
    `admit`, then an `Interrupt` around each wait, then `close`."""

    attributes: Admit

    def __init__(self, scope: CallScope, given: dict[str, Any]) -> None:
        self.id = new_id()
        self.recorded = self.closed = False
        self._scope, self._engine = scope, scope.engine
        self._wait_policy = scope.wait_policy.taking(given)
        fields = scope.within(merged(context.traced(context.inherited(scope.fields)), given))
        self._cleanup = fields.pop("cleanup", False)
        self._fields = {name: value for name, value in fields.items() if name in _ATTRIBUTES}
        if (tier := fields.get("service_tier")) and (region := tier_and_region(tier)[1]):
            self._fields["service_tier"] = region  # A response names its tier, but not its region.
        fields["id"], fields["lease_seconds"] = self.id, self._engine.lease_seconds
        parent = current_call()
        if parent and parent.attributes.tenant == fields.get("tenant", "default"):
            fields["parent"] = parent.id
        self.attributes, self._request = build(Admit, fields)
        self._began: float | None = None
        self._hold, self._answer = AskedHold(self.attributes), _Answer.NOT_SEEN
        self._owed: list[dict[str, Any]] = []  # records for the spool; the last settles the hold
        self.booked_inside: set[str] = set()  # the ids of responses that a library has booked
        self.captured: CapturedAnswers | None = None
        self._warning: str | None = None
        self._stream: StreamUsage | None = None
        self.abort_decision: Decision | None = None
        self._on_abort: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    @property
    def decision(self) -> Decision | None:
        return self._hold.decision

    @property
    def held_usd(self) -> Decimal | None:
        return self._hold.held_usd

    @property
    def max_output_tokens(self) -> int | None:
        """What the call is held at: as asked, or lower if `min_output_tokens` let it be."""
        return self._hold.max_output_tokens

    @property
    def aborted(self) -> bool:
        return self.abort_decision is not None

    def observe(self, event: Any) -> None:
        """Pass each event of a stream, so that one cut short is estimated from what came."""
        if self._stream is None:
            self._stream, self.captured = StreamUsage(self.attributes.model), None
        self._stream.add(event)
        self.raise_if_aborted()

    def record(self, response: Any = None, /, **given: Unpack[EventFields]) -> None:
        """Book the call from a provider's response, a Usage, named values, or what was observed."""
        if self._began is None:
            raise InvalidInputError("a call can be recorded only once it has been entered")
        if self._answer is _Answer.NOT_SEEN:
            self._answer = _Answer.RECEIVED
        fields = merged(self._fields, given)
        if response is not None or not given or self._stream is not None:
            fields = self._with_response(fields, response)
        self._record(fields)

    def record_estimate(self, seen: Usage | None, problem: str | None = None) -> None:
        """From the input and what was `seen`, or else at the hold. Warns of any `problem`."""
        self._warning = problem and f"a call is booked as an estimate: {problem}"
        self._record(self._hold.estimate(self._fields, seen))

    def leave_open(self, job: str) -> None:
        """The provider goes on working, so the hold stays until someone sees the job's usage."""
        self.closed = True
        self._engine.watch.calls.pop(self, None)
        request = encode(Renew(self.id, self.attributes.tenant, job=job))
        self._engine.persist(lambda: self._engine.backend.ask(request))

    def on_abort(self, callback: Callable[[], object]) -> None:
        """Called, from the client's thread, if the call is aborted: close the request here."""
        with self._lock:
            self._on_abort.append(callback)
            aborted = self.aborted
        if aborted:
            callback()

    def off_abort(self, callback: Callable[[], object]) -> None:
        with self._lock:
            self._on_abort.remove(callback)

    def raise_if_aborted(self) -> None:
        if self.abort_decision is not None and not self.recorded:
            raise error_for(self.abort_decision)

    def yield_to(self, model: str) -> dict[str, Any]:
        """A metered library is calling `model` inside this block. If that is this very call, the
        library holds and books it, with the fields returned."""
        if self.captured:
            self.captured.has_metered_call = True
        if not same_model(self.attributes.model, model):
            return {}
        if not (self.closed or self.recorded):
            self._answer = _Answer.LEFT_TO_LIBRARY
            self.release()
        if self._answer is not _Answer.LEFT_TO_LIBRARY:
            return {}
        who = {name: value for name, value in self._fields.items() if name not in _WHAT}
        return who | {"cleanup": self._cleanup or None, "max_usd": self.attributes.max_usd}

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
        answered = self._answer is _Answer.RECEIVED
        if self._owed:
            while len(self._owed) > 1:
                self._scope.book(self._owed[0])
                del self._owed[0]
            self._record(self._owed[0])
        elif error is None and not self.aborted:
            self._record(self._with_response(self._fields, None))
        elif self._stream or (not answered and (self.aborted or cut_off(error))):
            self._record(self._hold.estimate(self._fields, self._observed()))
        elif answered:
            self._record(self._hold.estimate(self._fields, None))
        else:
            self.release()

    def release(self) -> None:
        """The call cost nothing."""
        self.closed = True
        self._engine.watch.calls.pop(self, None)
        if not self._cleanup:
            self._engine.release(self.attributes.tenant, self.id)

    async def __aenter__(self) -> Self:
        await self._engine.do(self.admit())
        self._enter()
        self._interrupt = Interrupt(self)
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._interrupt.end(error)
        finally:
            del self._interrupt  # a cycle; the collector's pauses would delay aborts
            self._leave(error)

    def __enter__(self) -> Self:
        self._engine.block(self.admit())
        self._enter()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if not self.recorded:
                explain_abort(self, error)
        finally:
            self._leave(error)

    def question(self, lease_seconds: float) -> bytes:
        return encode(Renew(self.id, self.attributes.tenant, lease_seconds))

    def abort(self, decision: Decision) -> None:
        with self._lock:
            if self.recorded or self.closed or self.aborted:
                return
            self.abort_decision = decision
            callbacks = self._on_abort.copy()
        self._scope.abort(decision)
        for callback in callbacks:
            callback()

    def notify(self, notice: Notice) -> None:
        pass

    async def admit(self) -> None:
        """Must run on the engine's loop."""
        if self._began is not None or self.closed:
            raise InvalidInputError("a call can be entered only once")
        if not self._cleanup:
            watch = self._engine.watch
            alarms = watch.alarms
            try:
                self._hold.decision = await self._engine.admit(
                    self.attributes, self._request, self._wait_policy
                )
            except CostbookError as error:
                self._scope.refused(error)
                raise
            self._scope.allowed()
            watch.calls[self] = time.monotonic()
            if watch.alarms != alarms:  # a notice may have overtaken the answer
                watch.confirm(self)
        self._began = time.monotonic()

    def _enter(self) -> None:
        self._outer = CALL.get()
        CALL.set(self)
        if self.attributes.model:
            _start_capturing()
            self.captured = CapturedAnswers(self.attributes.model)

    def _leave(self, error: BaseException | None) -> None:
        CALL.set(self._outer)
        captured, self.captured = self.captured, None
        if captured and (error is not None or self.aborted) and not (self.closed or self.recorded):
            self._note_answers(captured, error)
        self.close(error)

    def _note_answers(self, captured: CapturedAnswers, error: BaseException | None) -> None:
        """The body failed before it could record an answer, which is paid for all the same."""
        self._owed = self._owed or [
            self._hold.estimate(self._fields, each) for each in captured.usages()
        ]
        if not (self._owed or captured.explains_an_error) and came_of_an_answer(error):
            self._answer = _Answer.RECEIVED
            self._warning = f"a call is booked as an estimate: it raised {type(error).__name__}"

    def _observed(self) -> Usage:
        try:
            return self._stream.usage() if self._stream else Usage(estimated=True)
        except UsageError as error:
            return error.partial

    def _with_response(self, fields: dict[str, Any], response: Any) -> dict[str, Any]:
        usage: Usage | None = None
        try:
            if response is not None:
                return with_usage(fields, Usage.from_response(response, model=fields.get("model")))
            if self._stream is not None:
                return with_usage(fields, self._stream.usage())
            problem = "it was left without `record`"
        except UsageError as error:
            problem = str(error)
            usage = error.partial if error.partial.output_tokens else None
        if "cost_usd" in fields or "output_tokens" in fields:
            return fields
        self._warning = f"a call is booked as an estimate: {problem}"
        return self._hold.estimate(fields, usage)

    def _record(self, fields: dict[str, Any]) -> None:
        """The first record settles the hold; any further one is an event of its own."""
        assert self._began is not None
        response_id, yielded = fields.get("response_id"), self._answer is _Answer.LEFT_TO_LIBRARY
        if response_id in self.booked_inside or (yielded and response_id is None):
            if not (self.recorded or yielded):
                self.release()
            self._warning = None
            return
        first = not self.recorded
        if first and fields.setdefault("id", self.id) != self.id:
            raise InvalidInputError("id: a call's record has the id of the call")
        if first and fields.get("tenant") != self._fields.get("tenant"):
            raise InvalidInputError("tenant: a call's record has the tenant of the call")
        fields = {"duration_ms": int((time.monotonic() - self._began) * 1000)} | fields
        if self._cleanup:
            fields["cleanup"] = True
        try:
            self._scope.book(fields, self._hold.covers if first and not yielded else None)
        except SpoolError:
            self._owed = [fields]
            raise
        self.recorded = True
        self._engine.watch.calls.pop(self, None)
        warning, self._warning = self._warning, None
        if warning:
            warnings.warn(warning, CostbookWarning, stacklevel=4)
