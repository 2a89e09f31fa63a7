"""The arithmetic: one flat set of rates, applied to a call's counts."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import NamedTuple

import msgspec

from costbook.core.money import EXACT, ZERO, plain, rounded
from costbook.core.usage.kinds import (
    FEES,
    MODALITIES,
    OF_MODEL,
    TOKEN_KINDS,
    UNKNOWN,
    Metered,
    divide,
)

RATES = tuple(
    dict.fromkeys(
        [
            *(f"{kind}_per_1m" for kind in ("input", "output", *TOKEN_KINDS)),
            *(name for name, _ in FEES.values()),
        ]
    )
)

# What a model may be priced by in place of tokens.
_OTHER_MEASURES = ("audio_seconds", "pages", "annotated_pages", "characters", "requests")
_LEAST_AUDIO_TOKENS_A_SECOND = 10

_add, _multiply = EXACT.add, EXACT.multiply


class _Rate(NamedTuple):
    shown: Decimal  # for a million tokens, or for one use
    each: Decimal
    needs_rounding: bool  # `each` has over twelve places
    exact: bool


# A kind with no rate pays another kind's. True: that is known to be right. Applied in order.
_STAND_INS = {
    "cache_read": ("input", False),
    "cache_write": ("input", False),
    "input_image": ("input", True),
    "input_video": ("input", True),
    "input_audio": ("input", False),
    "reasoning": ("output", True),
    "citation": ("output", True),
    "output_audio": ("output", False),
    "output_image": ("output", False),
    "output_video": ("output", False),
}


class Priced(msgspec.Struct, gc=False):
    """A call's cost. `charges` maps each kind to its count, rate and cost.

    A rate is for a million tokens, or for one use of a fee. `exact` is false where the name
    matched loosely, a tier or kind had no rate of its own, or the counts were inconsistent.
    """

    cost_usd: Decimal
    exact: bool
    entry: str
    charges: dict[str, tuple[int, Decimal, Decimal]]


class RateCard:
    """The rates for one service tier and one length of input, with every stand-in settled.

    `guessed` names the rates that are estimates, and `each_call` a fee that every call pays.
    """

    def __init__(
        self,
        rates: Mapping[str, Decimal],
        minimum_audio_seconds: int = 0,
        *,
        guessed: Collection[str] = (),
        each_call: str | None = None,
    ) -> None:
        self._rates = table = _token_rates(rates, guessed)
        self._prices_tokens = bool(table)
        for fee, (name, uses) in FEES.items():
            if (rate := rates.get(name)) is not None:
                each = EXACT.divide(rate, uses)
                table[fee] = _rate(rounded(each), each, exact=name not in guessed)
        self._minimum_audio_seconds = minimum_audio_seconds
        self._audio_is_timed = "audio_seconds" in table and "input_audio_per_1m" not in rates
        self.each_call = [fee for fee in ("requests", each_call) if fee and fee in table]
        self._is_plain = self._prices_tokens and not (self.each_call or "audio_seconds" in table)

    def price(self, usage: Metered, entry: str, exact: bool) -> Priced | None:
        """None if the input or output has no rate. A fee with no rate only makes it inexact."""
        parts, fault = divide(usage)
        if not self._is_plain:
            parts = list(self._billed(dict(parts)).items())
        rates = self._rates
        charges = {}
        total = None
        for kind, count in parts:
            if not count:
                continue
            if kind not in rates:
                if kind in TOKEN_KINDS:
                    return None
                exact = False
                continue
            shown, each, needs_rounding, known = rates[kind]
            cost = _multiply(each, count)
            if needs_rounding:
                cost = _settled(cost)
            if not known:
                exact = False
            charges[kind] = (count, shown, cost)
            total = cost if total is None else _add(total, cost)
        if total is None:
            # Nothing that this price charges for was counted, which does not make the call free.
            if not self._prices_tokens or any(count for _, count in parts):
                return None
            total = ZERO
        return Priced(total, exact and fault is None, entry, charges)

    def _billed(self, parts: dict[str, int]) -> dict[str, int]:
        """Where a price is by time, pages or requests, the tokens that they make are not paid."""
        if not self._prices_tokens and any(
            parts.get(measure) and measure in self._rates for measure in _OTHER_MEASURES
        ):
            parts = {kind: count for kind, count in parts.items() if kind not in TOKEN_KINDS}
        if seconds := parts.get("audio_seconds"):
            parts["audio_seconds"] = max(seconds, self._minimum_audio_seconds)
            if self._audio_is_timed:
                parts.pop("input_audio", None)
        return parts | {fee: parts.get(fee) or 1 for fee in self.each_call}

    def unrated(self, usage: Metered) -> list[str]:
        """The kinds that were used and have no rate, not even a stand-in."""
        return [
            kind
            for kind, count in self._billed(dict(divide(usage)[0])).items()
            if count and not (kind in self._rates or kind.startswith(UNKNOWN) or OF_MODEL in kind)
        ]

    def dearest(self, kind: str, *, audio: bool) -> Decimal | None:
        """The most that one of a kind, or of any kind within it, can cost."""
        kinds = (kind, *TOKEN_KINDS.get(kind, ()))
        costs = [
            self._rates[k].each for k in kinds if k in self._rates and (audio or "audio" not in k)
        ]
        if costs and audio and kind == "input" and self._audio_is_timed:
            second = self._rates["audio_seconds"].each
            costs.append(EXACT.divide(second, _LEAST_AUDIO_TOKENS_A_SECOND))
        return rounded(max(costs)) if costs else None


def _token_rates(rates: Mapping[str, Decimal], guessed: Collection[str]) -> dict[str, _Rate]:
    table = {
        kind: _rate(rate, EXACT.scaleb(rate, -6), exact=f"{kind}_per_1m" not in guessed)
        for kind in TOKEN_KINDS
        if (rate := rates.get(f"{kind}_per_1m")) is not None
    }
    stand_ins = dict(_STAND_INS)
    for lifetime in ("cache_write_1h", "cache_write_12h"):
        stand_ins[lifetime] = ("cache_write", False)
    for modality in MODALITIES:
        uncached = f"input_{modality}"
        as_text = uncached not in table and _STAND_INS[uncached][1]
        stand_ins[f"cache_{modality}_read"] = (
            ("cache_read", as_text) if "cache_read" in table else (uncached, False)
        )
    for kind, (other, exact) in stand_ins.items():
        if kind not in table and (rate_of_other := table.get(other)):
            is_free = not rate_of_other.each  # A model that costs nothing has no dearer kinds.
            table[kind] = rate_of_other._replace(exact=is_free or (exact and rate_of_other.exact))
    return table


def _rate(shown: Decimal, each: Decimal, *, exact: bool) -> _Rate:
    return _Rate(Decimal(plain(shown)), each, needs_rounding=each != rounded(each), exact=exact)


def _settled(cost: Decimal) -> Decimal:
    """An hourly rate's share for a second recurs; its last digit must not round the cost up."""
    return rounded(cost.quantize(Decimal("1e-30"), "ROUND_HALF_EVEN", EXACT))
