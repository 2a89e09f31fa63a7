"""What the formats share: a request, the script for its answer, and the tokens that it costs."""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message

from tests.support.provider.models import MODELS, UNLISTED

CREATED_AT = 1_800_000_000
WORD = "one "


@dataclass
class Reply:
    """How to answer one request. A word is a token."""

    words: int = 5
    reasoning: int = 0  # tokens that come before the words, unseen, and count against the limit
    text: str | None = None  # to say in place of the words, at their price
    tool: str | None = None  # ask for this tool
    searches: int = 0  # with the provider's search tool, if the request offers it
    search_tokens: int = 8000  # of input, for each search
    input_tokens: int | None = None  # by default, from the request's size
    cached_tokens: int = 0
    usage: bool = True
    status: int = 200
    billed: bool = False  # though the status is an error, as behind a gateway that gave up
    error_event: bool = False  # a stream that has nothing but an error
    stall_after: int | None = None  # words; then wait for the client to hang up
    cut_after: int | None = None  # words; then drop the connection, and bill the whole answer
    delay_seconds: float = 0
    polls: int = 2  # that find a background response or a batch unfinished
    gzip: bool = False  # if the client accepts it


class RejectedError(Exception):
    """The real provider would refuse this request, and bill nothing."""

    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def json_line(event):
    return f"{json.dumps(event)}\n".encode()


@dataclass
class Whole:
    value: object  # JSON, or bytes
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


@dataclass
class Stream:
    events: list
    frame: Callable = sse
    content_type: str = "text/event-stream"


@dataclass
class Request:
    provider: object
    method: str
    host: str
    path: str
    query: dict
    headers: Message
    data: bytes
    body: dict
    client_port: int
    reply: Reply = field(default_factory=Reply)
    in_batch: bool = False
    cost_usd: Decimal = Decimal(0)  # what it has been billed

    def count(self, *fields):
        """The input's tokens, with those of the files and earlier answers that it names by id."""
        text = json.dumps([self.body[f] for f in fields if self.body.get(f)], ensure_ascii=False)
        names = set(re.findall(r"\b(?:file|resp|msg)[-_][0-9a-f]{32}\b", text))
        return len(text) // 5 + 1 + sum(self.provider.stored_tokens.get(n, 0) for n in names)

    def generate(self, model, input_tokens, limit, *, stream=False, searches=0, fees_usd=0):
        """Do the work and bill it. A stream's work ends when its client hangs up."""
        reply, listed = self.reply, MODELS.get(model, UNLISTED)
        if limit is not None and not 0 < limit <= listed.max_output_tokens:
            raise RejectedError(f"{model} allows 1 to {listed.max_output_tokens} tokens: {limit}")
        inputs = reply.input_tokens or input_tokens + reply.cached_tokens
        if inputs > listed.context_tokens:
            raise RejectedError(f"the prompt is too long for {model}: {inputs} tokens")
        inputs += searches * reply.search_tokens
        limit = limit or listed.max_output_tokens
        reasoning = min(reply.reasoning, limit)
        words = billed_words = min(reply.words, limit - reasoning)
        if stream and reply.stall_after is not None:
            billed_words = min(words, reply.stall_after)
        cost_usd = listed.cost_usd(inputs, reply.cached_tokens, reasoning + billed_words)
        charge = cost_usd / (2 if self.in_batch else 1) + Decimal(fees_usd)
        self.provider.charges.append(charge)
        self.cost_usd += charge
        pieces = [WORD] * words if reply.text is None else [reply.text]
        is_cut = words < reply.words
        return Answer(model, inputs, reply.cached_tokens, reasoning, words, pieces, is_cut)


@dataclass
class Answer:
    model: str
    input_tokens: int  # with the cached ones
    cached_tokens: int
    reasoning: int
    words: int
    pieces: list[str]
    is_cut: bool  # by the limit
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def text(self):
        return "".join(self.pieces)

    @property
    def output_tokens(self):
        return self.reasoning + self.words

    @property
    def total_tokens(self):
        return self.input_tokens + self.output_tokens


@dataclass
class Job:
    """Work that was billed when it was accepted, and whose result is fetched later."""

    polls: int
    unfinished: dict
    finished: dict
    parts: list = field(default_factory=list)  # a response's events, or a batch's results

    def poll(self):
        self.polls -= 1
        return self.unfinished if self.polls >= 0 else self.finished


def find_job(request, name):
    if name not in request.provider.jobs:
        raise RejectedError(f"{name} was not found", 404)
    return request.provider.jobs[name]
