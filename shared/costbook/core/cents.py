"""Rounding for chargeback."""

from collections.abc import Sequence
from decimal import ROUND_FLOOR, ROUND_HALF_UP, Decimal
from functools import reduce

from costbook.core.money import EXACT, ZERO

CENT = Decimal("0.01")


def total_of(amounts: Sequence[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, ZERO)


def in_cents(amounts: Sequence[Decimal]) -> list[Decimal]:
    """Whole cents that add up to the rounded total. None moves by a cent or more.

    All are rounded down, and the cents left over go to those that lost the most.
    """
    lines = [amount.quantize(CENT, ROUND_FLOOR, EXACT) for amount in amounts]
    total = total_of(amounts).quantize(CENT, ROUND_HALF_UP, EXACT)
    spare = int(EXACT.subtract(total, total_of(lines)).scaleb(2, EXACT))
    losers = sorted(range(len(lines)), key=lambda n: EXACT.subtract(lines[n], amounts[n]))
    for number in losers[:spare]:
        lines[number] = EXACT.add(lines[number], CENT)
    return [line or ZERO.quantize(CENT, context=EXACT) for line in lines]  # never -0.00
