"""How much each model can read and write, from the patterns in facts.toml."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from costbook.core import facts

_MOST_NAME_LENGTH = 512


class ModelFacts(NamedTuple):
    """facts.toml describes the fields. The defaults are for a model that we do not know."""

    output: int | None = None
    window: int = 1_050_000
    reasons: bool = False
    reasons_beyond_limit: bool = False
    added_tokens: int = 200
    tools_tokens: int = 700
    image_tokens: int = 5_000


@lru_cache(maxsize=1024)
def facts_of(model: str) -> ModelFacts:
    name = model[-_MOST_NAME_LENGTH:].lower()
    return next((known for names, known in _table() if names.search(name)), ModelFacts())


@cache
def _table() -> list[tuple[re.Pattern[str], ModelFacts]]:
    return [
        (
            re.compile(rf"(?<![a-z0-9])(?:{entry['models']})"),
            ModelFacts(**{name: entry[name] for name in ModelFacts._fields if name in entry}),
        )
        for entry in facts.rows("limits")
    ]
