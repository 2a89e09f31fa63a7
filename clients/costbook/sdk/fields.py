"""Keyword arguments as users give them, turned into the fields of events and requests."""

import os
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict

from costbook.core.attributes import MAX_NAME_LENGTH
from costbook.core.model_names import joined_tiers, tier_and_region
from costbook.core.money import MAX_CALL_USD, Amount, CostSource, usd
from costbook.core.usage.kinds import COUNTS
from costbook.core.usage.model import Usage
from costbook.sdk.wait_policy import Waiting


class Who(TypedDict, total=False):
    app: str | None
    tenant: str | None
    user: str | None
    agent: str | None
    workflow: str | None
    thread: str | None
    execution: str | None
    caller: str | None
    category: str | None
    phase: str | None
    tags: Mapping[str, str] | None
    trace_id: str | None
    span_id: str | None


class What(Who, total=False):
    provider: str | None
    model: str | None
    service: str | None


class CheckFields(What, Waiting, total=False):
    pass


class CallFields(What, Waiting, total=False):
    """The worst case is `max_usd`, or else priced from the tokens, tier, searches and audio."""

    max_usd: Amount | None
    input_tokens: int
    max_output_tokens: int | None
    min_output_tokens: int | None
    service_tier: str | None
    web_searches: int
    audio: bool
    cleanup: bool


class EventFields(What, total=False):
    id: str
    response_id: str | None
    response_model: str | None
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cache_write_1h_tokens: int
    reasoning_tokens: int
    input_audio_tokens: int
    output_audio_tokens: int
    cache_audio_read_tokens: int
    web_searches: int
    units: Mapping[str, int] | None
    service_tier: str | None
    duration_ms: int | None
    cost_usd: Amount | None
    cost_source: CostSource | None
    cleanup: bool
    occurred_at: datetime | str | None


def new_id() -> str:
    """Time first, so that new rows land at the end of an index."""
    return f"{time.time_ns() >> 10:014x}{os.urandom(9).hex()}"


def merged(outer: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over `outer`. None means not given, and tags add up."""
    fields = outer | {name: value for name, value in given.items() if value is not None}
    if given.get("tags") and "tags" in outer:
        fields["tags"] = {**outer["tags"], **given["tags"]}
    for name in ("cost_usd", "max_usd"):
        if name in fields:
            fields[name] = usd(fields[name], name, most=MAX_CALL_USD)
    return fields


def with_usage(fields: dict[str, Any], usage: Usage) -> dict[str, Any]:
    """The model that was asked for stays the event's model, as budgets count under it."""
    found: dict[str, Any] = {name: count for name in COUNTS if (count := getattr(usage, name))}
    texts = {
        "response_id": usage.response_id,
        "response_model": usage.model,
        "service_tier": usage.service_tier,
        "provider": None if "model" in fields else usage.provider,
    }
    # The provider chose these, and an odd one must not cost the event its money.
    found |= {name: text[:MAX_NAME_LENGTH] for name, text in texts.items() if text}
    if usage.units:
        found["units"] = usage.units
    if usage.cost_usd is not None:
        found["cost_usd"], found["cost_source"] = usage.cost_usd, "api"
    if usage.estimated:
        found["cost_source"] = "estimate"
    if "model" in fields or usage.model:
        found["phase"] = "tool_call" if usage.wants_tools else "model_call"
    if usage.service_tier and (given := fields.get("service_tier")):
        tier, region = tier_and_region(given)
        if region and not tier:
            fields = fields | {"service_tier": joined_tiers(found["service_tier"], region)}
    return found | fields
