"""How an entry is written in each text format. Postgres does the writing, for speed."""

from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, NamedTuple

from sqlalchemy import FromClause, case, cast, column, func, literal, null, select, true
from sqlalchemy.dialects.postgresql import INTERVAL, JSONB, array
from sqlalchemy.types import BigInteger, DateTime, Numeric, Text

from costbook.core.usage.kinds import OF_MODEL, TOKEN_KINDS
from costbook.formats.columns import COLUMNS, FORMULA_STARTS, OPERATORS_COLUMNS
from costbook.store.queries import Expression, Query
from costbook.store.tables import finance_entries

_entry = finance_entries.c
# JSON escapes control characters, so with these nothing is ever quoted.
_VERBATIM = r"format csv, quote e'\x01', delimiter e'\x02'"


class Layout(NamedTuple):
    header: bytes
    select: Query  # from finance.entries
    copy_options: str = "format csv"


def _text_cell(value: Expression) -> Expression:
    """SQL for `as_text_cell`."""
    is_formula = func.ascii(value).in_([ord(start) for start in FORMULA_STARTS])
    return case((is_formula, literal("'").concat(value)), else_=value)


def _shown(name: str, for_tenant: bool) -> Expression:
    """A column, without what is not a tenant's to see."""
    value = _entry[name]
    if for_tenant and name in OPERATORS_COLUMNS:
        return cast(null(), value.type)
    if for_tenant and name == "corrects_tenant":
        return case((value == _entry.tenant, value))
    return value


def _written(name: str, for_tenant: bool) -> Expression:
    value = _shown(name, for_tenant)
    match COLUMNS[name]:
        case "instant":
            return func.to_char(func.timezone("UTC", value), 'YYYY-MM-DD"T"HH24:MI:SS.USZ')
        case "date":
            return func.to_char(cast(value, DateTime), "YYYY-MM-DD")
        case "money":
            return func.trim_scale(value)
        case "flag":
            return cast(value, Text)
    return func.to_json(value) if name == "ancestors" else value


def _table(cells: dict[str, Any]) -> Layout:
    header = f"{','.join(cells)}\n".encode()
    return Layout(header, select(*(cell.label(name) for name, cell in cells.items())))


@cache
def csv(columns: tuple[str, ...], *, for_spreadsheets: bool, for_tenant: bool) -> Layout:
    cells = {name: _written(name, for_tenant) for name in columns}
    if for_spreadsheets:
        cells |= {name: _text_cell(cells[name]) for name in columns if COLUMNS[name] == "text"}
    return _table(cells)


@cache
def json_lines(columns: tuple[str, ...], *, for_tenant: bool) -> Layout:
    """Nulls are left out, except an unknown cost."""
    members: list[Any] = []
    for name in columns:
        kind = COLUMNS[name]
        key, value = f'{"," if members else "{"}"{name}":', _written(name, for_tenant)
        if kind in ("word", "instant", "date", "money"):  # these need quotes, but no escapes
            member = literal(f'{key}"').concat(value).concat('"')
        else:
            member = literal(key).concat(
                cast(func.to_json(value) if kind == "text" else value, Text)
            )
        members.append(func.coalesce(member, f"{key}null") if name == "cost_usd" else member)
    return Layout(b"", select(func.array_to_string(array([*members, "}"]), "")), _VERBATIM)


def _charges(for_tenant: bool) -> FromClause:
    """An entry's charges, a row for each. One without any has a single charge, named "call"."""

    def named(value: Expression) -> Expression:
        service = func.nullif(_entry.service, "")
        return _text_cell(func.coalesce(func.nullif(value, ""), service, "unknown"))

    # `offset 0` has the names worked out once for an entry, not for each cell that uses them.
    names = select(named(_entry.provider).label("seller"), named(_entry.model).label("sold"))
    call = func.jsonb_build_object("call", func.jsonb_build_array(_entry.calls))
    listed = func.coalesce(func.nullif(cast(_shown("charges", for_tenant), JSONB), "{}"), call)
    each = func.jsonb_each(listed).table_valued(column("key", Text), column("value", JSONB))
    count, rate, cost = (each.c.value[index].astext for index in range(3))  # as in `Entry.charges`
    before_discount = _shown("list_charges", for_tenant)[each.c.key]
    list_rate, list_cost = before_discount[1].astext, before_discount[2].astext
    charges = select(
        names.correlate(finance_entries).offset(0).subquery(),
        each.c.key.label("charge"),
        cast(count, BigInteger).label("used"),
        cast(rate, Numeric).label("rate"),
        func.trim_scale(func.coalesce(cast(cost, Numeric), _entry.cost_usd)).label("cost"),
        cast(list_rate, Numeric).label("list_rate"),
        func.trim_scale(cast(list_cost, Numeric)).label("list_cost"),
    )
    return charges.where(_entry.cost_usd.is_not(None)).lateral("charged")


