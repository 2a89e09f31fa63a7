"""The ledger as a FastStream app."""

from collections.abc import Awaitable, Callable

from costbook.ledger.intake import Intake
from costbook.service.runtime import Service
from costbook.store.database import Database, Session
from costbook.store.ledger import dead_counters
from costbook.store.reports import rollups


def create_ledger() -> Service:
    service = Service("ledger")
    app, broker, intake = service.app, service.broker, Intake(service)
    # Not a pull subscriber, which would hold a lone message back while it waits for a batch.
    broker.on_connect(intake.subscribe)
    service.own_problems = intake.problems
    service.stop_intake.append(intake.stop)

    @app.after_startup
    async def start_loops() -> None:
        folding, tidying = Session(timeout_seconds=60), Session(timeout_seconds=60)
        service.every(0, intake.pull)
        service.every(5, intake.measure_lag)
        service.every(3, lambda: _until_done(folding, rollups.fold))
        service.every(60, lambda: _until_done(tidying, dead_counters.tidy))

    return service


async def _until_done(session: Session, step: Callable[[Database], Awaitable[bool]]) -> None:
    while await session.run(step):
        pass
