"""Programs that know only a base URL and a key, pressing on hard caps through both gateways."""

import asyncio
import contextlib
import itertools
import random
import threading
import time
from dataclasses import dataclass

import aiohttp

from tests.support.provider import Reply

CALLS_PER_SECOND = 40
MAX_OUTPUT_TOKENS = 4000
MODELS = {"openai": "gpt-4.1", "anthropic": "claude-haiku-4-5"}
_PATHS = {"openai": "/openai/v1/chat/completions", "anthropic": "/anthropic/v1/messages"}
_STREAM_ENDS = (b"data: [DONE]", b'"message_stop"')
_LAST_CALLS_SECONDS = 3


@dataclass
class Call:
    """A caller's own account of one request. It is never sent again."""

    id: str  # its prompt, by which the provider knows it, and its thread, by which the ledger does
    api: str
    user: str
    execution: str
    is_stream: bool
    outcome: str = "cut"  # by its gateway's end; or answered, refused, failed or abandoned
    event_id: str | None = None


def reply_to(body):
    """Each answer takes a while, so that a fault finds some open, and has a cost of its own."""
    chance = random.Random(id_in(body))
    status = 500 if chance.random() < 0.05 else 200
    return Reply(
        reasoning=chance.randrange(MAX_OUTPUT_TOKENS),
        delay_seconds=chance.uniform(0, 0.3),
        status=status,
    )


def id_in(body):
    return body["messages"][0]["content"]


class Callers(threading.Thread):
    """On a thread, because faults block theirs. A call starts whether or not earlier ones ended."""

    def __init__(self, urls, key, seed):
        super().__init__(daemon=True)
        self.calls, self.stopping = [], threading.Event()
        self._urls, self._key, self._random = urls, key, random.Random(seed)
        self._numbers = itertools.count()

    def run(self):
        asyncio.run(self._keep_calling())

    def session(self):
        connector = aiohttp.TCPConnector(limit=0)
        return aiohttp.ClientSession(headers={"api-key": self._key}, connector=connector)

    async def _keep_calling(self):
        tasks = []
        async with self.session() as session:
            while not self.stopping.is_set():
                # The caps are new every second.
                user, url = f"capped-{int(time.time())}", self._random.choice(self._urls)
                execution = f"{user}-{self._random.randrange(3)}"
                tasks.append(asyncio.create_task(self.call(session, url, user, execution)))
                await asyncio.sleep(1 / CALLS_PER_SECOND)
            # Those still open are waiting for a killed gateway's holds to lapse.
            _, waiting = await asyncio.wait(tasks, timeout=_LAST_CALLS_SECONDS)
            for task in waiting:
                task.cancel()
            await asyncio.wait(tasks)

    async def call(self, session, url, user, execution):
        api, is_stream = self._random.choice([*MODELS]), self._random.random() < 0.5
        self.calls.append(call := Call(f"c{next(self._numbers)}", api, user, execution, is_stream))
        try:
            with contextlib.suppress(aiohttp.ClientError):
                await self._send(session, url, call)
        except asyncio.CancelledError:
            call.outcome = "abandoned"
            raise
        return call

    async def _send(self, session, url, call):
        body = {
            "model": MODELS[call.api],
            "max_tokens": MAX_OUTPUT_TOKENS,
            "stream": call.is_stream,
        }
        body["messages"] = [{"role": "user", "content": call.id}]
        names = {"thread": call.id, "user": call.user, "execution": call.execution}
        headers = {f"x-costbook-{name}": value for name, value in names.items()}
        async with session.post(url + _PATHS[call.api], json=body, headers=headers) as answer:
            if answer.status != 200:
                call.outcome = "refused" if answer.status == 402 else "failed"
                return
            call.event_id = answer.headers["x-costbook-event-id"]
            async for line in answer.content:  # Clients stop at a stream's last event.
                if any(end in line for end in _STREAM_ENDS):
                    call.outcome = "answered"
                    return
            call.outcome = "failed" if call.is_stream else "answered"