@lru_cache(maxsize=8)
def focus(timezone: str, *, zero_billed: bool, for_tenant: bool) -> Layout:
    """One row for each kind of token or fee. FOCUS has no way to say "unpriced"."""

    def utc(instant: Expression) -> Expression:
        return func.to_char(instant, 'YYYY-MM-DD"T"HH24:MI:SSZ')

    def billing(months: int) -> Expression:
        start = _entry.booked_month.op("+")(cast(f"{months} month", INTERVAL))
        return utc(func.timezone("UTC", func.timezone(timezone, start)))

    def unless_credit(value: Expression) -> Expression:
        return case((_entry.kind != "credit", value))

    charges = _charges(for_tenant)
    seller, sold, charge = charges.c.seller, charges.c.sold, charges.c.charge
    used, rate, cost = charges.c.used, charges.c.rate, charges.c.cost
    is_credit, is_model = _entry.kind == "credit", _entry.model > ""
    is_tokens = func.split_part(charge, OF_MODEL, 1).in_(list(TOKEN_KINDS))
    millions = func.trim_scale(used * Decimal("0.000001"))
    hour = func.date_trunc("hour", func.timezone("UTC", _entry.counted_at))
    is_late = cast(_entry.booked_month, DateTime) > func.timezone(timezone, _entry.counted_at)
    sku, at_rate = sold.concat(":").concat(charge), literal(":").concat(func.trim_scale(rate))
    unit_price = unless_credit(func.trim_scale(func.coalesce(rate, func.abs(cost))))
    cells = {
        "BilledCost": literal(Decimal("0.0")) if zero_billed else cost,
        "EffectiveCost": cost,
        "ListCost": func.coalesce(charges.c.list_cost, cost),
        "ContractedCost": cost,
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), _text_cell(_entry.app)),
        "BillingCurrency": literal("USD"),
        "BillingPeriodStart": billing(0),
        "BillingPeriodEnd": billing(1),
        "ChargePeriodStart": utc(hour),
        "ChargePeriodEnd": utc(hour + cast("1 hour", INTERVAL)),
        "ChargeCategory": case((is_credit, "Credit"), else_="Usage"),
        "ChargeClass": case((is_late, "Correction")),
        "ChargeDescription": func.coalesce(_text_cell(_shown("reason", for_tenant)), sku),
        "ChargeFrequency": case((is_credit, "One-Time"), else_="Usage-Based"),
        **dict.fromkeys(("ServiceProviderName", "HostProviderName"), seller),
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), seller),
        "InvoiceId": null(),
        "ServiceCategory": case((is_model, "AI and Machine Learning"), else_="Other"),
        "ServiceSubcategory": case((is_model, "Generative AI"), else_="Other (Other)"),
        "ServiceName": sold,
        **dict.fromkeys(("SubAccountId", "SubAccountName"), _text_cell(_entry.tenant)),
        "SkuId": unless_credit(sku),
        "SkuMeter": unless_credit(_text_cell(charge)),
        "SkuPriceId": unless_credit(sku.concat(func.coalesce(at_rate, ""))),
        "PricingQuantity": unless_credit(case((is_tokens, millions), else_=used)),
        "PricingUnit": unless_credit(case((is_tokens, "1000000 Tokens"), else_="Units")),
        "ConsumedQuantity": unless_credit(used),
        "ConsumedUnit": unless_credit(case((is_tokens, "Tokens"), else_="Units")),
        "ListUnitPrice": func.coalesce(func.trim_scale(charges.c.list_rate), unit_price),
        "ContractedUnitPrice": unit_price,
        "Tags": _entry.tags,
        "x_Seq": _entry.seq,
        "x_Kind": _entry.kind,
        "x_EventId": _text_cell(func.coalesce(_entry.corrects, _entry.id)),
        "x_CostSource": _entry.cost_source,
        **{
            f"x_{n.title()}": _text_cell(_entry[n])
            for n in ("user", "agent", "workflow", "execution")
        },
    }
    layout = _table(cells)
    return layout._replace(select=layout.select.join_from(finance_entries, charges, true()))
