"""The HTTP server that a proxy is served by."""

import contextlib
import logging
import resource
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from costbook.gateway.proxy.handler import Proxy

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# aiohttp logs the bytes of a malformed request, which may be a key or a prompt.
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)
_MOST_OPEN_FILES = 2**16


@contextlib.asynccontextmanager
async def serving(
    proxy: Proxy, listener: socket.socket, *, grace_seconds: float, handler: Handler | None = None
) -> AsyncIterator[None]:
    """On leaving, open calls have `grace_seconds` to finish. `handler` wraps `proxy.handle`."""
    _allow_open_files()
    server = web.Server(
        handler or proxy.handle,
        handler_cancellation=True,
        access_log=None,  # A URL may hold a key.
        logger=_SILENT,
    )
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=2048)
    await site.start()
    try:
        yield
    finally:
        await site.stop()
        await proxy.close(grace_seconds)
        await runner.cleanup()


def _allow_open_files() -> None:
    """Each call takes two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
