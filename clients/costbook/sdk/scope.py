"""What a client and a run have in common: attributes that calls and records inherit."""

import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Unpack

from costbook.core.answers import Approval, Decision
from costbook.core.errors import CostbookError
from costbook.core.events import Event
from costbook.core.money import Amount, usd
from costbook.core.requests import Approve
from costbook.core.usage import Usage, UsageError
from costbook.sdk import context
from costbook.sdk.backend import Listener
from costbook.sdk.call import Call
from costbook.sdk.enclosure import enclosed
from costbook.sdk.engine import Engine
from costbook.sdk.errors import CostbookWarning, error_for
from costbook.sdk.fields import CallFields, EventFields, merged, new_id, with_usage
from costbook.sdk.options import Patience
from costbook.wire.codec import build, encode

Covers = Callable[[Event], bool]


class Scope:
    fields: dict[str, Any]
    patience: Patience

    @property
    def engine(self) -> Engine:
        raise NotImplementedError

    def call(self, **fields: Unpack[CallFields]) -> Call:
        """Guard one paid call: entering holds its worst case, or raises."""
        return Call(self._scope_for(fields), dict(fields))

    def record(self, response: Any = None, /, **given: Unpack[EventFields]) -> str:
        """Book a call that had no hold, and return its id. It is on disk when this returns."""
        scope = self._scope_for(given)
        fields = merged(context.inherited(scope.fields), given)
        if response is None:
            return scope.book(fields)
        problem = None
        try:
            usage = response if isinstance(response, Usage) else Usage.from_response(response)
        except UsageError as error:
            usage, problem = error.partial, f"a call is booked as an estimate: {error}"
        id = scope.book(with_usage(fields, usage))
        if problem:
            warnings.warn(problem, CostbookWarning, stacklevel=2)
        return id

    def book(self, fields: dict[str, Any], covers: Covers | None = None) -> str:
        if "id" not in fields:
            fields["id"] = new_id()
        fields["queued_at"] = datetime.now(UTC)
        event, data = build(Event, enclosed(fields))
        self._keep(event, data, covers is not None and covers(event))
        return event.id

    def allowed(self) -> None:
        """A call or check of this scope went ahead."""

    def refused(self, error: CostbookError) -> None:
        """A call or check of this scope did not."""

    def abort(self, decision: Decision) -> None:
        """A call of this scope was aborted."""

    def _scope_for(self, given: Any) -> "Scope":
        return self

    def expecting(self, event: Event) -> list[Listener]:
        """Who wants the receipt of an event that is booked through another scope."""
        return []

    def _keep(self, event: Event, data: bytes, covered: bool) -> None:
        self.engine.record(event, data, covered=covered)

    async def _decide(
        self, approval: Approval, accept: bool, amount: Amount | None, user: str | None
    ) -> None:
        more = None if amount is None else usd(amount, "usd")
        request = Approve(approval.id, approval.tenant, accept, more, user)
        if not (decision := await self.engine.backend.ask(encode(request))):
            raise error_for(decision)
