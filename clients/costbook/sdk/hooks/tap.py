"""What a hook does with a request, whatever its library."""

import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from costbook.core.exchange.answer import Answer

Headers = Mapping[str, str]  # case-insensitive, or with names in lower case


@dataclass(slots=True)
class Outgoing:
    body: bytes
    timeout_seconds: float | None
    can_change: bool
    # Posts a body to another URL with the same headers, and gives the status and the answer.
    post: Callable[[str, bytes], Any]


class Tap:
    """Follows one attempt at a request. By itself, it only reads the answer.

    A hook calls `open`, sends inside `waiting`, and calls `answered`, and reads the body through
    `passing`. It calls `abandon` when the response is closed.
    """

    needs_body = False
    body: bytes | None = None  # to send, in place of the request's own
    added_headers: Headers = MappingProxyType({})
    was_sent = True  # a hook clears this if the request cannot have reached the provider
    answer: Answer | None = None
    stream: Callable[[], Any] | None = None  # a weak reference to the stream that the caller reads

    def open(self, outgoing: Outgoing) -> bool:
        """Only if `needs_body`. False if the body shows that the request is of no interest."""
        return True

    async def aopen(self, outgoing: Outgoing) -> bool:
        return True

    def waiting(self, *, is_async: bool = False) -> contextlib.AbstractContextManager[None]:
        """Around each wait on the network. An error inside ends the attempt."""
        return contextlib.nullcontext()

    def abortable(self, *, is_async: bool = False) -> contextlib.AbstractContextManager[None]:
        """Around a wait on the answer's reader, during which the provider may go on writing."""
        return contextlib.nullcontext()

    def uses_socket(self, connection: socket.socket | None) -> None:
        """Names the socket on which a blocking request waits, so that an abort can close it."""

    def answered(self, status: int, headers: Headers) -> bool:
        """False if the answer's body is of no interest."""
        self.answer = Answer(status, headers)
        return True

    def feed(self, chunk: bytes | None) -> bytes:
        """Takes decompressed bytes, or None at the end. Gives what the caller is to get."""
        assert self.answer
        return self.answer.end() if chunk is None else self.answer.feed(chunk)

    @property
    def is_complete(self) -> bool:
        return self.answer is not None and self.answer.complete

    def passing(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Reads a whole body through the tap."""
        chunk: bytes | None = b""
        while chunk is not None:
            with self.waiting():
                chunk = next(chunks, None)
            passed = self.feed(chunk)
            if self.is_complete:
                self.finish()
            if passed:
                yield passed

    async def apassing(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        chunk: bytes | None = b""
        while chunk is not None:
            with self.waiting(is_async=True):
                chunk = await anext(chunks, None)
            passed = self.feed(chunk)
            if self.is_complete:
                await self.afinish()
            if passed:
                yield passed

    def finish(self) -> None:
        pass

    async def afinish(self) -> None:
        pass

    def give_up(self) -> None:
        """The attempt has failed, and the same request is about to be sent again."""

    def abandon(self) -> None:
        """Nobody will read the rest. It may be called at any time, and more than once."""

    async def aclose(self) -> None:
        """Also hangs up, for a library that leaves an async stream to the garbage collector."""
        self.abandon()
        if close := getattr(self.stream and self.stream(), "aclose", None):
            await close()


# Each is asked in turn about a request's method, URL and headers.
FINDERS: list[Callable[[str, str, Headers], Tap | None]] = []
SENDING: ContextVar[Tap | None] = ContextVar("costbook_sending", default=None)


def tap_for(method: str, url: str, headers: Headers) -> Tap | None:
    if SENDING.get() is None:  # one library may send through another
        for find in FINDERS:
            if tap := find(method, url, headers):
                return tap
    return None


@contextlib.contextmanager
def sending(tap: Tap | None) -> Iterator[None]:
    token = SENDING.set(tap)
    try:
        yield
    finally:
        SENDING.reset(token)
