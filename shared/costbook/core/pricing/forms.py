"""A price or a discount, as an operator or a program writes it."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, create_model, field_validator

from costbook.core import values
from costbook.core.errors import InvalidInputError
from costbook.core.faults import Faults, Path
from costbook.core.forms import Form
from costbook.core.model_names import entry_name, tier_name
from costbook.core.periods import in_utc
from costbook.core.pricing.rate_card import RATES
from costbook.core.text import closest, quoted

MAX_RATE_USD = Decimal(10**9)
MAX_TIERS = 20
# The usual rates. Having a description gives each an option of its own in `prices set`.
_DESCRIPTIONS = {
    f"{kind}_per_1m": "For a million tokens."
    for kind in ("input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning")
} | {"web_search_per_1k": "For a thousand searches."}


def _whole_number(hint: str = "") -> BeforeValidator:
    def read(value: Any) -> int:
        if type(value) is not int or value < 0:
            raise InvalidInputError(f"must be a whole number{hint}")
        return value

    return BeforeValidator(read)


def instant(value: Any) -> datetime:
    """A date is its first instant in UTC, and a time without a zone is in UTC."""
    try:
        day = value if isinstance(value, date) else datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise InvalidInputError(f"{quoted(value)} is not a date like 2027-03-01") from None
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    return in_utc(moment.replace(tzinfo=moment.tzinfo or UTC), quoted(value))


def _percent(value: Any) -> Decimal:
    text = str(value).strip().removesuffix("%").rstrip()
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,6})?", text) or Decimal(text) > 100:
        raise InvalidInputError(
            f"{quoted(value)} is not a percentage from 0 to 100; write it like 15 or 12.5"
        )
    return Decimal(text)


_Start = Annotated[datetime, BeforeValidator(instant, str)]
_Rate = Annotated[Decimal, BeforeValidator(lambda value: values.usd(value, MAX_RATE_USD))]
_RATE_FIELDS: dict[str, Any] = {
    name: (_Rate | None, Field(None, description=_DESCRIPTIONS.get(name))) for name in RATES
}


class _Rates(create_model("Rates", __base__=Form, **_RATE_FIELDS)):  # type: ignore[misc]
    def rates(self) -> dict[str, Decimal]:
        return {name: rate for name, rate in self if name in _RATE_FIELDS and rate is not None}

    @classmethod
    def unknown(cls, field: str, value: Any, path: Path) -> str:
        near = closest(field.lower(), RATES)
        hint = f"did you mean {near}?" if near else "rates are named like input_per_1m"
        return f"not a rate; {hint}"


class LongContextTier(_Rates):
    above_input_tokens: Annotated[int, _whole_number(", such as 200000")]


class ServiceTier(_Rates):
    tiers: list[LongContextTier] = Field(default_factory=list)
    minimum_audio_seconds: Annotated[int, _whole_number()] = 0

    @field_validator("tiers", mode="before")
    @classmethod
    def _tables(cls, tiers: Any) -> list[dict[str, Any]]:
        if not isinstance(tiers, list | tuple) or len(tiers) > MAX_TIERS:
            raise InvalidInputError(f"must be a list of at most {MAX_TIERS} tables")
        return [
            {"above_input_tokens": None, **(t if isinstance(t, Mapping) else {})} for t in tiers
        ]

    @field_validator("tiers")
    @classmethod
    def _in_order(cls, tiers: list[LongContextTier]) -> list[LongContextTier]:
        faults, found = Faults(), {}
        for number, tier in enumerate(tiers, 1):
            if (above := tier.above_input_tokens) in found:
                faults.add(
                    "field.repeated", (str(number),), f"another tier also starts above {above}"
                )
            elif len(tier.model_fields_set) == 1:
                faults.add("rate.missing", (str(number),), "has no rates")
            else:
                found[above] = tier
        faults.raise_any()
        return [found[above] for above in sorted(found)]


class RateTable(ServiceTier):
    """The arguments of a Price."""

    service_tiers: dict[str, ServiceTier] = Field(default_factory=dict)

    @field_validator("service_tiers", mode="before")
    @classmethod
    def _by_name(cls, tiers: Any) -> dict[str, ServiceTier]:
        if not isinstance(tiers := tiers or {}, Mapping) or len(tiers) > MAX_TIERS:
            raise InvalidInputError(f"must be a table of at most {MAX_TIERS} tiers, by name")
        faults, found = Faults(), {}
        for typed, table in tiers.items():
            path, name = (str(typed),), tier_name(str(typed))
            if name is None:
                faults.add("field.unused", path, "the standard rates go in the price itself")
            elif name in found:
                faults.add("field.repeated", path, "is given twice")
            elif not isinstance(table, Mapping) or not table or "service_tiers" in table:
                faults.add("value.invalid", path, "must be a table of rates")
            else:
                with faults.at(*path):
                    found[name] = ServiceTier.parse(table)
        faults.raise_any()
        return found


class PriceForm(RateTable):
    """One version of an operator's price: rates, or another model whose rates it takes."""

    alias: Annotated[str, BeforeValidator(entry_name)] | None = Field(
        None, description="A model whose rates to use."
    )
    effective_from: _Start | None = Field(None, description="Earlier calls keep the earlier price.")


class DiscountForm(Form):
    """One version of a discount."""

    percent_off: Annotated[Decimal, BeforeValidator(_percent, Decimal | str)] = Field(
        description="From 0 to 100. 0 ends the discount."
    )
    effective_from: _Start | None = Field(None, description="Earlier calls are left as they were.")
