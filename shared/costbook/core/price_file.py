"""Operators' price entries: read from a file or a command, checked, and put in stored form.

An entry is stored as `{"versions": [...]}`, oldest first. A version has the arguments of a Price
or an `alias`, and an `effective_from` unless it has always applied.
"""

import json
import re
import tomllib
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from costbook.core.model_names import full_name, identify, tier_name
from costbook.core.price import Price, PriceError

MAX_FILE_BYTES = 8 * 2**20
MAX_NAME_LENGTH = 512
MAX_VERSIONS = 1000
MAX_FAULTS_SHOWN = 50


def entry_name(name: str) -> str:
    """The one spelling under which an entry is stored: "OpenAI/GPT-4.1" is "openai:gpt-4.1"."""
    text = name.strip() if isinstance(name, str) else ""
    if not text or len(text) > MAX_NAME_LENGTH or not text.isprintable() or text[-1] in ":/":
        raise PriceError(f'{str(name)[:60]!r} is not a model\'s name, such as "openai:gpt-4.1"')
    if "*" in text and not re.fullmatch(r"[\w-]+[:/]\*", text):
        raise PriceError(f'{text[:60]!r}: * stands only for all of a provider, as in "ollama:*"')
    return full_name(*identify(None, text.lower().replace("/*", ":*")))


def read_prices(data: bytes) -> dict[str, Any]:
    """The entries of a prices file, by name. Raises PriceError with every fault in it."""
    if len(data) > MAX_FILE_BYTES:
        raise PriceError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        document = tomllib.loads(data.decode("utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError:
        raise PriceError("the file is not UTF-8 text; save it as UTF-8") from None
    except (ArithmeticError, RecursionError, ValueError) as error:
        hint = 'names and amounts with a sign go in quotes: [prices."openai:gpt-4.1"], "$2.50"'
        raise PriceError(f"the file is not valid TOML: {error}; {hint}") from None
    if not document:  # Applying what a failed export left behind would delete every price.
        raise PriceError("the file is empty; to have no prices of your own, write [prices] alone")
    example = 'prices go under [prices."provider:model"]'
    faults = [f"{key[:60]}: unknown table; {example}" for key in document if key != "prices"]
    tables = document.get("prices", {})
    if not isinstance(tables, dict):
        raise PriceError(*faults, f"prices: not a table; {example}")
    entries: dict[str, Any] = {}
    for given, table in tables.items():
        place = f"prices.{json.dumps(given[:100], ensure_ascii=False)}"
        try:
            name = entry_name(given)
            if name in entries:
                raise PriceError(f"another entry is also for {name}")
            entries[name] = read_entry(name, table)
        except PriceError as error:
            faults.extend(f"{place}: {fault}" for fault in error.faults)
    faults.extend(_alias_loops(entries))
    if len(faults) > MAX_FAULTS_SHOWN:
        faults[MAX_FAULTS_SHOWN:] = [f"and {len(faults) - MAX_FAULTS_SHOWN} more faults"]
    if faults:
        raise PriceError(*faults)
    return entries


def read_entry(name: str, given: Any) -> dict[str, Any]:
    """A whole entry in stored form, from one version, a list of them, or the stored form."""
    if isinstance(given, Mapping) and set(given) == {"versions"}:
        given = given["versions"]
    tables = given if isinstance(given, list) else [given]
    if not 0 < len(tables) <= MAX_VERSIONS:
        raise PriceError(f"must have between 1 and {MAX_VERSIONS} versions")
    faults: list[str] = []
    versions: dict[str, dict[str, Any]] = {}
    for number, table in enumerate(tables, 1):
        try:
            version = _read_version(entry_name(name), table)
            if versions.setdefault(version.get("effective_from", ""), version) is not version:
                raise PriceError("effective_from: another version starts at the same time")
        except PriceError as error:
            place = f"version {number}: " if len(tables) > 1 else ""
            faults.extend(place + fault for fault in error.faults)
    if faults:
        raise PriceError(*faults)
    return {"versions": [versions[start] for start in sorted(versions)]}


def set_price(
    prices: Mapping[str, Any], name: str, given: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The name and stored form of an entry after one version is set among these `prices`.

    With `effective_from` the version joins the others, replacing one with the same start.
    Without, it replaces them all.
    """
    name = entry_name(name)
    entry = read_entry(name, given)
    starts = {version.get("effective_from") for version in entry["versions"]}
    if None not in starts and name in prices:
        kept = [old for old in prices[name]["versions"] if old.get("effective_from") not in starts]
        entry = read_entry(name, kept + entry["versions"])
    if faults := _alias_loops({**prices, name: entry}):
        raise PriceError(*faults)
    return name, entry


def with_service_tier(standard: Price, tier: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """A version for `set_price`: the price now in force, with `given` as one tier's rates."""
    rates = {key: value for key, value in given.items() if value is not None}
    version = standard.arguments() | {"effective_from": rates.pop("effective_from", None)}
    version["service_tiers"] = version.get("service_tiers", {}) | {tier_name(tier) or tier: rates}
    return version


def _read_version(name: str, table: Any) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise PriceError("must be a table of rates, such as input_per_1m = 2")
    given = {key: value for key, value in table.items() if value is not None}
    start, alias = given.pop("effective_from", None), given.pop("alias", None)
    faults: list[str] = []
    version: dict[str, Any] = {}
    try:
        version |= {} if start is None else {"effective_from": _instant(start).isoformat()}
    except (ValueError, OverflowError):
        faults.append(f"effective_from: {str(start)[:40]!r} is not a date like 2027-03-01")
    try:
        version |= _read_price(given) if alias is None else _read_alias(name, alias, given)
    except PriceError as error:
        faults.extend(error.faults)
    if faults:
        raise PriceError(*faults)
    return version


def _read_price(given: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(value, Mapping) for key, value in given.items() if key[:1].isdigit()):
        raise PriceError('a name with a dot goes in quotes: [prices."gpt-4.1"]')
    price = Price(**given)
    if not price.rates:
        raise PriceError("has no rates; give input_per_1m and output_per_1m (0 if free), or alias")
    return price.arguments()


def _read_alias(name: str, alias: Any, others: dict[str, Any]) -> dict[str, Any]:
    if others:
        raise PriceError("alias: takes its rates from the other model, so it cannot have its own")
    target = entry_name(alias)
    if target == name or target.endswith("*"):
        raise PriceError(f"alias: must name another model, not {target}")
    return {"alias": target}


def _instant(value: Any) -> datetime:
    """A date is its first instant in UTC, and a time without a zone is in UTC."""
    if not isinstance(value, date):
        value = datetime.fromisoformat(str(value).strip())
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    if moment.year < 1970:
        raise ValueError(value)
    return moment


def _alias_loops(entries: Mapping[str, Any]) -> list[str]:
    """Loops among the latest versions. A look-up stops at any that earlier ones form."""
    targets = {name: entry["versions"][-1].get("alias") for name, entry in entries.items()}
    faults = []
    while targets:
        path: dict[str, None] = {}
        name = next(reversed(targets))
        while name in targets:
            path[name] = None
            name = targets.pop(name)
        if name in path:
            faults.append(f"prices.{json.dumps(name)}: alias: leads back to itself")
    return faults
