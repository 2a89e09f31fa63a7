"""Cuts a stream's bytes into events, however they arrive, in time linear in their size."""

import binascii
import re
from typing import Protocol

import msgspec

# An event as it was sent, and its data, which is JSON or empty.
Frame = tuple[bytes, bytes]

_BLANK_LINE = re.compile(rb"\n\r?\n")
_LINE_END = re.compile(rb"\n")
_STRUCTURE = re.compile(rb'["{}]')
_STRING_END = re.compile(rb'["\\]')
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4
# The size of an AWS header's value, by its type. Types 6 and 7 give their own.
_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Framing(Protocol):
    pending: bytearray  # what has come since the last whole event

    def feed(self, chunk: bytes) -> list[Frame]: ...

    def end(self) -> list[Frame]: ...


class JsonLines:
    _separator = _LINE_END

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        pending = self.pending
        searched = max(len(pending) - 2, 0)  # A separator may be cut in two.
        pending += chunk
        frames, start = [], 0
        for end in [found.end() for found in self._separator.finditer(pending, searched)]:
            event = bytes(pending[start:end])
            frames.append((event, self._data(event)))
            start = end
        del pending[:start]
        return frames

    def end(self) -> list[Frame]:
        event, self.pending = bytes(self.pending), bytearray()
        return [(event, self._data(event))] if event else []

    def _data(self, event: bytes) -> bytes:
        return event


class ServerSentEvents(JsonLines):
    _separator = _BLANK_LINE

    def _data(self, event: bytes) -> bytes:
        if event.startswith(b"data:") and event.find(b"\n") == len(event) - 2:  # as most are
            return event[5:-2]
        lines = event.removeprefix(b"\xef\xbb\xbf").split(b"\n")
        data = [line[5:] for line in lines if line.startswith(b"data:")]
        # Gemini reports a failure as bare JSON between its events.
        return b"\n".join(data) if data or not event.startswith(b"{") else event


class JsonObjects:
    """Objects one after another, whatever is between them: Gemini's array, or lines of JSON."""

    def __init__(self) -> None:
        self.pending = bytearray()
        self._position = self._depth = 0
        self._in_string = False

    def feed(self, chunk: bytes) -> list[Frame]:
        pending, frames = self.pending, []
        pending += chunk
        position, start = self._position, 0
        while found := (_STRING_END if self._in_string else _STRUCTURE).search(pending, position):
            mark, position = found[0], found.end()
            if mark == b"\\":
                position += 1
            elif mark == b'"':
                self._in_string = not self._in_string
            elif mark == b"{":
                start = start if self._depth else position - 1
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    event = bytes(pending[start:position])
                    frames.append((event, event))
                    start = position
        self._position = max(position, len(pending)) - start
        del pending[:start]
        return frames

    def end(self) -> list[Frame]:
        return []


class AwsEvents:
    """AWS's binary event stream. Each event is given as the JSON that boto3 would make of it."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        pending, frames, start = self.pending, [], 0
        pending += chunk
        while len(pending) - start >= _PRELUDE_BYTES:
            size = int.from_bytes(pending[start : start + 4])
            if size < _PRELUDE_BYTES + _CHECKSUM_BYTES or len(pending) - start < size:
                break
            event = bytes(pending[start : start + size])
            frames.append((event, _aws_data(event)))
            start += size
        del pending[:start]
        return frames

    def end(self) -> list[Frame]:
        return []


class _Chunk(msgspec.Struct):
    content: str = msgspec.field(name="bytes")


def _aws_data(event: bytes) -> bytes:
    headers_end = _PRELUDE_BYTES + int.from_bytes(event[4:8])
    headers, payload = _aws_headers(event[_PRELUDE_BYTES:headers_end]), event[headers_end:-4]
    if headers.get(b":message-type", b"event") != b"event":
        return b'{"type":"error"}'
    name = headers.get(b":event-type", b"")
    if name != b"chunk":
        return b'{"%b":%b}' % (name, payload)
    try:
        return binascii.a2b_base64(msgspec.json.decode(payload, type=_Chunk).content)
    except (ValueError, RecursionError):
        return b""


def _aws_headers(data: bytes) -> dict[bytes, bytes]:
    headers, position = {}, 0
    while position < len(data) and (name_end := position + 1 + data[position]) < len(data):
        name, start = data[position + 1 : name_end], name_end + 1
        size = _HEADER_SIZES.get(data[name_end])
        if size is None:
            size, start = int.from_bytes(data[start : start + 2]), start + 2
        position = start + size
        headers[name] = data[start:position]
    return headers
