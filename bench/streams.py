"""The gateway's memory with a thousand streams open, as ever more of their answers pass."""

import asyncio
import contextlib
import json
import os
import resource
import socket
import subprocess
from unittest import mock

import aiohttp
import psutil
from aiohttp import web

from bench import workload
from bench.metering import HEAD, USAGE, prompt
from bench.table import show
from costbook.cli.local.child import wait_for
from costbook.cli.local.ports import HOST
from costbook.cli.local.service import COSTBOOK

STREAMS = 1000
ROUNDS, EVENTS_A_ROUND = 4, 100
STALLED_STREAMS = 50


def event(**fields):
    return f"data: {json.dumps(HEAD | fields)}\n\n".encode()


WORDS = event(choices=[{"index": 0, "delta": {"content": "word " * 40}}])
ENDING = event(choices=[], **USAGE) + b"data: [DONE]\n\n"


class Provider:
    """Opens each stream, and leaves its writing to the benchmark."""

    def __init__(self):
        self.streams, self.done = {}, asyncio.Event()

    async def handle(self, request):
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        self.streams[(await request.json())["seed"]] = stream
        await stream.prepare(request)
        await self.done.wait()
        return stream


async def pass_on(stream, answer, data):
    await stream.write(data)
    assert await answer.content.readexactly(len(data)) == data


async def write_until_held_back(stream):
    with contextlib.suppress(TimeoutError):
        while True:  # Shielded, since aiohttp cannot write again after a write that was cancelled.
            await asyncio.wait_for(asyncio.shield(stream.write(WORDS * 100)), 5)


async def measure(listener, url, key, gateway):
    provider, rows = Provider(), []
    runner = web.ServerRunner(web.Server(provider.handle))
    await runner.setup()
    await web.SockSite(runner, listener, backlog=STREAMS).start()

    def note(state):
        rows.append((state, gateway.memory_info().rss / 1e6))

    note("Idle")
    options = {"headers": {"api-key": key}, "connector": aiohttp.TCPConnector(limit=0)}
    async with aiohttp.ClientSession(**options) as session:
        bodies = (prompt(5000, stream=True, seed=number) for number in range(STREAMS))
        answers = await asyncio.gather(*(session.post(url, data=body) for body in bodies))
        assert {answer.status for answer in answers} == {200}
        pairs = [(provider.streams[number], answer) for number, answer in enumerate(answers)]
        note(f"{STREAMS:,} streams open")
        for number in range(1, ROUNDS + 1):
            for _ in range(EVENTS_A_ROUND // 10):
                await asyncio.gather(*(pass_on(*pair, WORDS * 10) for pair in pairs))
            note(f"{number * EVENTS_A_ROUND * STREAMS * len(WORDS) / 1e6:,.0f} MB passed")
        await asyncio.gather(*(write_until_held_back(each) for each, _ in pairs[:STALLED_STREAMS]))
        note(f"{STALLED_STREAMS} clients stop reading, and their provider writes all that it can")
        await asyncio.gather(*(finish(*pair) for pair in pairs))
    provider.done.set()
    await runner.cleanup()
    return rows


async def finish(stream, answer):
    _, rest = await asyncio.gather(stream.write_eof(ENDING), answer.read())
    assert rest.endswith(b"[DONE]\n\n")


def run(_):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4 * STREAMS), most_files))
    listener = socket.create_server((HOST, 0))
    upstream = {"URL": f"http://{HOST}:{listener.getsockname()[1]}", "KEY": "none"}
    env = {f"COSTBOOK_GATEWAY_UPSTREAMS__OPENAI__{name}": text for name, text in upstream.items()}
    with mock.patch.dict(os.environ, env), workload.ledger(with_gateway=True) as stack:
        create = ("tokens", "create", "bench", "--role", "gateway", "--tenant", "acme")
        key = subprocess.check_output([*COSTBOOK, *create], text=True).strip()
        url = f"{stack.env['COSTBOOK_GATEWAY_URL']}/openai/v1/chat/completions"
        gateway = stack.children["gateway"]
        rows = asyncio.run(measure(listener, url, key, psutil.Process(gateway.pid)))
        exact = "select count(*) from costbook.entries where cost_source = 'price-table'"
        assert wait_for(lambda: workload.sql(exact) == [(STREAMS,)], 30)
    show(("The gateway", "Resident MB"), rows)
