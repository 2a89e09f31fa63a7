"""Reads a response on its way to the caller, and says how it ended."""

from collections.abc import Mapping

from costbook.core.exchange import decoding, framing, jobs
from costbook.core.exchange.model import Outcome
from costbook.core.exchange.progress import Progress
from costbook.core.exchange.routes import Route
from costbook.core.model_names import joined_tiers
from costbook.core.usage import bedrock
from costbook.core.usage.model import Usage

# The most that is kept of one body or one event. A larger one passes unread.
MOST_KEPT_BYTES = 256 * 2**20

# A proxy gave up waiting, or lost its connection, while the provider may have been working.
_LOST = frozenset({408, 504, 520, 524, 598, 599})
_FRAMINGS: dict[str, type[framing.Framing]] = {
    "text/event-stream": framing.ServerSentEvents,
    "amazon.eventstream": framing.AwsEvents,
    "ndjson": framing.JsonLines,
    "jsonl": framing.JsonLines,
    "stream+json": framing.JsonLines,
}
_MEDIA = ("audio/", "video/", "image/")
_SSE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_JSON_STARTS = (b"{", b"[")
_BLANKS = b"\xef\xbb\xbf \t\r\n"  # with the byte order mark
_START_BYTES = 6  # enough to tell a body's framing


class Answer:
    """The keywords are what an exchange knows from its request.

    `background`: the provider goes on if the stream is closed.
    `usage`: what the request is known to use, for a response that does not say.
    """

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        *,
        route: Route | None = None,
        model: str | None = None,
        streamed: bool = False,
        background: bool = False,
        hide_usage: bool = False,
        usage: Usage | None = None,
        has_dearer_search: bool = False,
    ) -> None:
        self._status, self._headers, self._usage = status, headers, usage
        self._job = route.job if route else None
        self._region = route.region if route else None
        self._has_dearer_search = has_dearer_search
        self._is_fetch = route is not None and route.is_fetch
        self._results = jobs.Results() if route and route.format == "results" else None
        self._progress = Progress(
            model=model,
            background=background,
            is_interaction=route is not None and "/interactions" in route.path,
        )
        media_type = str(headers.get("content-type") or "").lower()
        kind = next((kind for name, kind in _FRAMINGS.items() if name in media_type), None)
        if self._results:
            kind = framing.JsonLines
        elif hide_usage:
            kind = framing.ServerSentEvents
        is_success = 200 <= status < 300
        self.is_stream = is_success and (kind is not None or streamed)
        self._framing = kind() if kind and is_success else None
        self._hide_usage = hide_usage
        self._is_read = is_success and not media_type.startswith(_MEDIA)
        self._body = bytearray()  # while it has no framing
        self._ended = self._too_large = False

    @property
    def complete(self) -> bool:
        return self._ended or self._progress.ended or self._progress.refused

    def feed(self, chunk: bytes) -> bytes:
        """Takes the next bytes of the body, and gives those that the caller is to get."""
        if not self._is_read or self._ended:
            return chunk
        if self._framing is None:
            self._keep(chunk)
            return chunk
        passed = self._take(self._framing.feed(chunk))
        if len(self._framing.pending) > MOST_KEPT_BYTES:
            passed += self._framing.pending if self._hide_usage else b""
            self._framing.pending.clear()
            self._is_read, self._too_large = False, True
        return passed if self._hide_usage else chunk

    def end(self) -> bytes:
        """Gives what was held back, if anything."""
        self._ended = True
        return self._take(self._framing.end()) if self._framing else b""

    def outcome(self) -> Outcome:
        outcome = self._read_outcome()
        for usage in outcome.usages:
            if self._region:
                usage.service_tier = joined_tiers(usage.service_tier, self._region)
            if self._has_dearer_search and usage.web_searches:
                usage.estimated = True
        return outcome

    def _read_outcome(self) -> Outcome:
        if not 200 <= self._status < 300:
            return Outcome("lost" if self._status in _LOST and not self._is_fetch else "free")
        if self._results:
            is_whole = self._ended and self._status == 200 and not self._too_large
            return self._results.outcome(self._job, is_whole=is_whole)
        if self._framing is None:
            outcome = self._body_outcome()
        else:
            outcome = self._progress.outcome(is_whole=False, job=self._job)
        if self._is_fetch and not self._job:
            return Outcome("free")
        if outcome.state in ("unreported", "unfinished"):
            if self._usage:
                return Outcome("used", [self._usage])
            if self._too_large and self._ended:
                problem = f"the response is over {MOST_KEPT_BYTES >> 20} MiB, so it was not read"
                return Outcome("unreported", outcome.usages, problem=problem)
        return outcome

    def _keep(self, chunk: bytes) -> None:
        """Keeps a body that is JSON. Its first bytes may show that it is a stream, or neither."""
        body = self._body
        is_known = len(body) >= _START_BYTES
        body += chunk if body else chunk.lstrip(_BLANKS)
        if len(body) > MOST_KEPT_BYTES:
            self._is_read, self._too_large = False, True
        elif not is_known and len(body) >= _START_BYTES:
            self._framing = _framing_of(body, streamed=self.is_stream)
            self._is_read = self._framing is not None or body.startswith(_JSON_STARTS)
        if self._framing:
            self.is_stream = True
            self._take(self._framing.feed(bytes(body)))
        if self._framing or not self._is_read:
            body.clear()

    def _take(self, frames: list[framing.Frame]) -> bytes:
        """Reads the events. If one is to be hidden, gives the bytes of the others."""
        passed = []
        for sent, data in frames:
            if self._results:
                self._results.add(decoding.result_of(data))
                continue
            event = self._progress.read(data)
            if self._hide_usage:
                is_usage = event.get("usage") and not event.get("choices") and sent != data
                passed.append(b"" if is_usage else sent)
        return b"".join(passed)

    def _body_outcome(self) -> Outcome:
        data = bytes(self._body)
        body = decoding.value_of(data) if self._is_fetch else decoding.without_vectors(data)
        if type(body) is not dict and data.startswith(_JSON_STARTS):
            # It was cut short, or it is a stream that its content type did not announce.
            progress = Progress()
            for _, event in framing.JsonObjects().feed(data):
                progress.read(event)
            return progress.outcome(is_whole=body is not None, job=self._job)
        if of_batch := jobs.batch_outcome(body):
            return of_batch
        progress = self._progress.for_whole_body()
        if type(body) is dict:
            progress.add(body)
        bedrock.read_headers(progress.reading, self._headers)
        is_whole = type(body) is dict or (self._ended and not self.is_stream)
        return progress.outcome(is_whole=is_whole, job=self._job)


def _framing_of(start: bytearray, *, streamed: bool) -> framing.Framing | None:
    if start.startswith(_SSE_STARTS):
        return framing.ServerSentEvents()
    if streamed and start.startswith(_JSON_STARTS):
        return framing.JsonObjects()
    # An event of AWS's starts with its length, whose high byte is zero.
    return framing.AwsEvents() if streamed and start[0] == 0 else None
