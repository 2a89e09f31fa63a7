"""One change to a price or a discount, by command or through the API: what it keeps, and its date.

`open_since` is when the open months begin, or None if no month is closed.
"""

from collections.abc import Mapping
from datetime import datetime
from decimal import ROUND_HALF_EVEN, Decimal
from itertools import islice
from typing import Any

from costbook.core.errors import InvalidInputError
from costbook.core.faults import Faults
from costbook.core.money import EXACT, SMALLEST_USD, plain
from costbook.core.pricing.book import set_price_command
from costbook.core.pricing.discounts import NetPrices
from costbook.core.pricing.file import read_discount, set_price
from costbook.core.pricing.forms import PriceForm, instant
from costbook.core.pricing.lookup import BEGINNING
from costbook.core.pricing.rate_card import RATES
from costbook.core.pricing.versions import Versioned, in_force, start_of, starting, with_version

# Beside an entry's versions: the start that one was given only to keep it out of earlier times.
_ASSUMED_START = "assumed_start"
_INPUT = "input_per_1m"
_MOST_EARLIER_PRICES = 1000  # A price with peak hours changes every day.

Fields = Mapping[str, Any]


def edited_price(
    prices: NetPrices,
    name: str,
    fields: Fields,
    now: datetime,
    open_since: datetime | None,
    *,
    service_tier: str | None = None,
    replace: bool = False,
) -> Versioned | None:
    """The entry once `fields` are laid over the price in force. A field that is None is dropped.

    With `replace` they are the whole price, or the whole of that `service_tier`.
    """
    entry, given = prices.prices.get(name), dict(fields)
    dated = given.pop("effective_from", None)
    given = _checked(given, dated)
    if dated is not None:
        start = _dated_start(entry, dated, now)
    else:
        start = _undated_start(entry, now, open_since)
        if not (replace or "alias" in given):
            start = _kept_rates_since(prices, name, {} if service_tier else given, start, now)
    if "alias" not in given:
        base = _price_to_edit(prices, name, given, now if dated is None else start)
        if service_tier:
            given = _with_tier(name, base, service_tier, given, replace)
        elif given and not replace:
            given = _laid_over(base, given)
    elif service_tier:
        raise InvalidInputError("alias: is for a whole price, not for one service tier")
    _, edited = set_price(prices.prices, name, given | starting(start))
    if dated is None and _changes_nothing(entry, edited, now):
        return entry
    if dated is None and BEGINNING < start < now:
        edited[_ASSUMED_START] = start.isoformat()
    elif entry and entry.get(_ASSUMED_START, start.isoformat()) != start.isoformat():
        edited[_ASSUMED_START] = entry[_ASSUMED_START]
    return edited


def edited_discount(
    entry: Versioned | None, name: str, fields: Fields, now: datetime, open_since: datetime | None
) -> Versioned | None:
    """Without a date, a first discount covers the open months, and a later one starts now."""
    version = read_discount(name, fields)
    if dated := fields.get("effective_from"):
        return with_version(entry, version | starting(_dated_start(entry, dated, now)))
    edited = with_version(entry, starting(now if in_force(entry, now) else open_since) | version)
    return entry if _changes_nothing(entry, edited, now) else edited


def _checked(given: dict[str, Any], dated: Any) -> dict[str, Any]:
    """The fields with each rate as a Decimal. Raises FaultsError, with every fault."""
    stated = {name: value for name, value in given.items() if value is not None}
    faults = Faults()
    for name in given.keys() - stated.keys() - PriceForm.model_fields.keys():
        faults.add("field.unknown", (name,), PriceForm.unknown(name, None, ()))
    with faults.at():
        given = {**given, **PriceForm.parse(stated | {"effective_from": dated}).rates()}
    faults.raise_any()
    if given.get("alias", "") is None:
        del given["alias"]
    return given


