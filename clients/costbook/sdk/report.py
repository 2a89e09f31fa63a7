"""What a run has cost."""

import threading
import time
from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

from costbook.core.admission.answers import BudgetState, Decision, Line
from costbook.core.attributes import CATEGORIES, CUT_TAG, category_of
from costbook.core.budgets.model import REFUSING
from costbook.core.ledger.events import Event
from costbook.core.ledger.receipts import Receipt
from costbook.core.money import EXACT, ZERO, dollars
from costbook.core.text import counted
from costbook.wire.codec import encode

MAX_TRACE_LINES = 10_000
_GROUPS = ("model", "caller", "phase", "child", "category")


class CostUpdate(msgspec.Struct):
    """One call's receipt, as given to `on_cost`."""

    line: Line
    total_usd: Decimal
    budgets: list[BudgetState]

    @property
    def cost_usd(self) -> Decimal | None:
        return self.line.cost_usd

    @property
    def response_id(self) -> str | None:
        return self.line.response_id


class Subtotal(msgspec.Struct):
    total_usd: Decimal = ZERO
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    estimated_usd: Decimal = ZERO
    unpriced_calls: int = 0
    cut_calls: int = 0  # their answers reached an output limit that Costbook set

    def add(self, line: Line) -> None:
        self.total_usd = EXACT.add(self.total_usd, line.cost_usd or ZERO)
        self.calls += line.calls
        self.input_tokens += line.input_tokens
        self.output_tokens += line.output_tokens
        self.cache_read_tokens += line.cache_read_tokens
        self.cut_calls += line.calls * line.cut_short
        if line.cost_source == "estimate":
            self.estimated_usd = EXACT.add(self.estimated_usd, line.cost_usd or ZERO)
        elif line.cost_source == "unpriced":
            self.unpriced_calls += line.calls


class CostReport(Subtotal, kw_only=True):
    execution: str
    elapsed_seconds: float
    allowed_usd: Decimal | None  # under the tightest budget at the start; None if unlimited
    budgets: list[BudgetState]  # as they stood at the start
    pending_calls: int  # recorded, but with no receipt yet, so in none of the figures
    by_model: dict[str, Subtotal]  # and by service
    by_caller: dict[str, Subtotal]
    by_phase: dict[str, Subtotal]
    by_child: dict[str, Subtotal]
    by_category: dict[str, Subtotal]
    trace: list[Line]  # the first MAX_TRACE_LINES, in order

    def to_json(self) -> str:
        return encode(self).decode()

    def __str__(self) -> str:
        head = f"{_summary(self)}, {self.elapsed_seconds:,.1f} s"
        if self.allowed_usd is not None:
            head += f" (allowed {dollars(self.allowed_usd)})"
        lines = [head]
        if self.input_tokens or self.output_tokens:
            lines.append(
                f"  tokens: {self.input_tokens:,} in ({self.cache_read_tokens:,} cached), "
                f"{self.output_tokens:,} out"
            )
        for prefix, group in (("", self.by_model), ("child ", self.by_child)):
            dearest = sorted(group.items(), key=lambda item: item[1].total_usd, reverse=True)
            lines += (f"  {prefix}{name}: {_summary(part)}" for name, part in dearest[:5])
            if len(dearest) > 5:
                lines.append(f"  and {len(dearest) - 5:,} more")
        if self.cut_calls:
            lines.append(f"  {counted(self.cut_calls, 'answer')} cut short to stay within budget")
        if self.pending_calls:
            lines.append(
                f"  not included: {counted(self.pending_calls, 'call')} still awaiting a receipt"
            )
        return "\n".join(lines)


def _summary(part: Subtotal) -> str:
    text = f"{dollars(part.total_usd)} in {counted(part.calls, 'call')}"
    if part.estimated_usd:
        text += f", {dollars(part.estimated_usd)} of it estimated"
    return f"{text}, {part.unpriced_calls:,} unpriced" if part.unpriced_calls else text


