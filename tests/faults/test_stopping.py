"""A service stops when it is told to, whatever it is in the middle of."""

import nats

from costbook.wire import subjects
from tests.support.workers import raw


async def test_an_enforcer_that_is_waiting_for_a_ledger_to_catch_up(idle_stack):
    enforcer = idle_stack.start("enforcer")
    listener = await nats.connect(idle_stack.env["COSTBOOK_SERVICE_NATS_URL"])
    usage = await listener.subscribe(subjects.USAGE)
    async with raw(idle_stack) as worker:
        await worker.ask(op="admit", id="a", service="tool", max_usd=1, lease_seconds=0.01)
    await usage.next_msg(30)  # it wants to lapse the hold, and no ledger will answer
    await listener.close()
    assert enforcer.stop() == 0
