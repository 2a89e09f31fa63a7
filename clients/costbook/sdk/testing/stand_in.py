"""Puts a ledger in memory behind every client of this process."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Self

from msgspec.structs import replace

from costbook.core.admission.answers import Approval, Decision, Line, Notice
from costbook.core.admission.approvals import Choice
from costbook.core.admission.requests import HISTORY_PAGE, Approve, FindJob, FindResponse, History
from costbook.core.budgets.config import Setting, Stop
from costbook.core.budgets.file import read_budgets
from costbook.core.budgets.model import CAPPED_SCOPES
from costbook.core.budgets.plan import plan_file, plan_prices
from costbook.core.errors import CostbookError, UnavailableError
from costbook.core.ledger.booking import receipt_for
from costbook.core.ledger.events import Entry, Event
from costbook.core.money import ZERO, Amount
from costbook.core.pricing.file import read_prices
from costbook.sdk import client, responses
from costbook.sdk.report import line_of
from costbook.sdk.testing.memory_ledger import MemoryLedger
from costbook.sdk.transport.backend import Listener, OnNotice
from costbook.wire.codec import read_events
from costbook.wire.messages import read_request


class StandIn:
    """While it is entered, clients that start use it in place of NATS.

    Records are booked before `record` returns. Set `available = False` to test an outage.
    """

    def __init__(self, budgets: str | None = None) -> None:
        self.available = True
        self._ledger = MemoryLedger()
        self._lock = threading.RLock()
        self._ahead = timedelta()
        self._backends: list[_Backend] = []
        if budgets is not None:
            self.budgets(budgets)

    @property
    def events(self) -> list[Entry]:
        """All that was booked, in order, with the columns of `finance.usage`."""
        return list(self._ledger.entries)

    @property
    def total_usd(self) -> Decimal:
        return sum((event.cost_usd or ZERO for event in self.events), ZERO)

    @property
    def approvals(self) -> list[Approval]:
        """The pending ones."""
        with self._working() as now:
            return self._ledger.pending(now)

    def budgets(self, text: str) -> None:
        """Apply a budgets file. Here it need not cap every scope."""
        declared = read_budgets(text.encode(), need_caps=False)
        declared.policy = replace(declared.policy, uncapped=CAPPED_SCOPES)
        with self._working() as now:
            self._ledger.carry_out(
                plan_file(self._ledger.config, {}, declared, now, overwrite=False)
            )

    def prices(self, text: str) -> None:
        """Apply a prices file."""
        wanted = read_prices(text.encode()).settings()
        with self._working() as now:
            self._ledger.carry_out(
                plan_prices(self._ledger.config, {}, wanted, now, overwrite=False)
            )

    def stop(self, *, tenant: str = "default", thread: str = "", execution: str = "") -> None:
        """As `costbook stop` does."""
        scope = "execution" if execution else "thread" if thread else "tenant"
        name = scope, tenant, execution or thread or tenant
        with self._working() as now:
            self._ledger.configure([Setting("stop", name, Stop())], now)

    def approve(self, approval: Approval, amount: Amount | None = None) -> None:
        """As an operator would."""
        with self._working() as now:
            self._ledger.approve(Choice(approval.id, True, amount), now)

    def reject(self, approval: Approval) -> None:
        with self._working() as now:
            self._ledger.approve(Choice(approval.id, False), now)

    def advance(self, time: timedelta) -> None:
        """Move the ledger's clock on, into the next period for instance."""
        with self._working():
            self._ahead += time
        with self._working() as now:
            self._ledger.lapse(now)
            self._ledger.configure([], now)

    def __enter__(self) -> Self:
        responses.METERED.clear()  # a mock may answer with the same id in every test
        self._redirect = client.redirected(self._connect)
        self._redirect.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._redirect.__exit__(None, None, None)

    def _connect(self, on_notice: OnNotice) -> "_Backend":
        self._backends.append(backend := _Backend(self, on_notice))
        return backend

    @contextlib.contextmanager
    def _working(self) -> Iterator[datetime]:
        with self._lock:
            yield datetime.now(UTC) + self._ahead
            notices, self._ledger.notices = self._ledger.notices, []
            for backend in self._backends:
                backend.deliver(notices)

    def _answer(self, data: bytes) -> Decision:
        if not self.available:
            raise UnavailableError("the stand-in is set to be unavailable")
        request = read_request(data)
        with self._working() as now:
            if isinstance(request, Decision):
                return request
            if isinstance(request, History):
                return Decision("allowed", lines=self._history(request))
            if isinstance(request, FindJob):
                holds = (hold for hold in self._ledger.holds.values() if hold.job == request.id)
                return Decision("allowed", hold=next(holds, None))
            if isinstance(request, FindResponse):
                wanted = request.tenant, request.id
                found = [e for e in self._ledger.entries if (e.tenant, e.response_id) == wanted]
                return Decision("allowed", lines=[line_of(e, receipt_for(e)) for e in found[-1:]])
            if not isinstance(request, Approve):
                return self._ledger.answer([request], now)[0]
            try:
                self._ledger.approve(
                    Choice(request.id, request.accept, request.usd, request.tenant, relayed=True),
                    now,
                )
            except CostbookError as error:
                return Decision("refused", error.code, str(error))
            return Decision("allowed")

    def _history(self, request: History) -> list[Line]:
        lines, root = [], request.root or request.id
        for seq, entry in enumerate(self._ledger.entries[request.after :], request.after + 1):
            if (
                entry.tenant == request.tenant
                and request.id in entry.lineage
                and entry.lineage[0] == root
            ):
                lines.append(line := line_of(entry, receipt_for(entry)))
                line.seq = seq
        return lines[:HISTORY_PAGE]

    def _record(self, data: bytes, listener: Listener | None) -> None:
        with self._working() as now:
            items = read_events(data)
            for item in items:
                if isinstance(item, Event) and item.queued_at:
                    item.queued_at += self._ahead
            receipts = self._ledger.record(items, now)
        if listener:
            listener(receipts.receipts[0], receipts.budgets)


class _Backend:
    resends = receipted_through = 0
    stalled_seconds = 0.0

    def __init__(self, stand_in: StandIn, on_notice: OnNotice) -> None:
        self._stand_in, self._on_notice = stand_in, on_notice
        self._loop = asyncio.get_running_loop()

    def deliver(self, notices: list[Notice]) -> None:
        with contextlib.suppress(RuntimeError):  # its loop has ended
            for notice in notices:
                self._loop.call_soon_threadsafe(self._on_notice, notice)

    async def ask(self, request: bytes) -> Decision:
        await asyncio.sleep(0)
        return self._stand_in._answer(request)

    def append(self, record: bytes, listener: Listener | None, detail: bool) -> int:
        self._stand_in._record(record, listener)
        return 0  # so nothing ever waits for it

    def ensure_room(self) -> None:
        pass

    async def receipted(self, number: int) -> None:
        pass

    def backlog(self) -> str:
        return ""

    async def flush(self) -> None:
        pass

    async def close(self, timeout_seconds: float) -> int:
        return 0
