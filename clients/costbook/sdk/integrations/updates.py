"""A call's cost update and warnings, as plain values for a framework's stream."""

import asyncio
import contextlib
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from costbook.core.answers import BudgetState, Decision, Notice
from costbook.core.errors import UnavailableError
from costbook.core.money import ZERO
from costbook.core.requests import Check
from costbook.sdk.call import Call
from costbook.sdk.integrations.options import Host
from costbook.sdk.integrations.route import Route
from costbook.wire.codec import encode

# A warning is broadcast just after the receipt, when the graph may be about to end.
_WARNING_WAIT_SECONDS = 0.1
_STEPS = 20


def plain(value: Any) -> Any:
    """As it would be in JSON, with amounts as decimal strings."""
    return msgspec.json.decode(encode(value))


class Updates:
    """Hears the notices that concern a call, as a run does."""

    def __init__(self, call: Call, route: Route, host: Host) -> None:
        self.attributes = call.attributes
        self._route, self._host = route, host
        self._notices: list[Notice] = []
        self._heard = asyncio.Event()

    def question(self, lease_seconds: float) -> bytes:
        return encode(replace(Check(*self.attributes.attribute_values()), quiet=True))

    def abort(self, decision: Decision) -> None:
        pass

    def notify(self, notice: Notice) -> None:
        if notice.kind in ("threshold", "exhausted"):
            self._notices.append(notice)
            self._heard.set()

    async def gather(self) -> None:
        """The answer is paid for, so a ledger that is away costs only the update."""
        with contextlib.suppress(UnavailableError, TimeoutError):
            await self._route.engine.receipts(self._route.last_record)
            for event, receipt, budgets in self._route.receipts:
                added = {"usd": receipt.cost_usd, "calls": 1}
                added["tokens"] = event.input_tokens + event.output_tokens
                if any(_may_warn(state, added.get(state.measure) or 0) for state in budgets):
                    await asyncio.wait_for(self._heard.wait(), _WARNING_WAIT_SECONDS)

    def messages(self) -> Iterator[dict[str, Any]]:
        run, add_to_total = self._route.run, self._host.add_to_total
        for event, receipt, budgets in self._route.receipts:
            total = add_to_total(receipt.cost_usd or ZERO) if add_to_total else None
            update = {
                "type": "costbook.cost",
                "response_id": event.response_id,
                "model": receipt.model,
                "service": event.service,
                "cost_usd": receipt.cost_usd,
                "cost_source": receipt.cost_source,
                "total_usd": run.total_usd if run else total,
                "budgets": budgets,
            }
            yield plain(update)
        for notice in self._notices:
            yield {"type": "costbook.warning", **plain(notice)}


def _may_warn(state: BudgetState, added: Decimal | int) -> bool:
    """Whether the call took it past a round percentage, where thresholds are usually set."""
    if not state.limit:
        return False
    return _STEPS * state.spent // state.limit > _STEPS * (state.spent - added) // state.limit
