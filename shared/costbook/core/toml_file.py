"""The text of a budgets or prices file."""

import tomllib
from decimal import Decimal
from typing import Any

from costbook.core.faults import Fault, FaultsError

_HINTS = {
    "Invalid value": '; text needs straight quotes, as in "day" or "$5"',
    "Expected ']": '; a name with a colon or a space needs quotes, as in "openai:gpt-4.1"',
}


def read_toml(data: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode("utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fault = Fault("file.encoding", f"line {line}", "is not UTF-8; save the file as UTF-8")
    except (ValueError, ArithmeticError, RecursionError) as error:
        problem, _, place = str(error).partition(" (at ")
        hint = next((hint for start, hint in _HINTS.items() if problem.startswith(start)), "")
        fault = Fault("file.syntax", place.removesuffix(")"), f"not TOML: {problem[:200]}{hint}")
    raise FaultsError([fault])
