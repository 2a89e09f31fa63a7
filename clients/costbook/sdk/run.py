"""A run: one execution of an agent, with its children as a tree."""

import asyncio
import contextlib
import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Self, Unpack

from msgspec.structs import replace

from costbook.core.admission.answers import BudgetState, Decision, Line, Notice
from costbook.core.admission.requests import HISTORY_PAGE, Check, History
from costbook.core.budgets.model import LIMITS, RUN_LIMIT
from costbook.core.errors import CostbookError, InvalidInputError, UnavailableError
from costbook.core.ledger.events import Event
from costbook.core.ledger.receipts import Receipt
from costbook.core.money import Amount, usd
from costbook.sdk import context
from costbook.sdk.calling import CallMethods
from costbook.sdk.errors import CostbookWarning, LimitExceededError
from costbook.sdk.fields import Who, merged, new_id
from costbook.sdk.outer_run import under_outer_run
from costbook.sdk.report import CostReport, CostUpdate, Tally, line_of
from costbook.sdk.scope import await_receipt
from costbook.sdk.transport.backend import Listener
from costbook.sdk.transport.engine import Engine
from costbook.sdk.wait_policy import Waiting
from costbook.wire.codec import build, encode

log = logging.getLogger("costbook")

RUN: ContextVar["BaseRun | None"] = ContextVar("costbook_run", default=None)
JOB: ContextVar["Job | None"] = ContextVar("costbook_job", default=None)
OPEN_RUNS: set["BaseRun"] = set()


@dataclass(slots=True)
class Job:
    """The run that a worker is working for. It counts only while open, as workers outlive runs."""

    run: "BaseRun | None"
    replaces: "BaseRun | None" = None  # the value of RUN, until the worker enters a run itself


def current_run() -> "BaseRun | None":
    """The innermost run."""
    run, job = RUN.get(), JOB.get()
    if job is None or job.replaces is not run:
        return run
    run = job.run
    while run and not run.is_open:
        run = run.parent
    return run


def task_or_thread_id() -> int:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    return id(task) if task else threading.get_ident()


class RunFields(Who, Waiting, total=False):
    max_usd: Amount | None
    max_tokens: int | None
    max_calls: int | None
    max_in_flight: int | None
    max_depth: int | None
    on_cost: Callable[[CostUpdate], object] | None
    on_warning: Callable[[Notice], object] | None


def beneath(parent: dict[str, Any]) -> dict[str, Any]:
    """What a child inherits from its parent's attributes."""
    return parent | {"ancestors": (*parent.get("ancestors", ()), parent["execution"])}


