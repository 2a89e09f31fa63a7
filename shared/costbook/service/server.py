"""Runs a service until SIGTERM or SIGINT, with its HTTP on the same event loop."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator
from typing import Any

import uvicorn
import uvloop

from costbook.core.errors import InvalidInputError
from costbook.service import logs
from costbook.service.probes import probes
from costbook.service.runtime import Service


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # FastStream handles them


def serve(create: Callable[[], Service], host: str, port: int | None) -> None:
    """HTTP starts first, so that the probes answer while the service waits for its servers."""

    async def main() -> None:
        service = create()
        logs.configure(service.name)
        if port is not None:
            server = _Server(_config(service.http or probes(service)))
            serving = asyncio.create_task(server.serve([listen(host, port)]))

            async def stop_serving() -> None:
                server.should_exit = True
                await serving

            if service.http:  # the probes go on to the end, to say that the service is stopping
                service.stop_intake.append(stop_serving)
        await service.run()

    uvloop.run(main())


def _config(app: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a URL may hold a thread's token
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than proxies keep theirs
        timeout_graceful_shutdown=5,
    )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
