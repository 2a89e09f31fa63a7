"""One request: its worst case, the body to send, and the reader of its answer."""

from collections.abc import Callable, Mapping

from msgspec import structs

from costbook.core.exchange import bodies
from costbook.core.exchange.answer import Answer
from costbook.core.exchange.formats import (
    anthropic,
    bedrock,
    cohere,
    databricks,
    gemini,
    mistral,
    ollama,
    openai_chat,
    openai_media,
    openai_responses,
)
from costbook.core.exchange.model import WorstCase
from costbook.core.exchange.output_limit import UNKNOWN_MODEL_TOKENS, OutputLimit
from costbook.core.exchange.request import Body, Request, whole
from costbook.core.exchange.routes import Route
from costbook.core.model_names import joined_tiers
from costbook.core.usage.model import Usage
from costbook.core.usage.reading import get

_READERS: dict[str, Callable[[Route, Body], Request | None]] = {
    "chat": openai_chat.read_chat,
    "completion": openai_chat.read_completion,
    "databricks": databricks.read,
    "responses": openai_responses.read,
    "embeddings": openai_media.read_embeddings,
    "media": openai_media.read_media,
    "anthropic": anthropic.read,
    "gemini": gemini.read,
    "gemini_embed": gemini.read_embedding,
    "gemini_predict": gemini.read_prediction,
    "gemini_cache": gemini.read_cache,
    "gemini_interaction": gemini.read_interaction,
    "publisher": gemini.read_publisher,
    "converse": bedrock.read_converse,
    "invoke": bedrock.read_invoke,
    "mistral_fim": mistral.read_fim,
    "mistral_agent": mistral.read_agent,
    "mistral_conversation": mistral.read_conversation,
    "mistral_ocr": mistral.read_ocr,
    "cohere": cohere.read_chat,
    "cohere_embed": cohere.read_embedding,
    "rerank": cohere.read_rerank,
    "ollama": ollama.read,
    "ollama_embed": ollama.read_embedding,
}
# No other kind of API has these paths, so a body that we cannot read is still a model call.
_UNMISTAKABLE = ("chat", "gemini", "gemini_embed", "publisher", "converse", "media")
# With a body that is not a model call, these paths cost nothing.
_OTHERWISE_FREE = ("mistral_conversation", "ollama")
_MOST_TOKENS = 10**9
_MOST_PASSES = 100
_TOKENS_A_SECOND = 300  # an allowance, meant to be above what most models write
_OUTPUT_TO_INPUT_PRICE = 8  # A token of output costs at most this many of input at xAI.


def exchange_for(
    route: Route, body: bytes, *, can_change: bool = True, default_output_tokens: int | None = None
) -> "Exchange | None":
    """None if the body shows that this is not a model call. `can_change`: it is not signed."""
    if route.is_fetch:
        return Exchange(route, None)
    reader = _READERS.get(route.format)
    fields = bodies.decode(body) if reader else None
    if fields is None:
        is_paid = route.is_provider or route.format in _UNMISTAKABLE
    else:
        is_paid = route.is_provider and route.format not in _OTHERWISE_FREE
    try:
        request = reader(route, fields) if reader and type(fields) is dict else None
    except RecursionError:
        request, is_paid = None, True
    if request is None:
        return Exchange(route, Request("", "unknown")) if is_paid else None
    if not can_change or bodies.is_form(body):
        request.can_ask_for_usage, request.counting = False, None
        if request.output:
            request.output.fields = []
    return Exchange(route, request, fields, default_output_tokens)


