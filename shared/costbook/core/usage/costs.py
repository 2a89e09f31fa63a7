"""The cost that a provider states in its usage: OpenRouter, xAI and Perplexity."""

from decimal import Decimal
from typing import Any

from costbook.core.money import EXACT, rounded
from costbook.core.usage.reading import Reading, get


def read_cost(reading: Reading, usage: Any) -> None:
    if get(usage, "cost", "cost_in_usd_ticks", "is_byok") is None:
        return
    cost = _stated(reading, usage)
    # A reseller passes the field on as zero, and charges for the tokens all the same.
    is_openrouters = get(usage, "is_byok") is False or (reading.response_id or "")[:4] == "gen-"
    reading.cost_usd = cost if cost or (is_openrouters and not get(usage, "is_byok")) else None


def _stated(reading: Reading, usage: Any) -> Decimal | None:
    cost, ticks = get(usage, "cost"), get(usage, "cost_in_usd_ticks")
    if str(ticks).isdecimal():  # xAI. Protobuf's JSON writes a long integer as text.
        return reading.amount({"cost": EXACT.scaleb(Decimal(ticks), -10)}, "cost")
    if get(cost, "total_cost") is not None:  # Perplexity
        return reading.amount(cost, "total_cost")
    if get(usage, "is_byok") is True:
        # With the caller's own key OpenRouter's `cost` is only its fee.
        upstream = reading.amount(get(usage, "cost_details") or usage, "upstream_inference_cost")
        fee = reading.amount(usage, "cost") or 0
        return rounded(EXACT.add(upstream, fee)) if upstream else None
    return reading.amount(usage, "cost")
