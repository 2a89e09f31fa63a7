"""What a format's reader finds in a request, in the same terms for every format."""

from dataclasses import dataclass, field
from typing import Any, Literal

from costbook.core.exchange.model_facts import ModelFacts, facts_of
from costbook.core.exchange.prompt import Prompt
from costbook.core.model_names import joined_tiers
from costbook.core.usage.model import Usage

Body = dict[str, Any]
Field = tuple[str, ...]  # the names that lead to a value in the body

_MOST_COUNT = 10**9


@dataclass(slots=True)
class Output:
    """What a request says of the length of its answers."""

    fields: list[Field]  # where a limit is written; empty if it can take none
    limit: int = 0  # its own, or 0
    is_obeyed: bool = True  # False: its own limit is in a field that this provider ignores
    answers: int = 1
    thinking_budget: int = 0
    least_limit: int = 1  # the API refuses a lower one


@dataclass(slots=True)
class HostedTools:
    """Tools that the provider runs. After each use the model reads all of its input again."""

    uses: int = 0
    tokens_per_use: int = 0
    web_searches: int = 0
    units: dict[str, int] = field(default_factory=dict)
    has_dearer_search: bool = False  # which its response does not tell from the usual one

    def add(self, uses: int, tokens_per_use: int) -> None:
        self.uses += uses
        self.tokens_per_use = max(self.tokens_per_use, tokens_per_use)


class Request:
    def __init__(self, model: str, kind: Literal["tokens", "media", "unknown"] = "tokens") -> None:
        self.kind = kind
        self.model = model
        self.facts: ModelFacts = facts_of(model) if kind == "tokens" else ModelFacts()
        self.prompt = Prompt(self.facts)
        self.tools = HostedTools()
        self.output: Output | None = None  # None if it writes no tokens
        self.results = 1
        self.streamed = False
        self.background = False
        self.is_look_alike = False  # It only shares its path with the route's provider.
        self.service_tier: str | None = None
        self.previous_response: str | None = None
        self.can_ask_for_usage = False  # Its stream has usage only if we add `stream_options`.
        self.counting: tuple[str, Body] | None = None  # the provider's free count of its input
        self.usage: Usage | None = None  # what it uses, for a response that does not say

    @classmethod
    def of_text(cls, model: str, body: Body) -> "Request":
        """The whole body is counted, so that a field which is new to us is not left out."""
        request = cls(model)
        request.prompt.add({name: value for name, value in body.items() if name != "model"})
        request.prompt.add_tokens(request.facts.added_tokens)
        request.streamed = body.get("stream") is True
        return request

    @classmethod
    def of_unknown_cost(cls, body: Body) -> "Request":
        request = cls("", "unknown")
        request.streamed = body.get("stream") is True
        return request

    def serve_at(self, *tiers: str) -> None:
        self.service_tier = joined_tiers(*tiers)


def whole(value: Any) -> int:
    """0 for anything but a positive count: it is for the provider to refuse."""
    if type(value) is str and value.isdecimal() and len(value) < 10:
        return int(value)  # Google's JSON may have numbers as text.
    return int(value) if type(value) in (int, float) and 0 < value < _MOST_COUNT else 0
