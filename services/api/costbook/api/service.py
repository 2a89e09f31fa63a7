"""The API as a service: HTTP in, and word from the ledger and the enforcer for the streams."""

import asyncio

import msgspec

from costbook.api.app import App
from costbook.api.backend import Backend
from costbook.core.admission.answers import Notice
from costbook.service.runtime import Service
from costbook.store import idempotency, tokens
from costbook.store.database import Database, Session
from costbook.wire import subjects

_decode_notice = msgspec.json.Decoder(Notice).decode


def create_api() -> Service:
    service = Service("api")
    app, broker, backend = service.app, service.broker, Backend(service)
    service.http = App(backend)
    service.own_problems = backend.recorder.problems

    async def events_were_recorded(_: object) -> None:
        backend.feeds.recorded()

    # Not a subscriber: one comes for each commit, and would add half to the cost of a lone event.
    broker.on_connect(lambda nats: nats.subscribe(subjects.RECORDED, cb=events_were_recorded))

    @broker.subscriber(subjects.NOTICES, no_reply=True)
    async def notice_was_broadcast(body: bytes) -> None:
        backend.feeds.notify(_decode_notice(body))

    @app.on_startup
    async def open_pools() -> None:
        await asyncio.gather(*(pool.open() for pool in backend.pools))

    @app.after_startup
    async def start_loops() -> None:
        tidying = Session(timeout_seconds=60)
        service.every(0, backend.feeds.follow_log)
        service.every(60, lambda: tidying.run(_tidy))

    async def end_streams() -> None:
        backend.feeds.close()

    @app.after_shutdown
    async def close_pools() -> None:
        await asyncio.gather(*(pool.close() for pool in backend.pools))

    service.stop_intake.append(end_streams)
    return service


async def _tidy(db: Database) -> None:
    await tokens.tidy(db)
    await idempotency.tidy(db)
