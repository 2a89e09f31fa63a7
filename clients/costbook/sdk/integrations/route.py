"""Whose a library's call is, and which client carries it."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any

from costbook.core.answers import BudgetState, Decision, Receipt
from costbook.core.errors import CostbookError, InvalidInputError, UnavailableError
from costbook.core.events import Event
from costbook.sdk import context
from costbook.sdk.client import AsyncClient, BaseClient, Client
from costbook.sdk.enclosure import enclosed
from costbook.sdk.engine import Engine
from costbook.sdk.integrations.request import remember_context
from costbook.sdk.scope import Scope

_CLIENTS: dict[tuple[Any, ...], Client] = {}


def default_client(like: BaseClient | None = None) -> Client:
    """One for the process and each ledger. It starts on first use and closes at exit."""
    url, spool_dir = (like._nats_url, like._spool_dir) if like else (None, None)
    key = url or os.environ.get("COSTBOOK_NATS_URL"), spool_dir
    return _CLIENTS.get(key) or _CLIENTS.setdefault(key, Client(url, spool_dir=spool_dir))


def close_default_clients() -> None:
    while _CLIENTS:
        _CLIENTS.popitem()[1].close()


class Route(Scope):
    """The current run, or else a client, on an engine that this caller can safely wait for."""

    def __init__(self, book: BaseClient | None, *, blocking: bool, listening: bool) -> None:
        self.run = context.RUN.get()
        client = self.run.client if self.run else book or default_client()
        self._owner: Scope = self.run or client
        self.fields, self.patience = self._owner.fields, self._owner.patience
        # An AsyncClient's loop may be the one that this caller blocks, or be waiting for it.
        self._detour = isinstance(client, AsyncClient) and (
            blocking or not client.engine.on_own_loop
        )
        assert isinstance(client, BaseClient)
        self._engine = (default_client(client) if self._detour else client).engine
        self._listening = listening
        self.last_record = 0
        self.receipts: list[tuple[Event, Receipt, list[BudgetState]]] = []

    @property
    def engine(self) -> Engine:
        return self._engine

    def admit_tenant(self, tenant: str | None) -> None:
        """A run's limits are counted within its tenant, so a call cannot leave that."""
        if not (self.run and tenant):
            return
        if enclosed({"tenant": tenant})["tenant"] != (own := self.run.attributes.tenant):
            raise InvalidInputError(
                f"tenant: this call is for {tenant!r}, but its run is for {own!r}; "
                "give `book.run` the same tenant"
            )

    def allowed(self) -> None:
        self._tell(self._owner.allowed)

    def refused(self, error: CostbookError) -> None:
        self._tell(self._owner.refused, error)

    def abort(self, decision: Decision) -> None:
        self._tell(self._owner.abort, decision)

    def _tell(self, method: Callable[..., None], *arguments: Any) -> None:
        if not self._detour:
            method(*arguments)
        elif self.run:
            with contextlib.suppress(RuntimeError):  # its loop has ended
                self.run.engine.loop.call_soon_threadsafe(method, *arguments)

    def _keep(self, event: Event, data: bytes, covered: bool) -> None:
        if event.response_id and event.response_id.startswith("resp"):
            remember_context(event.response_id, event.input_tokens + event.output_tokens)
        if not (self._detour or self._listening):
            self._owner._keep(event, data, covered)
            return
        listeners = self._owner.expecting(event)

        def listen(receipt: Receipt, budgets: list[BudgetState]) -> None:
            self.receipts.append((event, receipt, budgets))
            for listener in listeners:
                listener(receipt, budgets)

        number = self._engine.record(event, data, listen, covered=covered, detail=True)
        self.last_record = number
        if not self._detour:
            for run in self.run._lineage() if self.run else ():
                run._last_record = max(run._last_record, number)
        elif asyncio._get_running_loop() is not self._engine.loop:
            # The run's own client knows nothing of this record, so would not wait for it.
            with contextlib.suppress(UnavailableError):
                self._engine.block(self._engine.receipts(number))
