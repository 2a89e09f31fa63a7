"""Listens on loopback at once, and loads the gateway only when a program connects."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import Callable, Iterator
from typing import Any

from costbook.cli.private_gateway import variables
from costbook.sdk import Client
from costbook.sdk.metering.options import Meter
from costbook.sdk.metering.startup.costbook_base_urls import GATEWAY_HOST


@contextlib.contextmanager
def private_gateway(
    book: Client, options: dict[str, Any], say: Callable[[str], None]
) -> Iterator[dict[str, str]]:
    """Gives the command's variables. Calls are booked in the current run, with these options."""
    meter, woken, stop = Meter.of(options | {"book": book}), asyncio.Event(), asyncio.Event()
    loop = book.engine.loop

    async def serve() -> None:
        with listener:  # If serving fails, callers are refused rather than left waiting.
            loop.add_reader(listener, woken.set)
            await woken.wait()
            loop.remove_reader(listener)
            if not stop.is_set():
                from costbook.cli.private_gateway.server import PrivateGateway

                await PrivateGateway(url, meter).serve(listener, stop, say)

    listener = socket.create_server((GATEWAY_HOST, 0), backlog=socket.SOMAXCONN)
    # Any user of this machine can reach the port, so the path is a secret.
    url = f"http://{GATEWAY_HOST}:{listener.getsockname()[1]}/{secrets.token_hex(16)}"
    serving = asyncio.run_coroutine_threadsafe(serve(), loop)
    try:
        yield variables.pointing_at(url)
    finally:
        loop.call_soon_threadsafe(stop.set)
        loop.call_soon_threadsafe(woken.set)
        serving.result()
