"""What has been learnt from a response so far. A whole body is a stream of one event."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from costbook.core.errors import InvalidInputError
from costbook.core.model_names import joined_tiers
from costbook.core.money import MAX_CALL_USD, usd

MAX_COUNT = 10**12
MOST_UNKNOWN = 8  # names that one call keeps
_SEQUENCES = (list, tuple)
_LIMIT_REASONS = frozenset({"length", "max_tokens", "max_output_tokens"})


def get(source: Any, *names: str) -> Any:
    """The first of these fields that is not null, in a dict or an SDK's object alike."""
    if source is None:
        return None
    extra = None
    if type(source) is not dict:
        # Most names are absent, and a pydantic model is slow to say so.
        if hasattr(source, "__pydantic_extra__"):
            source, extra = source.__dict__, source.__pydantic_extra__
        elif not isinstance(source, Mapping):
            source = {name: getattr(source, name, None) for name in names}
    for name in names:
        if (value := source.get(name)) is not None:
            return value
        if extra and (value := extra.get(name)) is not None:
            return value
    return None


def fields_of(source: Any) -> Mapping[str, Any]:
    """Every field of a dict or an SDK's object."""
    if type(source) is dict or isinstance(source, Mapping):
        return source
    return getattr(source, "__dict__", {}) | (getattr(source, "__pydantic_extra__", None) or {})


def listed(source: Any, name: str, *others: str) -> Sequence[Any]:
    value = source.get(name) if type(source) is dict and not others else get(source, name, *others)
    return value if isinstance(value, _SEQUENCES) else ()


def word(source: Any, name: str, *others: str) -> str:
    """A text field, or "". Google's SDK has enums where its REST API has strings."""
    # This runs several times for each event of a stream, so the usual case makes no call.
    value = source.get(name) if type(source) is dict and not others else get(source, name, *others)
    if value is not None and type(value) is not str:
        value = getattr(value, "value", value)
    return value if isinstance(value, str) else ""


class Reading:
    def __init__(self, *, streaming: bool, asked: str | None = None) -> None:
        self.streaming = streaming
        self.asked = asked  # The request's model, since some responses name none.
        self.counts: dict[str, int] = {}  # Token counts and other units, by name.
        self.fees: dict[str, int] = {}  # Uses that are counted from the output.
        self.others: dict[str, dict[str, int]] = {}  # What other models used, beside `counts`.
        self.unknown_tools: set[str] = set()
        # Each usage as it was stated, with the names of the fields that its reader knows.
        self.stated: dict[str, tuple[Any, frozenset[str]]] = {}
        self.final = False  # The counts cover the whole call.
        self.doubtful = False  # The counts are whole, but do not settle the cost.
        self.fault: str | None = None
        self.cost_usd: Decimal | None = None
        self.service_tier: str | None = None
        self.provider: str | None = None
        self.model: str | None = None
        self.response_id: str | None = None
        self.wants_tools = False
        self.reached_limit = False  # The output limit ended an answer.
        self.output_bytes = 0
        # What a format must remember from one event to the next.
        self.raw_usage: dict[str, Any] = {}
        self.unfinished: set[int] = set()
        self.finished = False
        self.queries: dict[str, set[str]] = {}
        self.has_blocks = False
        self.wrote_media = ""  # "image" or "audio", if the answer has one
        self.has_hidden_work = False  # Thoughts or tools, which the bytes seen do not measure.
        self.declined_for: list[str] = []  # why each model handed over to a fallback
        self.containers: set[str] = set()
        self.container_gigabytes = 1

    @property
    def called(self) -> str:
        return (self.model or self.asked or "").lower()

    def count(self, source: Any, *names: str) -> int:
        if source is None or (value := get(source, *names)) is None:
            return 0
        if type(value) is int and 0 <= value <= MAX_COUNT:
            return value
        # Some gateways write 12.0 or "12".
        digits = str(value).removesuffix(".0") if isinstance(value, float | Decimal | str) else ""
        if digits.isdecimal() and len(digits) <= 12:
            return int(digits)
        self.fault = f"{names[0]} is not a whole number between 0 and {MAX_COUNT:,}"
        return 0

    def seconds(self, source: Any, *names: str) -> int:
        """A length of time, to the whole second above."""
        seconds = self.amount(source, *names)
        return math.ceil(seconds) if seconds else 0

    def amount(self, source: Any, *names: str) -> Decimal | None:
        value = get(source, *names)
        try:
            return None if value is None else usd(value, names[0], most=MAX_CALL_USD)
        except InvalidInputError as error:
            self.fault = str(error)
            return None

    def name(self, model: str, response_id: str) -> None:
        self.model = model or self.model
        self.response_id = response_id or self.response_id

    def served_at(self, *tiers: str | None) -> None:
        self.service_tier = joined_tiers(*tiers) or self.service_tier

    def add_other(self, model: str, counts: Mapping[str, int]) -> None:
        total = self.others.setdefault(model, {})
        for name, count in counts.items():
            total[name] = total.get(name, 0) + count

    def used_unknown(self, tool: str) -> None:
        if len(self.unknown_tools) < MOST_UNKNOWN:
            self.unknown_tools.add(tool)

    def saw(self, *outputs: Any) -> bool:
        """Measure text or tool arguments, in case the final counts never come."""
        before = self.output_bytes
        for output in outputs:
            if output:
                text = output if type(output) is str else str(output)
                self.output_bytes += len(text if text.isascii() else text.encode(errors="replace"))
        return self.output_bytes > before

    def stopped_for(self, reason: str) -> None:
        self.reached_limit |= reason.lower() in _LIMIT_REASONS

    def used(self, fee: str) -> None:
        self.fees[fee] = self.fees.get(fee, 0) + 1

    def progress(self, index: Any, *, wrote: bool, finished: bool) -> None:
        """Follow each of a stream's parallel answers to its end."""
        index = index if type(index) is int else 0
        if finished:
            self.finished = True
            self.unfinished.discard(index)
        elif wrote:
            self.unfinished.add(index)
            self.final = False
