"""Images and transcripts, whose responses often state no tokens."""

from typing import Any

from costbook.core.usage import openai
from costbook.core.usage.reading import Reading, get, listed, word

IMAGE_EVENTS = ("image_generation.completed", "image_edit.completed")


def has_images(body: Any) -> bool:
    return any(get(each, "b64_json", "url") for each in listed(body, "data")[:1])


def read_images(reading: Reading, body: Any) -> None:
    reading.name(word(body, "model"), "")
    if (usage := get(body, "usage")) is not None:
        openai.read_usage(reading, usage)
    if get(usage, "output_tokens"):
        reading.counts = openai.image_counts_in(reading, usage)
    else:
        reading.fault = None
        reading.counts = {"image_generations": len(listed(body, "data", "images")) or 1}
    if model := word(drawing := get(body, "svg_usage"), "model"):
        reading.others = {model: openai.counts_in(reading, drawing)}
    reading.final = True


def duration_of(body: Any) -> Any:
    """A transcript's, in seconds: Whisper's, ElevenLabs', AssemblyAI's or Deepgram's."""
    if get(body, "text", "segments") is not None:
        return get(body, "duration", "audio_duration_secs", "audio_duration")
    return get(get(body, "metadata"), "duration") if get(body, "results") else None


def read_transcript(reading: Reading, body: Any) -> None:
    seconds = reading.seconds({"duration": duration_of(body)}, "duration")
    reading.counts, reading.final = {"audio_seconds": seconds}, True
