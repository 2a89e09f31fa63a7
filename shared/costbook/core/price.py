"""A model's price: its rates, with their long-context tiers and service tiers."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

from costbook.core.errors import CostbookError, InvalidInputError
from costbook.core.kinds import FEES, TOKEN_KINDS
from costbook.core.model_names import tier_name
from costbook.core.money import Amount, plain, rounded, usd
from costbook.core.rate_card import RateCard
from costbook.core.usage import Usage, inconsistency

RATES = tuple(
    dict.fromkeys(
        [
            *(f"{kind}_per_1m" for kind in ("input", "output", *TOKEN_KINDS)),
            *(name for name, _ in FEES.values()),
        ]
    )
)
MAX_RATE_USD = Decimal(10**9)
MAX_TIERS = 20


class UnpricedModelError(CostbookError):
    """There is no price for a model, or no rate for something that the call uses."""

    code = "price.unknown"


class PriceError(InvalidInputError):
    """A price was refused. `faults` has every reason, each starting with its place."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join(self.faults)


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
        faults: list[str] = []
        given = {"input_per_1m": input_per_1m, "output_per_1m": output_per_1m, **rates}
        self.rates = _read_rates(given, "", faults)
        self.tiers = _read_tiers(tiers, faults)
        self.service_tiers = _read_service_tiers(service_tiers or {}, faults)
        self.minimum_audio_seconds = minimum_audio_seconds
        if type(minimum_audio_seconds) is not int or minimum_audio_seconds < 0:
            faults.append("minimum_audio_seconds: must be a whole number, 0 or more")
        if faults:
            raise PriceError(*faults)
        self._cards: dict[str | None, tuple[list[int], list[RateCard]]] = {}

    def cost(self, usage: Usage) -> Decimal:
        """What the provider said that the call cost, or else its cost at these rates."""
        if usage.cost_usd is not None:
            return usd(usage.cost_usd, "cost_usd")
        if fault := inconsistency(usage):
            raise InvalidInputError(f"impossible usage: {fault}")
        thresholds, cards = self.cards(tier_name(usage.service_tier))
        card = cards[bisect_left(thresholds, usage.input_tokens)]
        unrated, priced = card.unrated(usage), card.price(usage, "", True)
        if unrated or priced is None:
            kinds = ", ".join(unrated) or "this call"
            raise UnpricedModelError(f"the price has no rate for {kinds}")
        return rounded(priced.cost_usd)

    def cards(self, service_tier: str | None) -> tuple[list[int], list[RateCard]]:
        """The thresholds in order, and a card for the input up to each and past the last.

        A service tier with no rates of its own gets the standard ones.
        """
        key = service_tier if service_tier in self.service_tiers else None
        if key not in self._cards:
            layers = [self] if key is None else [self, self.service_tiers[key]]
            thresholds = sorted({above for layer in layers for above in layer.tiers})
            cards = []
            for passed in (-1, *thresholds):
                rates: dict[str, Decimal] = {}
                for layer in layers:
                    rates |= layer.rates
                    for above, changes in layer.tiers.items():
                        rates |= changes if above <= passed else {}
                cards.append(RateCard(rates, self.minimum_audio_seconds))
            self._cards[key] = thresholds, cards
        return self._cards[key]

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


def _read_rates(given: Mapping[str, Any], place: str, faults: list[str]) -> dict[str, Decimal]:
    rates = {}
    for name, value in given.items():
        if name not in RATES:
            close = get_close_matches(str(name)[:60].lower(), RATES, 1, 0.5)
            hint = f"did you mean {close[0]}?" if close else "rates are named like input_per_1m"
            faults.append(f"{place}{str(name)[:60]}: not a rate; {hint}")
        elif value is not None:
            try:
                rates[name] = usd(value, place + name, most=MAX_RATE_USD)
            except InvalidInputError as error:
                faults.append(str(error))
    return rates


def _read_tiers(tiers: Any, faults: list[str]) -> dict[int, dict[str, Decimal]]:
    if not isinstance(tiers, list | tuple) or len(tiers) > MAX_TIERS:
        faults.append(f"tiers: must be a list of at most {MAX_TIERS} tables")
        return {}
    found = {}
    for number, tier in enumerate(tiers, 1):
        place = f"tiers[{number}]"
        given = dict(tier) if isinstance(tier, Mapping) else {}
        above = given.pop("above_input_tokens", None)
        rates = _read_rates(given, f"{place}.", faults)
        if type(above) is not int or above < 0:
            faults.append(f"{place}.above_input_tokens: must be a whole number, such as 200000")
        elif above in found:
            faults.append(f"{place}.above_input_tokens: another tier also starts above {above}")
        elif not given:
            faults.append(f"{place}: has no rates")
        else:
            found[above] = rates
    return dict(sorted(found.items()))


def _read_service_tiers(tiers: Any, faults: list[str]) -> dict[str, Price]:
    if not isinstance(tiers, Mapping) or len(tiers) > MAX_TIERS:
        faults.append(f"service_tiers: must be a table of at most {MAX_TIERS} tiers, by name")
        return {}
    found = {}
    for given, arguments in tiers.items():
        place, name = f"service_tiers.{str(given)[:60]}", tier_name(str(given))
        if name is None:
            faults.append(f"{place}: the standard rates go in the price itself")
        elif name in found:
            faults.append(f"{place}: is given twice")
        elif not isinstance(arguments, Mapping) or not arguments or "service_tiers" in arguments:
            faults.append(f"{place}: must be a table of rates")
        else:
            try:
                found[name] = Price(**arguments)
            except PriceError as error:
                faults.extend(f"{place}.{fault}" for fault in error.faults)
    return found
