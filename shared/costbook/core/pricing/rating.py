"""From a model's price to the rates of one call: at its tier, in its region, with its tools."""

import re
from decimal import Decimal
from typing import NamedTuple

from costbook.core import facts
from costbook.core.model_names import tier_and_region, tier_name
from costbook.core.money import EXACT, ZERO
from costbook.core.pricing.lookup import Match
from costbook.core.pricing.rate_card import RateCard
from costbook.core.usage.kinds import TOKEN_KINDS

_ONE = Decimal(1)
# Each token rate, with the one of a router's two that is added to it.
_SIDES = {
    f"{kind}_per_1m": f"{side}_per_1m"
    for side in ("input", "output")
    for kind in (side, *TOKEN_KINDS[side])
}


class Rating(NamedTuple):
    thresholds: list[int]
    cards: list[RateCard]  # for the input up to each threshold, and past the last
    exact: bool
    knows_tier: bool  # False: the standard rates stand in, and may be far too low


def rating(match: Match, called: str, service_tier: str | None) -> Rating:
    """`called` is the call's `provider:model`, for a price that is not one seller's model's."""
    price = match.price
    name = match.name if re.fullmatch(r"[^:]+:[^*]+", match.name) else called
    tier, times, exact, knows_tier = tier_name(service_tier), _ONE, match.exact, True
    if tier and tier not in price.service_tiers and any(price.rates.values()):
        tier, region = tier_and_region(tier)
        if region:
            times, is_known = _uplift(match, name, region)
            exact &= is_known
        if tier and tier not in price.service_tiers:
            usual = next((t for t in facts.about("tier", name) if tier in t["tiers"]), None)
            times = EXACT.multiply(times, usual["times"] if usual else 1)
            exact, knows_tier = False, usual is not None
    fee = match.router.price.rates if match.router else {}
    thresholds, steps = price.ladder(tier)
    cards = [_card(match, name, _adjusted(rates, times, fee)) for rates in steps]
    return Rating(thresholds, cards, exact, knows_tier)


def doubts_of(match: Match) -> list[facts.Fact]:
    """What is known against a price. An operator's is taken as it is."""
    return list(facts.about("uncertain", match.name)) if match.source == "catalogue" else []


def _uplift(match: Match, name: str, region: str) -> tuple[Decimal, bool]:
    fact = next(f for f in facts.about("region", name) if re.match(f.get("regions", ""), region))
    times, is_known = Decimal(fact["times"]), fact.get("exact", False)
    if match.source != "operator":
        return times, is_known
    # An operator's price may be the region's already, so only a known uplift casts doubt on it.
    return (times, times == 1) if is_known else (_ONE, True)


def _adjusted(
    rates: dict[str, Decimal], times: Decimal, fee: dict[str, Decimal]
) -> dict[str, Decimal]:
    """Tiers, regions and routers change what tokens cost, and leave the fees of tools alone."""
    return {
        name: rate.fma(times, fee.get(_SIDES[name], ZERO), EXACT) if name in _SIDES else rate
        for name, rate in rates.items()
    }


def _card(match: Match, name: str, rates: dict[str, Decimal]) -> RateCard:
    guessed, each_call = {doubt["rate"] for doubt in doubts_of(match) if "rate" in doubt}, None
    for fact in facts.about("fee", name):
        each_call = each_call or fact.get("each_call")
        for field, rate in fact["rates"].items():
            rate = rates.get(rate) if isinstance(rate, str) else rate
            if field not in rates and rate is not None:
                rates[field] = Decimal(rate)
                if not fact.get("exact"):
                    guessed.add(field)
    return RateCard(rates, match.price.minimum_audio_seconds, guessed=guessed, each_call=each_call)
