"""/livez, /readyz and /metrics for a service that has no other HTTP."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from costbook.core.errors import InvalidInputError

Problems = Callable[[], Coroutine[Any, Any, list[str]]]


async def _alive() -> list[str]:
    return []


def serve(problems: Problems, host: str, port: int) -> None:
    loop = asyncio.get_running_loop()
    probes: dict[str, Problems] = {"/livez": _alive, "/readyz": problems}

    def answer(path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, generate_latest()
        if path not in probes:
            return 404, b"not found\n"
        try:
            found = asyncio.run_coroutine_threadsafe(probes[path](), loop).result(8)
        except TimeoutError:
            found = ["the service is not responding"]
        return 503 if found else 200, ("\n".join(found or ["ok"]) + "\n").encode()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = answer(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise InvalidInputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, args=(5,), daemon=True).start()
