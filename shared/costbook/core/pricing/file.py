"""Operators' prices and discounts: read from a file or a command, checked, and put in stored form.

A price's version has the arguments of a Price or an `alias`; a discount's has a `percent_off`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from costbook.core.errors import InvalidInputError
from costbook.core.faults import Faults, FaultsError
from costbook.core.model_names import entry_name, identify
from costbook.core.money import plain
from costbook.core.pricing.forms import DiscountForm, PriceForm
from costbook.core.pricing.price import Price
from costbook.core.pricing.versions import MAX_VERSIONS, starting, with_version
from costbook.core.toml_file import read_toml

MAX_FILE_BYTES = 8 * 2**20
_EXAMPLE = 'write [prices."provider:model"] or [discounts."provider:*"]'

VersionReader = Callable[[str, Any], dict[str, Any]]


class PricesFile(NamedTuple):
    """Stored entries, by name."""

    prices: dict[str, Any]
    discounts: dict[str, Any]

    def settings(self) -> dict[Any, dict[tuple[str, ...], Any]]:
        """By their kind of setting."""
        kinds = {"price": self.prices, "discount": self.discounts}
        return {kind: {(name,): each[name] for name in each} for kind, each in kinds.items()}


def read_prices(data: bytes) -> PricesFile:
    """Raises FaultsError, with every fault."""
    if len(data) > MAX_FILE_BYTES:
        message = f"the file is larger than {MAX_FILE_BYTES >> 20} MiB"
        raise FaultsError.of("file.too_large", "", message)
    faults, document = Faults(), read_toml(data)
    if not document:  # Applying what a failed export left behind would delete every price.
        message = "the file is empty; to have no prices of your own, write [prices] alone"
        faults.add("file.empty", (), message)
    for key in document:
        if key not in PricesFile._fields:
            faults.add("field.unknown", (key,), f"unknown table; {_EXAMPLE}")
    prices = _read_section(document, "prices", entry_name, read_price, faults)
    discounts = _read_section(document, "discounts", discount_name, read_discount, faults)
    for name in _alias_loops(prices):
        faults.add("alias.loop", ("prices", name, "alias"), "leads back to itself")
    faults.raise_any()
    return PricesFile(prices, discounts)


def _read_section(
    document: Mapping[str, Any],
    section: str,
    read_name: Callable[[str], str],
    read_version: VersionReader,
    faults: Faults,
) -> dict[str, Any]:
    if not isinstance(tables := document.get(section, {}), dict):
        faults.add("value.invalid", (section,), f"not a table; {_EXAMPLE}")
        return {}
    entries: dict[str, Any] = {}
    for given, table in tables.items():
        with faults.at(section, given):
            if (name := read_name(given)) in entries:
                raise InvalidInputError(f"another entry is also for {name}")
            entries[name] = _read_entry(name, table, read_version)
    return entries


def _read_entry(name: str, given: Any, read_version: VersionReader) -> dict[str, Any]:
    """A whole entry in stored form, from one version, a list of them, or the stored form."""
    if isinstance(given, Mapping) and set(given) == {"versions"}:
        given = given["versions"]
    tables = given if isinstance(given, list) else [given]
    if not 0 < len(tables) <= MAX_VERSIONS:
        raise InvalidInputError(f"must have between 1 and {MAX_VERSIONS} versions")
    faults = Faults()
    versions: dict[str, dict[str, Any]] = {}
    for number, table in enumerate(tables, 1):
        path = (str(number),) if len(tables) > 1 else ()
        with faults.at(*path):
            version = read_version(name, table)
            if versions.setdefault(version.get("effective_from", ""), version) is not version:
                message = "another version starts at the same time"
                faults.add("field.repeated", (*path, "effective_from"), message)
    faults.raise_any()
    return {"versions": [versions[start] for start in sorted(versions)]}


def set_price(
    prices: Mapping[str, Any], name: str, given: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The name and stored form of an entry after one whole version is set among these `prices`."""
    name = entry_name(name)
    entry = with_version(prices.get(name), read_price(name, given))
    if _alias_loops({**prices, name: entry}):
        raise FaultsError.of("alias.loop", "alias", "leads back to itself")
    return name, entry


def discount_name(name: str) -> str:
    """As a price's name, but a provider's alone stands for all its models."""
    entry = entry_name(name)
    provider, rest = identify(None, f"{name.strip()}/*")
    return f"{provider}:*" if provider and rest == "*" else entry


def read_discount(name: str, table: Any) -> dict[str, Any]:
    given = _fields(table, "must be a table, with percent_off = 15")
    # The other fields are checked first, as a missing one was probably misspelt.
    form = DiscountForm.parse({"percent_off": "0"} | given)
    if "percent_off" not in given:
        raise FaultsError.of("value.invalid", "percent_off", "is required, as in percent_off = 15")
    return starting(form.effective_from) | {"percent_off": plain(form.percent_off)}


def _fields(table: Any, otherwise: str) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InvalidInputError(otherwise)
    if any(isinstance(value, Mapping) for key, value in table.items() if key[:1].isdigit()):
        raise InvalidInputError('a name with a dot goes in quotes, as in "gpt-4.1"')
    return {key: value for key, value in table.items() if value is not None}


def read_price(name: str, table: Any) -> dict[str, Any]:
    given = _fields(table, "must be a table of rates, such as input_per_1m = 2")
    if "alias" in given and given.keys() - {"alias", "effective_from"}:
        message = "takes its rates from the other model, so it cannot have its own"
        raise FaultsError.of("value.invalid", "alias", message)
    form = PriceForm.parse(given)
    start = starting(form.effective_from)
    if form.alias is None:
        if not form.rates():
            message = "has no rates; give input_per_1m and output_per_1m (0 if free), or alias"
            raise FaultsError.of("rate.missing", "", message)
        return start | Price(**form.model_dump(exclude={"alias", "effective_from"})).arguments()
    if form.alias == name or form.alias.endswith("*"):
        raise FaultsError.of("value.invalid", "alias", f"must name another model, not {form.alias}")
    return start | {"alias": form.alias}


def _alias_loops(entries: Mapping[str, Any]) -> list[str]:
    """A name on each loop among the latest versions. A look-up stops at any of earlier ones."""
    targets = {name: entry["versions"][-1].get("alias") for name, entry in entries.items()}
    looping = []
    while targets:
        path = set()
        name = next(reversed(targets))
        while name in targets:
            path.add(name)
            name = targets.pop(name)
        if name in path:
            looping.append(name)
    return looping
