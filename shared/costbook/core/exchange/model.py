"""What an exchange says of a request before it is sent, and of its answer afterwards."""

from dataclasses import dataclass, field
from typing import Literal

from costbook.core.usage.model import Usage


@dataclass(slots=True)
class WorstCase:
    """The most that a request can use. Output counts are for all of its answers together.

    `tokens`: the counts here bound its cost.
    `media`: each of its `results` has a price that the request does not settle.
    `unknown`: it may cost anything, and `service` names it.
    """

    kind: Literal["tokens", "media", "unknown"]
    provider: str | None = None  # None leaves it to the model's name
    model: str | None = None
    service: str | None = None
    results: int = 1
    input_tokens: int = 0  # a ceiling on what the request itself shows
    unseen_tokens: int = 0  # a ceiling on the rest: files by id, stored turns, hosted tools
    previous_response: str | None = None  # a part of the unseen input that the ledger may know
    output_tokens: int = 0  # under the request's own limit, or else the model's maximum
    # The limit to send when room is tight. None if the request has its own, or can take none.
    tight_output_tokens: int | None = None
    # The lowest limit that is worth sending. None if the request can take none.
    least_output_tokens: int | None = None
    service_tier: str | None = None
    web_searches: int = 0
    units: dict[str, int] | None = None  # other things that are charged by use
    audio: bool = False


@dataclass(slots=True)
class Outcome:
    """How a response ended, going by the bytes that have come.

    `free`: the provider refused it before any work, or it has nothing to book.
    `used`: `usages` has its usage; a batch's results have one for each line.
    `unreported`: it is whole but states no usable usage. `usages` has what was seen, if anything.
    `unfinished`: it has not reached its end. `usages` has what was seen, if anything.
    `lost`: the provider may have done the work, as after a 504.
    `pending`: the provider goes on working, under the id `job`.
    """

    state: Literal["free", "used", "unreported", "unfinished", "lost", "pending"]
    usages: list[Usage] = field(default_factory=list)
    job: str | None = None  # with `used` or `free`: the job that this finishes
    reached_limit: bool = False  # the output limit ended an answer
    problem: str | None = None  # why it is `unreported`
    has_failed: bool = False  # with `unfinished`: the provider said that it has stopped