def _dated_start(entry: Versioned | None, dated: Any, now: datetime) -> datetime:
    start, current = instant(dated), in_force(entry, now)
    # "From today" must not sort before a version that was set earlier today.
    is_today = str(dated).strip() == now.date().isoformat()
    return now if is_today and current and start_of(current) > start else start


def _undated_start(entry: Versioned | None, now: datetime, open_since: datetime | None) -> datetime:
    """It corrects the open months, unless that would take the place of a dated version."""
    current = in_force(entry, now)
    if entry and current and current.get("effective_from") not in (None, entry.get(_ASSUMED_START)):
        return now
    return open_since or BEGINNING


def _kept_rates_since(
    prices: NetPrices, name: str, given: Fields, earliest: datetime, now: datetime
) -> datetime:
    """Today's rates that the change keeps must not be dated back over different ones."""
    kept, since = None, now
    for start, match in islice(prices.book.history(name, now), _MOST_EARLIER_PRICES):
        rates = match.price.rates if match else {}
        if kept is None:
            kept = {field: rate for field, rate in rates.items() if field not in given}
        if any(rates.get(field, rate) != rate for field, rate in kept.items()):
            return since
        if (since := start) <= earliest:
            break
    return earliest


def _changes_nothing(entry: Versioned | None, edited: Versioned, now: datetime) -> bool:
    """So that a script can be run again without adding a version each time."""
    before, after = ({**(in_force(e, now) or {}), "effective_from": None} for e in (entry, edited))
    return before == after


def _price_to_edit(prices: NetPrices, name: str, given: Fields, at: datetime) -> dict[str, Any]:
    """A whole provider's rates are not this model's to keep."""
    match = prices.book.find(None, name, at)
    if match is None or match.source == "self-hosted":
        return {}
    if match.name.endswith("*") and match.name != name:
        return {}
    base, before, after = match.price.arguments(), match.price.rates.get(_INPUT), given.get(_INPUT)
    if match.exact or not (before and after):
        return base
    # Of a guess, only the cache's share of the input rate is likely to be right.
    cached = (field for field in base if field.startswith("cache_"))
    return _scaled(base, dict.fromkeys(cached, EXACT.divide(after, before)))


def _with_tier(name: str, base: Fields, tier: str, given: Fields, replace: bool) -> dict[str, Any]:
    if not base:
        command = set_price_command(None, name)
        raise InvalidInputError(f"{name} needs its standard rates first: {command}")
    tiers = base.get("service_tiers", {})
    rates = _laid_over({} if replace else tiers.get(tier, {}), given)
    return {**base, "service_tiers": tiers | {tier: rates}}


def _laid_over(base: Fields, given: Fields) -> dict[str, Any]:
    """A tier's rate moves with the standard one: a batch at half price stays at half price."""
    ratios = {
        name: None if rate is None else EXACT.divide(rate, Decimal(base[name]))
        for name, rate in given.items()
        if name in RATES and (rate is None or Decimal(base.get(name, 0)))
    }
    merged = _scaled(base, ratios) | dict(given)
    return {name: value for name, value in merged.items() if value is not None}


def _scaled(table: Fields, ratios: Mapping[str, Decimal | None]) -> dict[str, Any]:
    """With these rates multiplied at every depth, or dropped for None. An emptied tier goes."""
    scaled = {name: value for name, value in table.items() if name not in ratios}
    for name, ratio in ratios.items():
        if name in table and ratio is not None:
            rate = EXACT.multiply(Decimal(table[name]), ratio)
            scaled[name] = plain(rate.quantize(SMALLEST_USD, ROUND_HALF_EVEN, EXACT))
    long = (_scaled(tier, ratios) for tier in table.get("tiers", ()))
    scaled["tiers"] = [tier for tier in long if tier.keys() - {"above_input_tokens"}]
    served = {name: _scaled(tier, ratios) for name, tier in table.get("service_tiers", {}).items()}
    scaled["service_tiers"] = {name: tier for name, tier in served.items() if tier}
    return {name: value for name, value in scaled.items() if value not in ([], {})}
