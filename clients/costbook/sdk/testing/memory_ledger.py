"""A whole ledger in memory, on the same decision code as the real one. Time is passed in."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from costbook.core.admission.answers import Approval, Decision, Notice
from costbook.core.admission.approvals import resolve
from costbook.core.admission.counters import AMOUNT_FIELDS, Counter, Hold, Quantity
from costbook.core.admission.decide import decide, lapse, normalise
from costbook.core.admission.requests import Admit, Check, Release, Renew
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Attributes, Identity
from costbook.core.budgets.config import Config, Setting
from costbook.core.budgets.routing import CounterKey, Route
from costbook.core.errors import NotFoundError
from costbook.core.ledger.booking import Known, count, sort_out, with_budgets
from costbook.core.ledger.events import Entry, Event, Rejected
from costbook.core.ledger.receipts import Receipts
from costbook.core.periods import minute_of


class MemoryLedger:
    def __init__(self) -> None:
        self.config = Config()
        self.entries: list[Entry] = []
        self.rejected: list[Rejected] = []
        self.counters: dict[str, Counter] = {}
        self.holds: dict[Identity, Hold] = {}
        self.approvals: dict[str, tuple[CounterKey, Approval]] = {}  # the pending ones
        self.notices: list[Notice] = []
        self._known: dict[Identity, Known | Entry] = {}
        self._closed: set[Identity] = set()

    def configure(self, settings: Iterable[Setting], now: datetime) -> None:
        before = self.config
        self.config = before.updated(before.revision + 1, settings)
        if self.config.router is not before.router:
            self._recount(now)
        self.notices.append(Notice("changed", now, "settings were changed"))

    def answer(
        self, requests: Sequence[Check | Admit | Renew | Release], now: datetime
    ) -> list[Decision]:
        routes: list[Route] = []
        for request in requests:
            if isinstance(request, Attributes):
                normalise(request)
            routes.append(self._route(request, now) if isinstance(request, Attributes) else ())
        sheet = self._sheet(now, routes)
        decisions = [decide(sheet, *pair) for pair in zip(requests, routes, strict=True)]
        self._save(sheet)
        return decisions

    def record(self, items: Sequence[Event | Rejected], now: datetime) -> Receipts:
        receipts, entries, rejected = sort_out(items, self._known, self.holds, self.config, now)
        self.rejected += rejected
        sheet, routes = self.append(entries, now)
        fresh = iter(routes)
        pairs = ((each, next(fresh) if each.status == "recorded" else ()) for each in receipts)
        return with_budgets(sheet, pairs)

    def append(self, entries: Sequence[Entry], now: datetime) -> tuple[Worksheet, list[Route]]:
        """Events as booked, or corrections."""
        routes = [self._route(entry, entry.counted_at) for entry in entries]
        sheet = self._sheet(now, routes)
        count(sheet, entries, routes)
        self.entries += entries
        self._closed.update((each.tenant, each.id) for each in entries if each.kind == "usage")
        self._save(sheet)
        return sheet, routes

    def lapse(self, now: datetime) -> None:
        sheet = self._sheet(now, ())
        for identity in list(self.holds):
            lapse(sheet, identity)
        self._save(sheet)

    def approve(
        self, id: str, now: datetime, *, accept: bool, amount: Quantity | None, end_user: bool
    ) -> None:
        if id not in self.approvals:
            raise NotFoundError(f"there is no pending approval {id}")
        counter_key, approval = self.approvals[id]
        counter = self.counters[counter_key.id]
        allowance = approval.self_approve_usd if end_user else None
        if more := resolve(
            counter, approval, approval.state, accept=accept, amount=amount, allowance=allowance
        ):
            counter.grant(more)
        counter.noted().approval = None
        del self.approvals[id]
        self.notices.append(
            Notice("changed", now, f"approval {id} was decided", tenant=counter_key.tenant)
        )

    def _route(self, call: Attributes, at: datetime) -> Route:
        return self.config.router.route(call, minute_of(at))

    def _sheet(self, now: datetime, routes: Iterable[Route]) -> Worksheet:
        sheet = Worksheet(self.config, now)
        sheet.holds, sheet.closed = self.holds, self._closed
        for route in (*routes, *map(sheet.route_of, self.holds.values())):
            for counter_key in route:
                if counter_key.id in self.counters:
                    sheet.counters[counter_key.id] = self.counters[counter_key.id]
                elif counter_key.id not in sheet.absent:
                    sheet.absent.add(counter_key.id)
                    sheet.counters[counter_key.id] = Counter(counter_key.id)
        return sheet

    def _save(self, sheet: Worksheet) -> None:
        self.counters |= {name: sheet.counters[name] for name in sheet.changed}
        self.approvals |= {
            approval.id: (counter_key, approval) for counter_key, approval in sheet.approvals
        }
        self.notices += sheet.notices

    def _recount(self, now: datetime) -> None:
        blank = {f: getattr(Counter(""), f) for f in AMOUNT_FIELDS if not f.startswith("granted")}
        self.counters = {name: replace(each, **blank) for name, each in self.counters.items()}
        routes = [self._route(entry, entry.counted_at) for entry in self.entries]
        sheet = self._sheet(now, routes)
        count(sheet, self.entries, routes, alerts=False)
        for hold in list(self.holds.values()):
            sheet.put_hold(hold, sheet.route_of(hold))
        self._save(sheet)
