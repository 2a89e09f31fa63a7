"""How long the dashboard's pages take in Chromium, and what the workers' HTTP routes carry.

python -m bench.pages --events 200000
"""

import argparse
import asyncio
import json
import random
import time
import uuid
from urllib.parse import urlsplit

import uvloop

from bench import load, workload
from bench.fill import fill_ledger
from bench.table import show
from tests.support.browser import chromium

EVENTS = 2_000_000
_VISITS = 9
_READERS = 500
# From following a link until all of the page's data has been fetched and laid out.
_VISIT = """async (hash) => {
    const began = performance.now();
    const shown = new Promise((done) => addEventListener("hashchange", done, { once: true }));
    location.hash = hash;
    await shown;
    while (document.querySelector("[aria-busy]")) await new Promise((go) => setTimeout(go, 1));
    if (document.querySelector(".banner.red")) throw new Error(document.body.innerText);
    document.body.offsetHeight;
    return performance.now() - began;
}"""


def pages(stack):
    [(tenant, thread, execution)] = workload.sql(
        "select tenant, thread, execution from costbook.entries order by seq desc limit 1"
    )
    addresses = {
        "Overview, 30 days": "overview",
        "Overview, 24 hours": "overview?range=24h",
        "Overview by tenant, with top users": "overview?by=tenant&top=user",
        "Overview of the largest tenant": "overview?tenant=tenant-0",
        "Threads": "threads",
        "A thread": f"threads?id={thread}&tenant={tenant}",
        "Executions": "executions",
        "An execution": f"executions?id={execution}&tenant={tenant}",
        "Budgets": "budgets",
        "Prices": "prices",
        "Attention": "attention",
        "Audit": "audit",
    }
    times = {title: [] for title in addresses}
    with chromium() as browser:
        page = browser.new_page()
        page.goto(stack.sign_in_link)
        page.wait_for_selector(".chart")
        page.evaluate(_VISIT, "#/audit")
        for _ in range(_VISITS):
            for title, address in addresses.items():
                times[title].append(float(page.evaluate(_VISIT, f"#/{address}")))
    rows = [(title, load.percentile(each, 50), max(each)) for title, each in times.items()]
    show(("Page", "p50 ms", "Slowest ms"), rows)


class Http:
    """Bare keep-alive connections: an HTTP library would use more of the cores than the API."""

    def __init__(self, env):
        self._url, self._token = urlsplit(env["COSTBOOK_API_URL"]), env["COSTBOOK_TOKEN"]
        self._idle, self._writers = [], []

    async def send(self, line, value=None):
        if not self._idle:
            self._idle.append(await asyncio.open_connection(self._url.hostname, self._url.port))
            self._writers.append(self._idle[-1][1])
        reader, writer = connection = self._idle.pop()
        body = "" if value is None else json.dumps(value)
        head = f"Host: x\r\nAuthorization: Bearer {self._token}\r\nContent-Length: {len(body)}"
        writer.write(f"{line} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        answer = await reader.readuntil(b"\r\n\r\n")
        assert answer.startswith(b"HTTP/1.1 200"), answer
        return connection, answer

    async def post(self, path, value):
        connection, head = await self.send(f"POST /v1/{path}", value)
        body = await connection[0].readexactly(int(head.split(b"content-length:")[1].split()[0]))
        self._idle.append(connection)
        assert b'"allowed"' in body or b'"recorded"' in body, body

    def close(self):
        for writer in self._writers:
            writer.close()


def call(target):
    return {"tenant": target[0], "execution": target[1], "model": workload.MODEL}


def event(target, **more):
    return {"id": uuid.uuid4().hex, **call(target), **workload.tokens(), **more}


async def routes(http, seconds):
    targets = load.executions()

    async def record(target):
        await http.post("events", event(target))

    async def record_many(_):
        await http.post("events", [event(each) for each in random.sample(targets, 100)])
        return 100

    async def check(target):
        await http.post("check", call(target))

    async def guard(target):
        id = uuid.uuid4().hex
        worst = {"id": id, "input_tokens": 1200, "max_output_tokens": 500}
        await http.post("holds", call(target) | worst)
        await http.post("events", event(target, id=id))

    operations = {
        "Records, one a request": record,
        "Records, 100 a request": record_many,
        "Plain checks": check,
        "Guarded calls": guard,
    }
    rows = [(title, await load.rate(each, targets, seconds)) for title, each in operations.items()]
    show(("Over HTTP", "A second"), rows)


async def streams(http, seconds):
    """From sending an event to its thread's update, with many other threads being watched."""
    readers = []
    for number in range(_READERS):
        (reader, _), _ = await http.send(f"GET /v1/threads/{number}/stream?tenant=watched")
        await reader.readuntil(b"event: cost")
        readers.append(reader)
    delays, end = [], time.perf_counter() + seconds
    for number, reader in enumerate(readers):
        if (began := time.perf_counter()) > end:
            break
        await http.post("events", event(("watched", f"run-{number}"), thread=f"{number}"))
        await reader.readuntil(b"event: cost")
        delays.append((time.perf_counter() - began) * 1000)
    rows = [(f"{_READERS} threads watched", load.percentile(delays, 50), max(delays))]
    show(("From an event to its update", "p50 ms", "Slowest ms"), rows)


def run(seconds, events=EVENTS):
    async def over_http(http):
        await routes(http, seconds)
        await streams(http, seconds)
        http.close()

    with workload.ledger() as stack:
        fill_ledger(events)
        pages(stack)
        uvloop.run(over_http(Http(stack.env)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, default=EVENTS)
    parser.add_argument("--seconds", type=float, default=5)
    run(**vars(parser.parse_args()))
