"""A feed as server-sent events."""

import time
from collections.abc import AsyncIterator

from starlette.responses import StreamingResponse

from costbook.api.access import Principal
from costbook.api.feeds import MOST_READERS, MOST_READERS_OF_THREAD_TOKEN, wait_for
from costbook.core.errors import CostbookError
from costbook.service.token_cache import CACHE_SECONDS
from costbook.store.reports.activity import Subject
from costbook.wire.codec import encode

_KEEP_ALIVE_SECONDS = 15


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


def stream(auth: Principal, subject: Subject) -> EventStream:
    most = MOST_READERS_OF_THREAD_TOKEN if auth.token.thread else MOST_READERS
    auth.backend.feeds.refuse_if_full(auth.digest, most)
    return EventStream(_events(auth, subject), headers={"X-Accel-Buffering": "no"})


async def _events(auth: Principal, subject: Subject) -> AsyncIterator[bytes]:
    feeds, seen, sent = auth.backend.feeds, None, None
    with feeds.reading(subject, auth.digest) as reader:
        yield b"retry: 1000\n\n"
        sent_at = time.monotonic()
        while not (reader.ended or feeds.closed):
            try:
                await auth.backend.tokens.require_live(auth.digest)
            except CostbookError:
                return  # the client learns why when it reconnects
            text, visibility, summary = b"", auth.visibility, reader.summary
            if summary is not seen and summary:
                seen, visible = summary, visibility.summary(summary)
                if visible != sent:  # an unchanged event would reveal that a hidden budget moved
                    sent, text = visible, _event("cost", visible)
            while summary and reader.notices:
                if visibility.sees_notice(notice := reader.notices.popleft(), summary):
                    text += _event(notice.kind, notice)
            if text or time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
                sent_at = time.monotonic()
                yield text or b":\n\n"
            await wait_for(reader.changed, CACHE_SECONDS)


def _event(name: str, value: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(value))
