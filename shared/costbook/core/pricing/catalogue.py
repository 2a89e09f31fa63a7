"""The public catalogue of prices, from genai-prices: its data, and our own matching of names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_HALF_EVEN, Decimal
from typing import TYPE_CHECKING, Any

from costbook.core.model_names import undated
from costbook.core.money import EXACT
from costbook.core.pricing.price import Price
from costbook.core.pricing.rate_card import RATES

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_RATE_NAMES = {name.replace("_per_1m", "_mtok"): name for name in RATES} | {
    "output_reasoning_mtok": "reasoning_per_1m",
    "output_citation_mtok": "citation_per_1m",
    "web_searches_kcount": "web_search_per_1k",
    "storage_searches_kcount": "file_search_per_1k",
    "requests_kcount": "request_per_1k",
    "input_text_messages_kcount": "message_per_1k",
    "input_document_kpages": "page_per_1k",
    "input_annotated_document_kpages": "annotated_page_per_1k",
    "input_mchars": "character_per_1m",
    "audio_hours": "audio_per_hour",
    "input_audio_hours": "audio_per_hour",
}
# The catalogue has three words for what a response calls its service tier.
_TIER_KEYS = ("service_tier", "processing", "speed")
_DAY = timedelta(days=1)
# The catalogue cannot limit DeepSeek's peak hours to certain days, and says so in its comments.
_PEAK_HOURS_FROM, _QUIET_WEEKENDS_FROM = date(2026, 8, 17), date(2026, 8, 23)


class CatalogueEntry:
    """One model's prices over time, as one provider charges them."""

    def __init__(self, provider: str, model: "ModelInfo", *, resold: bool = False) -> None:
        self.name = f"{provider}:{model.id}"
        self.model = model
        # A reseller may charge the maker's standard rates, but has its own tiers and tools.
        self.resold = resold
        self._variants = [] if resold else model.price_variants or []
        dated = model.prices if isinstance(model.prices, list) else []
        items: list[Any] = [*dated, *self._variants]
        self._constraints: list[Any] = [item.constraint for item in items if item.constraint]
        self._prices: dict[tuple[bool, ...], Price | None] = {}
        self._minimum_audio_seconds = 10 if self.name.startswith("groq:whisper") else 0
        comments = model.price_comments or ""
        # Google's API bills a retired model at its successor's rates. Vertex does not.
        rerouted = re.search(r"From (\S{10}) the Gemini API routes", comments)
        self._weekday_peaks = provider == "deepseek" and "day-of-week" in comments
        self._frozen_at = None
        if rerouted and provider == "google-vertex":
            self._frozen_at = datetime.fromisoformat(rerouted[1]).replace(tzinfo=UTC) - _DAY

    def changes(self, at: datetime) -> Iterator[datetime]:
        """The instants at which the price may change; of the daily ones, those around `at`."""
        for constraint in self._constraints:
            if hasattr(constraint, "start_date"):
                yield datetime.combine(constraint.start_date, time(), UTC)
                continue
            for clock in (constraint.start_time, constraint.end_time):
                zone = clock.tzinfo or UTC
                today = datetime.combine(at.astimezone(zone).date(), clock, zone)
                for days in (-1, 0, 1):
                    with suppress(OverflowError):  # The first day of year 1 has no eve.
                        yield today + days * _DAY

    def price(self, at: datetime) -> Price | None:
        """None for an entry with no rates, which is not the same as a free one."""
        at = min(at, self._frozen_at or at)
        if self._weekday_peaks and not _has_peak_hours(day := at.astimezone(UTC).date()):
            at = datetime.combine(day, time(12), UTC)  # off-peak on any day
        key = tuple(constraint.active(at) for constraint in self._constraints)
        if key not in self._prices:
            self._prices[key] = self._build(at)
        return self._prices[key]

    def _build(self, at: datetime) -> Price | None:
        standard = _arguments(self.model.get_prices(at))
        if not standard:
            return None
        for fee in ("web_search_per_1k", "file_search_per_1k") if self.resold else ():
            standard.pop(fee, None)
        service_tiers = {}
        for variant in self._variants:
            (key, tier), *others = variant.when.items()
            active = variant.constraint is None or variant.constraint.active(at)
            if active and not others and key in _TIER_KEYS:  # no rates: the standard ones
                service_tiers[tier] = _arguments(self.model.get_prices(at, variant.when))
        for standard_name in ("default", "standard"):
            service_tiers.pop(standard_name, None)
        minimum = self._minimum_audio_seconds
        return Price(**standard, service_tiers=service_tiers, minimum_audio_seconds=minimum)


