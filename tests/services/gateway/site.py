"""A gateway with all that is behind it, and the ways in which tests call it."""

import contextlib
import json
import socket
import time
from decimal import Decimal

import httpx

from tests.support.gateway import new_key, start_gateway

CHAT_PATH = "/openai/v1/chat/completions"
RESPONSES_PATH = "/openai/v1/responses"
MESSAGES_PATH = "/anthropic/v1/messages"
GEMINI_PATH = "/gemini/v1beta/models/gemini-2.5-flash:generateContent"
HELLO = [{"role": "user", "content": "Hello"}]
CHAT = {"model": "gpt-4.1", "messages": HELLO}
RESPONSE = {"model": "gpt-4.1", "input": "Hello"}
MESSAGE = {"model": "claude-haiku-4-5", "messages": HELLO, "max_tokens": 1000}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}


def refusal(response):
    """Its status and its message, which all three providers keep in the same place."""
    return response.status_code, response.json()["error"]["message"]


class Site(contextlib.ExitStack):
    def __init__(self, stack, provider):
        super().__init__()
        self.stack, self.provider = stack, provider
        starting = [stack.start(service, wait=False) for service in ("ledger", "enforcer")]
        self.key = new_key(stack)
        self.http = self.enter_context(httpx.Client(timeout=30, trust_env=False))
        self.gateway = self.start()
        self.url = self.gateway.url
        for process in starting:
            process.wait_until_ready()

    def start(self, upstream_url=None, **settings):
        """Another replica. `settings` are named without COSTBOOK_GATEWAY_."""
        env = {f"COSTBOOK_GATEWAY_{name.upper()}": str(value) for name, value in settings.items()}
        return start_gateway(self.stack, upstream_url or self.provider.url, env)

    def request(self, method, path, body=None, *, key=None, url=None, headers=(), **options):
        headers = {"authorization": f"Bearer {key or self.key}", **dict(headers)}
        address = (url or self.url) + path
        return self.http.build_request(method, address, json=body, headers=headers, **options)

    def post(self, path, body=None, **options):
        return self.http.send(self.request("POST", path, body, **options))

    def get(self, path, **options):
        return self.http.send(self.request("GET", path, **options))

    def stream(self, path, body, **options):
        request = self.request("POST", path, body | {"stream": True}, **options)
        return contextlib.closing(self.http.send(request, stream=True))

    def connect(self, line, body=b"", *, url=None, **headers):
        """Sends a request exactly as it is given, and gives its socket."""
        host, port = (url or self.url).removeprefix("http://").split(":")
        connection = self.enter_context(socket.create_connection((host, int(port)), timeout=30))
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        given = {"host": host, "authorization": f"Bearer {self.key}", "content-length": len(data)}
        given |= {name.replace("_", "-"): value for name, value in headers.items()}
        head = "".join(f"{name}: {value}\r\n" for name, value in given.items())
        connection.sendall(f"{line} HTTP/1.1\r\n{head}\r\n".encode("latin-1") + data)
        return connection

    def status_of(self, line, body=b"", **headers):
        return int(self.connect(line, body, **headers).recv(100).split()[1])

    def cap(self, max_usd, scope="tenant", name="tenant-cap"):
        self.stack.budgets(f'[budgets.{name}]\nscope = "{scope}"\nmax_usd = "{max_usd}"\n')

    def booked(self, count, columns="cost_usd"):
        """The ledger's rows, once it has this many."""
        deadline = time.monotonic() + 30
        query = f"select {columns} from costbook.entries order by seq"
        while len(rows := self.stack.sql(query)) < count and time.monotonic() < deadline:
            time.sleep(0.02)
        assert len(rows) == count
        return rows

    def assert_booked_as_billed(self):
        rows = self.booked(len(self.provider.charges))
        assert sum((cost for (cost,) in rows), Decimal(0)) == self.provider.bill_usd > 0
        assert self.stack.sql("select body from costbook.holds") == []