class BaseRun(CallMethods):
    aborted: asyncio.Event | threading.Event
    _event_type: type[asyncio.Event | threading.Event]

    def __init__(
        self,
        client: CallMethods,
        parent: "BaseRun | None",
        outer: dict[str, Any],
        given: dict[str, Any],
    ) -> None:
        self.client, self.parent, self.aborted = client, parent, self._event_type()
        self.wait_policy = (parent or client).wait_policy.taking(given)
        self.on_cost: Callable[[CostUpdate], object] | None = given.pop("on_cost", None)
        self.on_warning: Callable[[Notice], object] | None = given.pop("on_warning", None)
        self._limits = {name: given.pop(name) for name in LIMITS if name in given}
        if self._limits.get("max_usd") is not None:
            self._limits["max_usd"] = usd(self._limits["max_usd"], "max_usd")
        self.fields = under_outer_run(merged(outer | {"execution": new_id()}, given))
        if "ancestors" in outer and self.fields.get("tenant") != outer.get("tenant"):
            raise InvalidInputError("tenant: a child belongs to its parent's tenant")
        self.attributes, self._start = build(
            Check, self.fields | {"start": self._limits, "detail": True}
        )
        self.execution: str = self.fields["execution"]
        # Set once calls may have been booked elsewhere: the report then comes from the ledger.
        self.read_back = False
        # Set where the run was entered by another process, which is the one that reports on it.
        self.is_copy: bool = parent is not None and parent.is_copy
        self.entered_by: int | None = None
        self.entered_at = 0.0
        self.on_leave: list[Callable[[], object]] = []
        self._open_here = self._forked = False
        self._tally = Tally(self.execution)
        self._last_record = 0
        self._outer: BaseRun | None = None

    @property
    def engine(self) -> Engine:
        return self.client.engine

    @property
    def is_open(self) -> bool:
        return self._open_here

    @property
    def total_usd(self) -> Decimal:
        """The running total: what was spent before a resume, and each call with a receipt."""
        return self._tally.total_usd

    @property
    def report(self) -> CostReport:
        """So far; complete once the run has been left."""
        return self._tally.report()

    def child(self, name: str, **fields: Unpack[RunFields]) -> Self:
        """A sub-agent, whose spend also counts for this run and those above it."""
        return type(self)(self.client, self, beneath(self.fields), {"agent": name, **fields})

    def context(self) -> str:
        """Text for another process, where `book.run(parent=text)` starts a child of this run."""
        self.expect_calls_elsewhere()
        return encode(self.fields).decode()

    def expect_calls_elsewhere(self) -> None:
        for run in self._lineage():
            run.read_back = True

    async def __aenter__(self) -> Self:
        return self._entered(await self.engine.do(self._open()))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._left(error):
            await self.engine.do(self._finish())

    def __enter__(self) -> Self:
        return self._entered(self.engine.block(self._open()))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._left(error):
            self.engine.block(self._finish())

    def question(self, lease_seconds: float) -> bytes:
        return encode(replace(self.attributes, start=None, detail=False, quiet=True))

    def allowed(self) -> None:
        if self.aborted.is_set():  # the budget has been raised since
            self.aborted.clear()

    def refused(self, error: CostbookError) -> None:
        if isinstance(error, LimitExceededError) and error.decision.aborts:
            self.aborted.set()

    def abort(self, decision: Decision) -> None:
        self.aborted.set()

    def notify(self, notice: Notice) -> None:
        try:
            if self.on_warning:
                self.on_warning(notice)
            elif notice.state and notice.state.action == "warn" and self.parent is None:
                self.engine.warn_once(notice)
        except Exception:
            log.exception("a warning callback failed")

    async def require(self) -> Decision:
        """The work of `check`, which runs on the engine's loop."""
        fields = self.within(context.inherited(self.fields))
        if fields.get("cleanup"):
            return Decision("allowed")
        try:
            decision = await self.engine.require(*build(Check, fields), self.wait_policy)
        except CostbookError as error:
            self.refused(error)
            raise
        self.allowed()
        return decision

    async def _open(self) -> Decision:
        decision = Decision("allowed")
        if not context.inherited({}).get("cleanup"):
            decision = await self.engine.require(self.attributes, self._start, self.wait_policy)
        self.read_back |= decision.resumed_usd is not None
        self._tally.start(decision)
        self.engine.watch.runs.add(self)
        return decision

    def _entered(self, decision: Decision) -> Self:
        for state in decision.budgets or ():
            asked = self._limits.get(f"max_{state.measure}")
            is_its_own = state.budget == RUN_LIMIT and state.key == self.execution
            binds = state.action in ("stop", "pause") and (state.budget != RUN_LIMIT or is_its_own)
            if binds and asked is not None and state.limit < asked:
                source = "it was started with" if is_its_own else f"{state.budget} allows"
                warnings.warn(
                    f"this run asks for {state.amount(asked)}, but {source} "
                    f"{state.amount(state.limit)}; a run's own limit can only tighten, "
                    "and `costbook budgets grant` adds to one",
                    CostbookWarning,
                    stacklevel=3,
                )
        self._outer, self._open_here = RUN.get(), True
        self.entered_by, self.entered_at = task_or_thread_id(), time.time()
        OPEN_RUNS.add(self)
        RUN.set(self)
        return self

    def _left(self, error: BaseException | None) -> bool:
        """Whether there is a report to wait for. A cancelled run does not linger."""
        RUN.set(self._outer)
        self._open_here = False
        OPEN_RUNS.discard(self)
        while self.on_leave:
            self.on_leave.pop()()
        self._tally.stop()
        if self._forked and not self._last_record:
            return False  # a forked child that has spent nothing need not connect in order to leave
        self.engine.watch.runs.discard(self)
        unfinished = self.read_back or self._last_record > self.engine.backend.receipted_through
        return unfinished and isinstance(error, Exception | None)

    async def _finish(self) -> None:
        with contextlib.suppress(UnavailableError):  # the report counts what is missing
            await self.engine.receipts(self._last_record)
            if self.read_back:
                self._tally.replace(await self._history())

    async def _history(self) -> Tally:
        tally, after = Tally(self.execution), 0
        run = self.attributes
        while True:
            request = History(self.execution, run.tenant, run.lineage[0], after)
            lines: list[Line] = (await self.engine.backend.ask(encode(request))).lines or []
            for line in lines:
                tally.add(line)
            if len(lines) < HISTORY_PAGE:
                return tally
            after = lines[-1].seq

    def _become_copy(self) -> None:
        """In a forked child, whose engine numbers its records afresh."""
        self.is_copy = self._forked = True
        self._last_record, self.read_back = 0, False
        self.on_leave, self.entered_by = [], None
        total_usd, self._tally = self.total_usd, Tally(self.execution)  # its lock may be held
        self._tally.total_usd = total_usd

    def _lineage(self) -> Iterator["BaseRun"]:
        run: BaseRun | None = self
        while run is not None:
            yield run
            run = run.parent

    def within(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name in ("tenant", "execution"):  # these name the counter that has the run's limits
            if fields.get(name, own := getattr(self.attributes, name)) != own:
                raise InvalidInputError(
                    f"{name}: this call is for {fields[name]!r}, but its run is for {own!r}; "
                    f"give `book.run` the same {name}"
                )
        return super().within(fields)

    def keep(
        self,
        event: Event,
        data: bytes,
        *,
        covered: bool,
        listener: Listener | None = None,
        detour: Engine | None = None,
    ) -> int:
        runs = list(self._lineage())
        detail = listener is not None or any(run.on_cost for run in runs)
        receipted = partial(self._receipted, event, listener)
        engine = detour or self.engine
        number = engine.record(event, data, receipted, covered=covered, detail=detail)
        for run in runs:
            run._tally.expect()
            if detour is None:  # each engine numbers its own records
                run._last_record = max(run._last_record, number)
        if self.is_copy:
            # The process that reports cannot wait for this record, and this one may exit at once.
            await_receipt(engine, number)
        return number

    def _receipted(
        self, event: Event, listener: Listener | None, receipt: Receipt, budgets: list[BudgetState]
    ) -> None:
        if listener:
            listener(receipt, budgets)
        line = line_of(event, receipt)
        runs = [run for run in self._lineage() if run._tally.settle(line, receipt)]
        for run in runs:
            if run.on_cost:
                run.on_cost(CostUpdate(line, run.total_usd, budgets))


class AsyncRun(BaseRun):
    aborted: asyncio.Event
    _event_type = asyncio.Event

    async def check(self) -> Decision:
        """Raises if a budget is exhausted, counting all that this run has recorded."""
        return await self.engine.do(self.require())


class Run(BaseRun):
    """Entered with `with`, or with `async with` in a program that has both kinds of code."""

    aborted: threading.Event
    _event_type = threading.Event

    def check(self) -> Decision:
        """Raises if a budget is exhausted, counting all that this run has recorded."""
        return self.engine.block(self.require())


def _before_fork() -> None:
    for run in tuple(OPEN_RUNS):
        run.expect_calls_elsewhere()


def _after_fork() -> None:
    for run in OPEN_RUNS:
        run._become_copy()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
