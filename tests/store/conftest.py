"""Traffic straight into the store, and a receiver of webhooks on loopback."""

import json
import queue
import threading
import uuid
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from costbook.core.admission.requests import Admit, Check
from costbook.core.budgets.model import Limits
from costbook.core.ledger.events import Event
from costbook.store import database
from costbook.store.admission import batches, holds
from costbook.store.budgets.edits import Editor
from costbook.store.config import ConfigCache
from costbook.store.ledger import log, verification
from costbook.wire.codec import build
from tests.support import servers
from tests.support.books import Books
from tests.support.stack import Stack


class Desk:
    """Does what the services would, through their functions."""

    def __init__(self, stack, db):
        self.stack, self.db, self.cache = stack, db, ConfigCache()
        self.budgets, self.sql = stack.budgets, stack.sql
        self.editor = Editor(db, "ada")

    async def spend(self, usd, **fields):
        event, _ = build(Event, {"id": uuid.uuid4().hex, "cost_usd": usd, **fields})
        (receipt,) = (await log.record(self.db, self.cache, [event])).each
        assert receipt.status == "recorded"
        return receipt

    async def ask(self, request):
        (decision,), _ = await batches.answer(self.db, self.cache, [request])
        return decision

    async def check(self, **fields):
        return await self.ask(Check(**fields))

    async def start(self, execution, max_usd=None, **fields):
        limits = Limits(max_usd and Decimal(max_usd))
        return await self.ask(Check(execution=execution, start=limits, **fields))

    async def admit(self, usd, **fields):
        fields.setdefault("id", uuid.uuid4().hex)
        return await self.ask(Admit(max_usd=Decimal(usd), **fields))

    async def abandon(self, usd, **fields):
        """Leave an unsettled hold."""
        assert await self.admit(usd, lease_seconds=1e-6, **fields)
        assert await holds.lapse_overdue(self.db, self.cache) == 1

    async def verify(self):
        assert (await verification.verify(self.db)).differences == []

    def notices(self, kind):
        query = "select body from costbook.notices where body ->> 'kind' = %s order by id"
        return [body for (body,) in self.sql(query, kind)]

    def run(self, *arguments):
        return self.stack.cli(*arguments, env={"COSTBOOK_ACTOR": "ada"}).stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def refusal(self, *arguments):
        done = self.stack.cli(*arguments, check=False)
        assert done.returncode == 1 and done.stderr.startswith("error: "), done
        return done.stderr

    def file(self, text):
        path = self.stack.folder / f"{uuid.uuid4().hex}.toml"
        path.write_text(text)
        return path


@pytest.fixture
async def desk(idle_stack):
    async with database.connect(idle_stack.database_url) as db:
        yield Desk(idle_stack, db)


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Receiver(ThreadingHTTPServer):
    """`answers[path]` lists (status, headers, body) in turn; after them, 200. /slow never ends."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.received, self.closing = {}, queue.Queue(), threading.Event()

    def next(self):
        return self.received.get(timeout=20)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.received.put(Received(self.path, dict(self.headers), body))
        if self.path == "/slow":
            self.server.closing.wait()
            return
        status, headers, body = (self.server.answers.get(self.path) or [(200, {}, b"")]).pop(0)
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
async def books(idle_stack):
    async with database.connect(idle_stack.database_url) as db:
        yield Books(db, idle_stack)


@pytest.fixture
async def other_books(postgres, template_database, private_folder, nats):
    with servers.database(postgres, template_database) as name:
        async with database.connect(postgres.url(name)) as db:
            yield Books(db, Stack(private_folder, postgres.url(name), nats))
