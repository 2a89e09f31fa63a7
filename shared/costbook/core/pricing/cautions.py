"""What is allowed in a change to a price or a discount, but is probably not what was meant."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from decimal import Context, Decimal

from costbook.core.money import EXACT, dollars, plain
from costbook.core.pricing.book import PriceBook
from costbook.core.pricing.discounts import STATE_THEIR_COSTS, NetPrices
from costbook.core.pricing.preview import Edit, RateKey, discounted_model, every_rate
from costbook.core.pricing.price import Price
from costbook.core.pricing.versions import in_force, next_start, spoken, start_of, versions_of

# The smallest slip of unit, cents for dollars, is a factor of 100.
ABSURD_FACTOR = 20
# For a million tokens of a model that the catalogue lacks.
_LEAST_LIKELY_USD, _MOST_LIKELY_USD = Decimal("0.001"), Decimal(1000)
_FACTORS = {100: "a hundred", 1000: "a thousand", 10**6: "a million"}
_MAIN = ("input_per_1m", "output_per_1m")


def cautions(
    edit: Edit,
    before: NetPrices,
    after: NetPrices,
    catalogue: PriceBook,
    now: datetime,
    open_since: datetime | None,
) -> list[str]:
    """`catalogue` is a book with none of the operator's prices."""
    found = list(_about_dates(edit, now, open_since))
    for start in edit.new_starts():
        at = edit.instant_within(start, now)
        if edit.kind == "discount":
            found += _about_discount(edit, before, after, at)
        else:
            found += _about_price(edit, before, after, catalogue, at)
    return [f"{edit.name}: {text}" for text in dict.fromkeys(found)]


def _about_dates(edit: Edit, now: datetime, open_since: datetime | None) -> Iterator[str]:
    starts, earlier = edit.new_starts(), versions_of(edit.before)
    kept = set(map(start_of, versions_of(edit.after)))
    # Deleting an entry's only version is no accident.
    for version in earlier if edit.after or len(earlier) > 1 else ():
        if "effective_from" in version and start_of(version) not in kept:
            yield f"the version from {spoken(start_of(version))} is removed"
    if open_since and any(start < open_since for start in starts):
        yield (
            f"it reaches into the closed months before {spoken(open_since)}; "
            "repricing those would post corrections in the open month"
        )
    if starts and (end := next_start(edit.after, starts[-1])) and end <= now:
        yield f"it has no effect on calls now, as a later version took over on {spoken(end)}"


def _about_discount(edit: Edit, before: NetPrices, after: NetPrices, at: datetime) -> Iterator[str]:
    percent = Decimal((in_force(edit.after, at) or {})["percent_off"])
    if 0 < percent < 1:
        meant = plain(percent * 100)
        yield f"{plain(percent)}% off is under one percent; for {meant}%, write {meant}"
    if percent and edit.name.partition(":")[0] in STATE_THEIR_COSTS:
        yield "this provider states each call's cost, and a stated cost is not discounted"
    model = discounted_model(edit.name, before, after, at)
    if percent and after.book.find(None, model, at) is None:
        hint = "" if ":" in edit.name else f"; for a provider, write {edit.name}:*"
        yield f"no price is known under this name, so check its spelling{hint}"


def _about_price(
    edit: Edit, before: NetPrices, after: NetPrices, catalogue: PriceBook, at: datetime
) -> Iterator[str]:
    old, new = (each.book.find(None, edit.name, at) for each in (before, after))
    if target := (in_force(edit.after, at) or {}).get("alias"):
        if after.book.find(None, target, at) is None:
            yield f"no price is known for {target}"
        return
    assert new
    if target := (in_force(edit.before, at) or {}).get("alias"):
        yield f"it was an alias, and no longer follows {target}"
    if old and not old.exact and len(new.price.rates) > len(_MAIN):
        yield f"any rate that you did not give comes from an estimate ({old.name}), so check each"
    listed = catalogue.find(None, old.name if old and old.alias else edit.name, at)
    usual = listed.price if listed else None
    yield from _absurd_rates(new.price, usual)
    yield from _missing_rates(edit.name, new.price, old.price if old else usual)
    if usual and (percent := _percent_off(new.price, usual)):
        command = shlex.join(["costbook", "prices", "discount", edit.name, plain(percent)])
        yield (
            f"input and output are {plain(percent)}% under the catalogue's, but other rates are "
            f"not; to take that off every rate, use this in place of a price: {command}"
        )


def _absurd_rates(price: Price, usual: Price | None) -> Iterator[str]:
    """Once for each kind of rate, however many tiers have it wrong."""
    known, said = every_rate(usual), set()
    for key, rate in every_rate(price).items():
        if not rate or key.rate in said:
            continue
        if other := known.get(key) or known.get(RateKey(key.rate)):
            factor = EXACT.divide(max(rate, other), min(rate, other))
            if factor < ABSURD_FACTOR:
                continue
            side = "lower" if rate < other else "higher"
            doubt = f"{_times(factor)} times {side} than the catalogue's {dollars(other)}"
        elif key.rate in _MAIN and not _LEAST_LIKELY_USD <= rate <= _MOST_LIKELY_USD:
            doubt = "far from what any usual model costs"
        else:
            continue
        said.add(key.rate)
        yield f"{key} is {dollars(rate)}, {doubt}; check that it is in dollars {_unit(key.rate)}"


def _times(factor: Decimal) -> str:
    rough = int(Context(prec=2).plus(factor))
    return "about " * (rough != factor) + _FACTORS.get(rough, f"{rough:,}")


def _unit(rate: str) -> str:
    return {"1m": "for a million", "1k": "for a thousand"}.get(rate[-2:], "for an hour")


def _missing_rates(name: str, price: Price, earlier: Price | None) -> Iterator[str]:
    rates, had = price.rates, earlier.rates if earlier else {}
    only_reads = "embed" in name or "rerank" in name or (had and "output_per_1m" not in had)
    if "input_per_1m" in rates and "output_per_1m" not in rates and not only_reads:
        yield (
            "there is no output_per_1m, so a call with output has no price, and a money budget "
            "refuses it; give one, or 0 if output is free"
        )
    if "output_per_1m" in rates and "input_per_1m" not in rates:
        yield "there is no input_per_1m, so a call with input has no price; give one, or 0"
    if (per_input := rates.get("input_per_1m")) is None:
        return
    if (per_cached := rates.get("cache_read_per_1m", per_input)) > per_input:
        yield f"cache_read_per_1m is {dollars(per_cached)}, more than the input rate"
    lost = [each for each in had if each.startswith("cache_") and each not in rates]
    if lost and per_input:
        yield f"it drops {', '.join(lost)}; without cache rates, cached tokens cost the input rate"
    if per_input and earlier and earlier.tiers and not price.tiers:
        yield "it drops the long-context rates, so a long call costs the standard ones"


def _percent_off(price: Price, usual: Price) -> Decimal | None:
    """The whole percentage by which both main rates were lowered, if the others were left."""
    shares = {
        name: EXACT.divide(price.rates.get(name, rate), rate)
        for name, rate in usual.rates.items()
        if rate
    }
    share = shares.get(_MAIN[0])
    if share is None or share != shares.get(_MAIN[1]) or shares.get("cache_read_per_1m") != 1:
        return None
    percent = (1 - share) * 100
    return percent if 0 < percent < 100 and percent == int(percent) else None
