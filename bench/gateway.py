"""The gateway, with budgets, holds and the ledger, beside Portkey's, which has none of them."""

import functools
import os
import shutil
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import aiohttp
import uvloop

from bench import load, workload
from bench.metering import prompt
from bench.steady import cpu_seconds
from bench.table import show
from bench.workload import ROOT
from costbook.cli.local.child import Child, answers_ok, wait_for
from costbook.cli.local.ports import HOST
from tests.support.gateway import PROVIDER_KEYS, gateway_env, new_key
from tests.support.ports import free_port

_PORTKEY = ROOT / "bench/portkey"
_PATH = "/v1/chat/completions"


def cases():
    for size in (4500, 200_000):
        for name, more in (("", {}), (", streamed", {"stream": True})):
            yield f"{size / 1000:g} KB{name}", prompt(size, **more)


class Server(Child):
    def __init__(self, name, folder, port, command, **options):
        super().__init__(name, folder)
        self.url = f"http://{HOST}:{port}"
        self.launch = lambda: self.spawn([*map(str, command)], **options)

    def is_ready(self):
        return answers_ok(self.url)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        was_running = self.is_running
        self.stop()
        assert was_running, f"{self.name} ended:\n{self.log()}"


def portkey(folder, provider_url):
    port, script = free_port(), _PORTKEY / "node_modules/@portkey-ai/gateway/build/start-server.js"
    node = [shutil.which("node"), "--require", _PORTKEY / "confine.cjs"]
    command = [*node, script, f"--port={port}", "--headless"]
    env = {"NODE_ENV": "production", "PROVIDER_URL": provider_url}
    return Server("portkey", folder, port, command, env=env, cwd=folder)


class Way(NamedTuple):
    url: str
    headers: Callable  # from a tenant and an execution
    pids: tuple = ()  # the gateway, and then whatever else works for it


async def call(session, way, body, target, _model=None):
    async with session.post(way.url, data=body, headers=way.headers(*target)) as answer:
        text = await answer.read()
    is_whole = b"prompt_tokens" in text or text.rstrip().endswith(b"[DONE]")
    assert answer.status == 200 and is_whole, text[-500:]


async def measure(session, way, body, seconds):
    """Calls a second, the median time of a lone call, and each process's time for a call."""
    ask, targets, calls = functools.partial(call, session, way, body), load.executions(), 0

    async def counted(target):
        nonlocal calls
        await ask(target)
        calls += 1

    before = [*map(cpu_seconds, way.pids)]
    rate = await load.rate(counted, targets, seconds)
    used = [
        (cpu_seconds(pid) - was) * 1e6 / calls for pid, was in zip(way.pids, before, strict=True)
    ]
    return SimpleNamespace(rate=rate, used=used, ms=await load.paced_ms(ask, targets, seconds))


async def compare(ways, provider_url, seconds):
    """Gives the results by case, and how many calls the provider has answered for Costbook."""
    options = {"headers": {"content-type": "application/json"}}
    async with aiohttp.ClientSession(**options, connector=aiohttp.TCPConnector(limit=0)) as session:
        ours, body = ways[1], prompt(1000)
        capped = ours.headers("tenant-0", "capped") | {"x-costbook-max-usd": "0.001"}
        async with session.post(ours.url, data=body, headers=capped) as answer:
            assert answer.status == 402, "a call that does not fit its cap was not refused"
        for way in ways[1:]:  # Node compiles what it runs often, and executions get their counters.
            await load.rate(functools.partial(call, session, way, body), load.executions(), seconds)
        results = {
            name: [await measure(session, way, body, seconds) for way in ways]
            for name, body in cases()
        }
        async with session.get(provider_url) as answer:
            return results, (await answer.json())[PROVIDER_KEYS["openai"]]


def ways_to(provider_url, stack, peer):
    """Direct, through Costbook, and through Portkey."""
    database = SimpleNamespace(database_url=stack.env["COSTBOOK_DATABASE_URL"])
    keys = {tenant: new_key(database, tenant) for tenant in dict(load.executions())}
    direct = {"authorization": "Bearer none"}
    routed = direct | {
        "x-portkey-provider": "openai",
        "x-portkey-custom-host": f"{provider_url}/v1",
    }

    def keyed(tenant, execution):
        return {"authorization": f"Bearer {keys[tenant]}", "x-costbook-execution": execution}

    names = ("gateway", "postgres", "nats", "ledger", "enforcer")
    pids = tuple(stack.children[name].pid for name in names)
    return [
        Way(provider_url + _PATH, lambda *_: direct),
        Way(f"{stack.env['COSTBOOK_GATEWAY_URL']}/openai{_PATH}", keyed, pids),
        Way(peer.url + _PATH, lambda *_: routed, (peer.pid,)),
    ]


def run(seconds):
    port = free_port()
    url, command = f"http://{HOST}:{port}", [sys.executable, "-m", "bench.provider", port]
    with (
        mock.patch.dict(os.environ, gateway_env(url)),
        workload.ledger(with_gateway=True) as stack,
        Server("provider", stack.folder, port, command, cwd=ROOT),
        portkey(stack.folder, url) as peer,
    ):
        results, billed = uvloop.run(compare(ways_to(url, stack, peer), url, seconds))
        exact = "select count(*) from costbook.entries where cost_source = 'price-table'"
        assert wait_for(lambda: workload.sql(exact) == [(billed,)], 30), "not all were booked once"
        assert workload.sql("select id from costbook.holds") == []
    rates, added, used = [], [], []
    for name, (direct, ours, theirs) in results.items():
        rates.append((name, direct.rate, ours.rate, theirs.rate, f"{ours.rate / theirs.rate:.2f}x"))
        added.append((name, direct.ms, ours.ms - direct.ms, theirs.ms - direct.ms))
        used.append((name, ours.used[0], sum(ours.used[1:]), theirs.used[0]))
    show(("Calls a second", "Direct", "Costbook", "Portkey", "Ratio"), rates)
    show(("A lone call, p50 ms", "Direct", "Added by Costbook", "Added by Portkey"), added)
    show(("Processor µs a call", "Costbook's gateway", "Behind it", "Portkey"), used)
    print(f"All {billed:,} calls through Costbook were booked, once each.\n")
