"""The gateway as a service. To the ledger it is one more worker, with a worker's NATS login."""

import asyncio
import logging
import signal
import warnings

import uvloop

from costbook.core import values
from costbook.core.errors import UnavailableError
from costbook.gateway.fence.references import OpenFields
from costbook.gateway.operations import Operations
from costbook.gateway.proxy.bodies import Bodies
from costbook.gateway.proxy.handler import Proxy
from costbook.gateway.proxy.server import serving
from costbook.gateway.settings import read_settings
from costbook.gateway.tenants import Tenants
from costbook.sdk.client import AsyncClient
from costbook.sdk.errors import CostbookWarning
from costbook.service import logs
from costbook.service.runtime import log_failure, tune_collector
from costbook.service.server import listen
from costbook.store import stored_ids
from costbook.store.database import Session
from costbook.wire.tasks import cancel_all

log = logging.getLogger("costbook")

_TIDY_SECONDS = 600


def serve(host: str, port: int) -> None:
    """Until SIGTERM or SIGINT."""
    logs.configure("gateway")
    logging.captureWarnings(True)
    warnings.simplefilter("always", CostbookWarning)
    uvloop.run(_serve(host, port))


async def _serve(host: str, port: int) -> None:
    settings, stop = read_settings(), asyncio.Event()
    upstreams = settings.named_upstreams()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncClient() as book:
        tenants = Tenants(book, OpenFields(map(str.strip, values.words(settings.allow))))
        proxy = Proxy(
            upstreams, tenants.identify, Bodies(settings.max_body_bytes, settings.max_tenant_bytes)
        )
        handler, listener = Operations(proxy, tenants).handle, listen(host, port)
        async with serving(proxy, listener, grace_seconds=settings.stop_seconds, handler=handler):
            tidying = asyncio.create_task(_tidy())
            tune_collector()
            named = ", ".join(f"{each.name} ({each.url})" for each in upstreams)
            log.info("started, with upstreams: %s", named or "none")
            await stop.wait()
            await cancel_all([tidying])


async def _tidy() -> None:
    session = Session(timeout_seconds=60)
    while True:
        try:
            await session.run(stored_ids.tidy)
        except UnavailableError as error:
            log_failure(error)
        await asyncio.sleep(_TIDY_SECONDS)