def _has_peak_hours(day: date) -> bool:
    """They fall on the same date in UTC as in Beijing."""
    return day >= _PEAK_HOURS_FROM and (day < _QUIET_WEEKENDS_FROM or day.weekday() < 5)


def _arguments(prices: Any) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    tiers: dict[int, dict[str, Any]] = {}
    for key, value in vars(prices).items():
        if value is not None and (name := _RATE_NAMES.get(key)):
            arguments[name] = _tidy(getattr(value, "base", value))
            for tier in getattr(value, "tiers", ()):
                changes = tiers.setdefault(tier.start, {"above_input_tokens": tier.start})
                changes[name] = _tidy(tier.price)
    return arguments | ({"tiers": list(tiers.values())} if tiers else {})


def _tidy(rate: Decimal) -> Decimal:
    """Some rates have been through a float: 0.18000000000000002 means 0.18."""
    return rate.quantize(Decimal("1e-12"), ROUND_HALF_EVEN, EXACT)


class Catalogue:
    def __init__(self, providers: "list[Provider]") -> None:
        self._providers = {provider.id: provider for provider in providers}
        self._entries: dict[tuple[str, str, str], CatalogueEntry] = {}

    def entries(self) -> Iterator[CatalogueEntry]:
        for provider in self._providers.values():
            for model in provider.models:
                is_vertex = provider.id == "google" and model.id.startswith("claude")
                yield self._entry("google-vertex" if is_vertex else provider.id, provider.id, model)

    def find(self, provider: str, model: str) -> tuple[CatalogueEntry, bool] | None:
        """The entry for a lower-case name, and whether it is surely that model's."""
        seller = self._providers.get("google" if provider == "google-vertex" else provider)
        if seller is None:
            return None
        makers = [self._providers.get(name) for name in seller.fallback_model_providers or ()]
        name = without_route(model)
        dashed = re.sub(r"-(20\d\d)(\d\d)(\d\d)$", r"-\1-\2-\3", name)
        # Some ids start with their provider, which `identify` takes off.
        spellings = dict.fromkeys((name, dashed, f"{provider}/{name}", undated(name)))
        loose = None
        for spelling in spellings:
            for owner in (seller, *filter(None, makers)):
                for info in owner.models:
                    if info.id.lower() == spelling or info.match.is_match(spelling):
                        entry = self._entry(provider, owner.id, info, resold=owner is not seller)
                        if _names(info, spelling):
                            return entry, True
                        loose = loose or (entry, False)
        return loose

    def _entry(
        self, provider: str, owner: str, model: "ModelInfo", *, resold: bool = False
    ) -> CatalogueEntry:
        key = (provider, owner, model.id)
        if key not in self._entries:
            self._entries[key] = CatalogueEntry(provider, model, resold=resold)
        return self._entries[key]


def without_route(model: str) -> str:
    """An ARN ends with the model's id, as do LiteLLM's routes."""
    return re.sub(r"^((converse|invoke|responses)/)?(arn:.*/)?", "", model)


def _names(model: "ModelInfo", name: str) -> bool:
    """Whether the entry spells the name out, but for a snapshot, and does not merely cover it."""
    stem = undated(name)
    # The catalogue has Bedrock's US rates. Claude's are the same elsewhere; others' are higher.
    stems = {stem, re.sub(r"^(us\.|(eu|apac|au|jp|in|ca)\.(?=anthropic\.))", "", stem)}
    stems |= {each.removeprefix("anthropic.") for each in stems}
    if name.startswith("ft:"):  # What follows the base model names the owner.
        stems.add(undated(":".join(name.split(":")[:2])))
    if undated(model.id.lower()) in stems:
        return True
    for rule, text in match_rules(model.match):
        if rule == "regex":
            if text.startswith("^") and text.endswith("$") and re.search(text, name):
                return True
        elif undated(text.lower().strip("/@-:")) in stems or text.lower() == name:
            return True
    return False


def match_rules(clause: Any) -> Iterator[tuple[str, str]]:
    ((rule, value),) = vars(clause).items()
    if isinstance(value, str):
        yield rule, value
    else:
        for inner in value:
            yield from match_rules(inner)
