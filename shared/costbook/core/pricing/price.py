"""A model's price: its rates, with their long-context tiers and service tiers."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from costbook.core.errors import CostbookError, InvalidInputError
from costbook.core.model_names import tier_and_region, tier_name
from costbook.core.money import Amount, plain, rounded, usd
from costbook.core.pricing.rate_card import RATES, RateCard
from costbook.core.usage.kinds import inconsistency
from costbook.core.usage.model import Usage


class UnpricedModelError(CostbookError):
    """There is no price for a model, or no rate for something that the call uses."""

    code = "price.unknown"


class Price:
    """US dollars for a million tokens of each kind, and fees by use. RATES has every name.

    Each of `tiers` has `above_input_tokens` and the rates that change, for the whole call, when
    its input is longer than that. `service_tiers` maps "batch", "priority" and so on to the rates
    that change there, and may give them `tiers` of their own.
    """

    def __init__(
        self,
        /,
        *,
        input_per_1m: Amount | None = None,
        output_per_1m: Amount | None = None,
        tiers: Sequence[Mapping[str, Any]] = (),
        service_tiers: Mapping[str, Mapping[str, Any]] | None = None,
        minimum_audio_seconds: int = 0,
        **rates: Amount | None,
    ) -> None:
        from costbook.core.pricing.forms import RateTable  # the SDK's import leaves pydantic out

        table = RateTable.parse(
            {"input_per_1m": input_per_1m, "output_per_1m": output_per_1m, **rates}
            | {"tiers": tiers, "service_tiers": service_tiers}
            | {"minimum_audio_seconds": minimum_audio_seconds}
        )
        self.rates = table.rates()
        self.tiers = {tier.above_input_tokens: tier.rates() for tier in table.tiers}
        self.service_tiers = {
            name: Price(**each.model_dump()) for name, each in table.service_tiers.items()
        }
        self.minimum_audio_seconds = table.minimum_audio_seconds
        self._cards: dict[str | None, tuple[list[int], list[RateCard]]] = {}

    def cost(self, usage: Usage) -> Decimal:
        """What the provider said that the call cost, or else its cost at these rates."""
        if usage.cost_usd is not None:
            return usd(usage.cost_usd, "cost_usd")
        if fault := inconsistency(usage):
            raise InvalidInputError(f"impossible usage: {fault}")
        tier = tier_name(usage.service_tier)
        thresholds, cards = self.cards(
            tier if tier in self.service_tiers else tier_and_region(tier)[0]
        )
        card = cards[bisect_left(thresholds, usage.input_tokens)]
        unrated, priced = card.unrated(usage), card.price(usage, "", True)
        if unrated or priced is None:
            kinds = ", ".join(unrated) or "this call"
            raise UnpricedModelError(f"the price has no rate for {kinds}")
        return rounded(priced.cost_usd)

    def cards(self, service_tier: str | None) -> tuple[list[int], list[RateCard]]:
        """`ladder`, ready for use."""
        key = service_tier if service_tier in self.service_tiers else None
        if key not in self._cards:
            thresholds, steps = self.ladder(key)
            self._cards[key] = thresholds, [RateCard(r, self.minimum_audio_seconds) for r in steps]
        return self._cards[key]

    def ladder(self, service_tier: str | None) -> tuple[list[int], list[dict[str, Decimal]]]:
        """The thresholds in order, and the rates for the input up to each and past the last.

        A service tier with no rates of its own gets the standard ones.
        """
        own = self.service_tiers.get(service_tier or "")
        layers = [self] if own is None else [self, own]
        thresholds = sorted({above for layer in layers for above in layer.tiers})
        steps = []
        for passed in (-1, *thresholds):
            rates: dict[str, Decimal] = {}
            for layer in layers:
                rates |= layer.rates
                for above, changes in layer.tiers.items():
                    rates |= changes if above <= passed else {}
            steps.append(rates)
        return thresholds, steps

    def arguments(self) -> dict[str, Any]:
        """The arguments that make this price again, fit for JSON."""
        tiers = [{"above_input_tokens": above, **_plain(r)} for above, r in self.tiers.items()]
        others = {
            "tiers": tiers,
            "service_tiers": {name: p.arguments() for name, p in self.service_tiers.items()},
            "minimum_audio_seconds": self.minimum_audio_seconds,
        }
        return _plain(self.rates) | {name: value for name, value in others.items() if value}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Price) and self.arguments() == other.arguments()

    def __repr__(self) -> str:
        return f"Price({', '.join(f'{k}={v!r}' for k, v in self.arguments().items())})"


def _plain(rates: Mapping[str, Decimal]) -> dict[str, Any]:
    return {name: plain(rates[name]) for name in RATES if name in rates}
