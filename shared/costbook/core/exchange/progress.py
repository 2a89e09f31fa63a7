"""How far one response has got, from its whole body or from its events one by one."""

from typing import Any

from costbook.core.exchange import decoding
from costbook.core.exchange.model import Outcome
from costbook.core.usage import bedrock, formats
from costbook.core.usage.model import Usage, UsageError, conclude
from costbook.core.usage.reading import Reading, get, word

_LAST_EVENTS = frozenset(
    {"message_stop", "message-end", "stream-end", "conversation.response.done"}
    | {"response.completed", "response.incomplete", "response.failed", "response.cancelled"}
    | {"image_generation.completed", "image_edit.completed", "speech.audio.done"}
    | {"transcript.text.done", "transcription.done"}
    | {"interaction.complete", "interaction.completed"}
)
_ERRORS = frozenset({"error", "response.failed", "conversation.response.error"})
# The model is at work from these on, even if what it writes is hidden.
_FIRST_OUTPUTS = frozenset({"content_block_start", "response.output_item.added", "step.start"})
_WORKING = ("queued", "in_progress")


class Progress:
    def __init__(
        self,
        *,
        streaming: bool = True,
        model: str | None = None,
        background: bool = False,
        is_interaction: bool = False,
    ) -> None:
        self.reading = Reading(streaming=streaming, asked=model)
        self.ended = False  # Its last event has come.
        self._background, self._is_interaction = background, is_interaction
        self._began = self._failed = False
        self._job: str | None = None
        self._status = ""

    def for_whole_body(self) -> "Progress":
        return Progress(
            streaming=False,
            model=self.reading.asked,
            background=self._background,
            is_interaction=self._is_interaction,
        )

    @property
    def refused(self) -> bool:
        """It failed before any output, which providers do not charge for."""
        if not self._failed or self._began:
            return False
        reading = self.reading
        is_counted = reading.final and any(reading.counts.values())
        return not (reading.output_bytes or reading.fees or is_counted)

    def read(self, data: bytes) -> dict[str, Any]:
        """Adds the event in these bytes, and gives it. It is empty if they are not an object."""
        if data.strip() == b"[DONE]":
            self.ended = True
        elif data and type(event := decoding.value_of(data)) is dict:
            self.add(event)
            return event
        return {}

    def add(self, event: dict[str, Any]) -> None:
        try:
            formats.read_event(self.reading, event)
        except RecursionError:
            self.reading.fault = "the response is nested too deeply"
        kind = word(event, "type", "event_type")
        if event.get("object") == "response" or (self._is_interaction and not kind):
            self._note_job(event, is_whole=True)
            self.ended = True  # A server may send a whole body though a stream was asked for.
        elif type(inner := event.get("response") or event.get("interaction")) is dict:
            self._note_job(inner, is_whole=False)
        self._began |= kind in _FIRST_OUTPUTS
        self._failed |= kind in _ERRORS or bool(event.get("error")) or _is_blocked(event)
        self.ended |= kind in _LAST_EVENTS or _is_last(event)

    def outcome(self, *, is_whole: bool, job: str | None = None) -> Outcome:
        """`job` is the one that the request fetched, if it did."""
        reading, job = self.reading, job or self._job
        usages, problem = self._usages()
        # Gemini's chunks all have counts, which are final only with a reason to finish.
        is_final = is_whole or self.ended or reading.finished or bool(reading.raw_usage)
        if problem is None and is_final and self._status not in _WORKING:
            return Outcome("used", usages, job, reading.reached_limit)
        if job:
            is_free = self._status == "failed" and not (usages or self._began)
            return Outcome("free" if is_free else "pending", job=job)
        if self.refused:
            return Outcome("free")
        has_ended = is_whole or self.ended
        if self._failed and reading.streaming:
            # The provider has stopped. If it stated the input, little is left to guess.
            has_ended = bool(reading.counts.get("input_tokens")) and not reading.has_hidden_work
        if has_ended:
            return Outcome("unreported", usages, None, reading.reached_limit, problem)
        return Outcome("unfinished", usages, None, reading.reached_limit, has_failed=self._failed)

    def _usages(self) -> tuple[list[Usage], str | None]:
        try:
            return [conclude(self.reading)], None
        except UsageError as error:
            seen = error.partial
            has_counts = seen.input_tokens or seen.output_tokens or seen.web_searches or seen.units
            return [seen] if has_counts or seen.cost_usd else [], str(error)

    def _note_job(self, body: dict[str, Any], *, is_whole: bool) -> None:
        self._status = word(body, "status")
        is_left_working = is_whole and self._status in _WORKING
        if self._background or body.get("background") is True or is_left_working:
            self._job = word(body, "id") or self._job


def _is_blocked(event: dict[str, Any]) -> bool:
    return "promptFeedback" in event and bool(get(event["promptFeedback"], "blockReason"))


def _is_last(event: dict[str, Any]) -> bool:
    """Ollama's and Bedrock's last events have no name."""
    if event.get("done") is True or bedrock.METRICS in event:
        return True
    return "metadata" in event and get(get(event["metadata"], "usage"), "inputTokens") is not None
