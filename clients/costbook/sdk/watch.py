"""Keeps open calls' leases alive, and stops the calls and runs that the enforcer says must stop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from costbook.core.answers import Decision, Notice
from costbook.core.attributes import Attributes
from costbook.core.errors import CostbookError

log = logging.getLogger("costbook")

_RETRY_SECONDS = 0.5


class Watched(Protocol):
    """An open call or run."""

    @property
    def attributes(self) -> Attributes: ...

    def question(self) -> bytes:
        """The request whose answer says whether to stop: a renewal, or a quiet check."""

    def abort(self, decision: Decision) -> None: ...

    def notify(self, notice: Notice) -> None: ...


class Watch:
    """A notice never stops anything by itself: it may be late, repeated or outdated."""

    def __init__(self, ask: Callable[[bytes], Awaitable[Decision]], lease_seconds: float) -> None:
        self.alarms = 0  # how often there was reason to ask
        self.calls: dict[Watched, float] = {}  # when each lease was last renewed
        self.runs: set[Watched] = set()
        self._ask, self._renew_seconds = ask, lease_seconds / 3
        self._due: dict[Watched, None] = {}
        self._wake = asyncio.Event()

    def confirm(self, watched: Watched) -> None:
        self._due[watched] = None
        self._wake.set()

    def on_notice(self, notice: Notice | None) -> None:
        alarm = notice is None or _may_abort(notice)
        self.alarms += alarm
        for watched in (*self.calls, *self.runs) if alarm else tuple(self.runs):
            if notice is None or _concerns(notice, watched.attributes):
                if alarm:
                    self.confirm(watched)
                if notice and notice.kind != "changed":
                    watched.notify(notice)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._renew())
            while True:
                await self._wake.wait()
                self._wake.clear()
                due, self._due = list(self._due), {}
                group.create_task(self._confirm(due))

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._renew_seconds / 2)
            now = time.monotonic()
            for call, renewed_at in tuple(self.calls.items()):
                if now - renewed_at >= self._renew_seconds:
                    self.confirm(call)

    async def _confirm(self, due: list[Watched]) -> None:
        now, asked, failed = time.monotonic(), [], []
        for watched in due:
            if watched in self.calls:
                self.calls[watched] = now
            elif watched not in self.runs:
                continue
            try:
                asked.append((watched, self._ask(watched.question())))
            except CostbookError:
                failed.append(watched)
        for watched, answer in asked:
            try:
                if (decision := await answer).aborts:
                    watched.abort(decision)
            except CostbookError:
                failed.append(watched)
            except Exception:
                log.exception("an abort callback failed")
        if failed:
            await asyncio.sleep(_RETRY_SECONDS)
            for watched in failed:
                self.confirm(watched)


def _may_abort(notice: Notice) -> bool:
    stops = notice.state is not None and notice.state.action == "stop"
    return notice.kind == "changed" or (notice.kind == "exhausted" and stops)


def _concerns(notice: Notice, attributes: Attributes) -> bool:
    """Errs towards yes: only the ledger knows a budget's `match` and a bare model's provider."""
    if notice.tenant and notice.tenant != attributes.tenant:
        return False
    state = notice.state
    if state is None or state.scope in ("provider", "model"):
        return True
    if state.scope == "execution":
        return state.key in attributes.lineage
    return attributes.value(state.scope) == state.key