class Exchange:
    """`worst` is None for a request that only fetches or cancels a job."""

    def __init__(
        self,
        route: Route,
        request: Request | None,
        fields: Body | None = None,
        default_output_tokens: int | None = None,
    ) -> None:
        self.route = route
        self.streamed = request.streamed if request else "stream=true" in route.url.lower()
        self.worst: WorstCase | None = None
        self._request = request or Request("", "unknown")
        self._fields = fields or {}
        self._limit: OutputLimit | None = None
        self._hides_usage = False
        if request is not None:
            self.worst = self._worst_case(request, default_output_tokens)
            self._bound_unseen()

    def body_to_send(self, output_tokens: int | None) -> bytes | None:
        """The body that keeps within the output that was held, or None to send the original."""
        request, fields = self._request, self._fields
        if request.output and self._limit and (limit := self._limit.to_send(output_tokens)):
            for field in request.output.fields:
                fields = bodies.with_field(fields, field, limit)
        if request.can_ask_for_usage:
            fields = bodies.with_field(fields, ("stream_options", "include_usage"), True)
            self._hides_usage = True
        return None if fields is self._fields else bodies.encode(fields)

    def count_request(self) -> tuple[str, bytes] | None:
        """The URL and body of the provider's free token count, if it would settle the input."""
        request = self._request
        prompt = request.prompt
        is_unseen = prompt.has_unseen or prompt.margin_tokens or request.previous_response
        if request.counting is None or not is_unseen or request.tools.uses:
            return None
        url, fields = request.counting
        return url, bodies.encode(fields)

    def counted(self, status: int, body: bytes) -> None:
        request = self._request
        request.counting = None
        count = bodies.decode(body) if status == 200 else None
        tokens = whole(get(count, "input_tokens", "totalTokens")) if type(count) is dict else 0
        if self.worst and tokens:
            # Providers call their count an estimate.
            self.worst.input_tokens = tokens + tokens // 50 + 32
            self.worst.previous_response = request.previous_response = None
            request.prompt.has_unseen, request.prompt.margin_tokens = False, 0
            self._bound_unseen()

    def previous_response_was(self, tokens: int) -> None:
        """`tokens` is that response's input and output together."""
        if self.worst and self.worst.previous_response:
            self.worst.input_tokens += tokens
            self.worst.previous_response = self._request.previous_response = None
            self._bound_unseen()

    def usage_when_left(
        self, seen: Usage | None, *, seconds: float, unread_seconds: float, limit: int | None
    ) -> Usage | None:
        """What a stream that is closed early is billed for. None if only its hold can say.

        Only time bounds the output that nobody read, and reasoning, which is not streamed.
        """
        request, seen = self._request, seen or Usage(estimated=True)
        is_unseen = request.prompt.has_unseen or request.previous_response
        if not self.worst or request.tools.uses or (is_unseen and not seen.input_tokens):
            return None
        output = seen.output_tokens + int(unread_seconds) * _TOKENS_A_SECOND
        if request.facts.reasons or (request.output and request.output.thinking_budget):
            output = max(output, int(seconds * _TOKENS_A_SECOND))
        output = min(output, limit or self.worst.output_tokens)
        return structs.replace(seen, output_tokens=max(seen.output_tokens, output))

    def answer(self, status: int, headers: Mapping[str, str]) -> Answer:
        return Answer(
            status,
            headers,
            route=self.route,
            model=self._request.model,
            streamed=self.streamed,
            background=self._request.background,
            hide_usage=self._hides_usage,
            usage=self._request.usage,
            has_dearer_search=self._request.tools.has_dearer_search,
        )

    def _worst_case(self, request: Request, default_output_tokens: int | None) -> WorstCase:
        route, provider = self.route, self.route.provider
        if request.is_look_alike and provider == "cohere" and not route.is_provider:
            provider = None
        if request.kind == "unknown":
            return WorstCase("unknown", provider, service=route.service)
        if request.kind == "media":
            return WorstCase("media", provider, request.model, results=request.results)
        worst = WorstCase(
            "tokens",
            provider,
            request.model,
            input_tokens=request.prompt.tokens,
            previous_response=request.previous_response,
            service_tier=joined_tiers(request.service_tier or route.service_tier, route.region),
            web_searches=request.tools.web_searches,
            units=request.tools.units or None,
            audio=request.prompt.audio,
        )
        if request.output:
            self._limit = limit = OutputLimit(
                request.output, request.facts, worst.input_tokens, default_output_tokens
            )
            worst.output_tokens = min(limit.most, _MOST_TOKENS)
            worst.tight_output_tokens = limit.tight and min(limit.tight, _MOST_TOKENS)
            worst.least_output_tokens = limit.least and min(limit.least, _MOST_TOKENS)
        return worst

    def _bound_unseen(self) -> None:
        """The model reads at most its window, once and then again after each use of a tool."""
        worst, request = self.worst, self._request
        if worst is None or worst.kind != "tokens":
            return
        window, tools = request.facts.window, request.tools
        is_unseen = request.prompt.has_unseen or request.previous_response
        first = window if is_unseen else worst.input_tokens + request.prompt.margin_tokens
        passes = min(tools.uses, _MOST_PASSES)
        total = sum(min(first + use * tools.tokens_per_use, window) for use in range(passes + 1))
        unseen = max(total + (tools.uses - passes) * window - worst.input_tokens, 0)
        if request.output and request.facts.reasons_beyond_limit:
            # Only unseen input can be cut to the room that is left, so its price stands in.
            reasoning = request.facts.output or UNKNOWN_MODEL_TOKENS
            unseen += reasoning * request.output.answers * _OUTPUT_TO_INPUT_PRICE
        worst.unseen_tokens = min(unseen, _MOST_TOKENS)