def line_of(event: Event, receipt: Receipt) -> Line:
    return Line(
        id=event.id,
        at=event.occurred_at or event.queued_at or datetime.now(UTC),
        cost_usd=receipt.cost_usd,
        cost_source=receipt.cost_source or "unpriced",
        price_entry=receipt.price_entry,
        execution=event.execution,
        agent=event.agent,
        caller=event.caller,
        category=event.category,
        phase=event.phase,
        model=receipt.model or event.model or event.response_model,
        service=event.service,
        response_id=event.response_id,
        input_tokens=event.input_tokens,
        output_tokens=event.output_tokens,
        cache_read_tokens=event.cache_read_tokens,
        duration_ms=event.duration_ms,
        cut_short=event.tags is not None and CUT_TAG in event.tags,
    )


class Tally:
    """Sums a run's lines. Grouping waits until it is asked for, as most runs never ask."""

    def __init__(self, execution: str) -> None:
        self.total_usd = ZERO
        self._execution = execution
        self._lock = threading.Lock()
        self._start = Decision("allowed")
        self._began = self._ended = 0.0
        self._pending = 0
        self._unsorted: list[Line] = []
        self._seen: set[str] = set()
        self._trace: list[Line] = []
        self._total = Subtotal()
        self._groups: dict[str, dict[str, Subtotal]] = {}

    def start(self, decision: Decision) -> None:
        self._start, self._began, self._ended = decision, time.monotonic(), 0
        self.total_usd = decision.resumed_usd or self.total_usd

    def _allowed_usd(self) -> Decimal | None:
        """The total has what was spent before a resume, so this must too."""
        left, resumed = self._start.remaining_usd, self._start.resumed_usd
        return None if left is None else left + (resumed or ZERO)

    def stop(self) -> None:
        self._ended = time.monotonic()

    def expect(self) -> None:
        with self._lock:
            self._pending += 1

    def settle(self, line: Line, receipt: Receipt) -> bool:
        """Whether the line counts: a duplicate does, unless this run has recorded it before."""
        with self._lock:
            self._pending -= 1
        repeated = receipt.status == "duplicate" and line.id in self._seen
        if repeated or receipt.status not in ("recorded", "duplicate"):
            return False
        self.add(line)
        return True

    def add(self, line: Line) -> None:
        with self._lock:
            self.total_usd = EXACT.add(self.total_usd, line.cost_usd or ZERO)
            self._unsorted.append(line)
            if len(self._trace) < MAX_TRACE_LINES:
                self._trace.append(line)
                self._seen.add(line.id)
            if len(self._unsorted) >= MAX_TRACE_LINES:
                self._group()

    def replace(self, other: "Tally") -> None:
        with self._lock:
            self.total_usd, self._total, self._groups = other.total_usd, other._total, other._groups
            self._unsorted, self._trace, self._seen = other._unsorted, other._trace, other._seen

    def report(self) -> CostReport:
        with self._lock:
            self._group()
            by = {
                group: {name: msgspec.structs.replace(part) for name, part in parts.items()}
                for group, parts in self._groups.items()
            }
            return CostReport(
                **msgspec.structs.asdict(self._total),
                execution=self._execution,
                elapsed_seconds=self._began and (self._ended or time.monotonic()) - self._began,
                allowed_usd=self._allowed_usd(),
                budgets=[state for state in self._start.budgets or () if state.action in REFUSING],
                pending_calls=self._pending,
                by_model=by["model"],
                by_caller=by["caller"],
                by_phase=by["phase"],
                by_child=by["child"],
                by_category={name: Subtotal() for name in CATEGORIES} | by["category"],
                trace=sorted(self._trace, key=lambda line: line.at),
            )

    def _group(self) -> None:
        groups = self._groups = self._groups or {name: defaultdict(Subtotal) for name in _GROUPS}
        for line in self._unsorted:
            self._total.add(line)
            child = None if line.execution == self._execution else line.agent or line.execution
            category = line.category or category_of(line.caller)
            names = (line.service or line.model, line.caller, line.phase, child, category)
            for group, name in zip(_GROUPS, names, strict=True):
                if name:
                    groups[group][name].add(line)
        self._unsorted = []
