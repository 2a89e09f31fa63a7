"""One run through two gateways, whose callers have no SDK; then the audit."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict

import psycopg

from tests.faults.gateway_audit import BUDGETS, audit, holds_by_call
from tests.faults.gateway_callers import Callers, reply_to
from tests.faults.trial import STUCK_SECONDS, strike_in_turn
from tests.support.eventually import eventually
from tests.support.gateway import new_key

_ADOPTION_SECONDS = 15  # A gateway looks for others' spools every ten seconds.


class GatewayTrial:
    workers = ()  # The gateways are the only ones.

    def __init__(self, site, seed):
        self.site, self.random, self.recoveries = site, random.Random(seed), defaultdict(list)
        site.provider.default = reply_to
        site.stack.budgets(BUDGETS)
        urls = [each.url for each in site.replicas["gateway"]]
        self.callers = Callers(urls, new_key(site.stack), seed)

    async def run(self, faults, least_events=0):
        stack, calls = self.site.stack, self.callers.calls
        self.callers.start()
        try:
            await strike_in_turn(self, faults)
            while len(self.site.provider.charges) < least_events:
                await asyncio.sleep(0.2)
            await self.probe("the last fault")
        finally:
            self.callers.stopping.set()
            await asyncio.to_thread(self.callers.join)
        cut = {call.id for call in calls if call.outcome == "cut"}
        with contextlib.suppress(AssertionError, TimeoutError):  # The audit names those left.
            await eventually(lambda: holds_by_call(stack).keys() <= cut, _ADOPTION_SECONDS)
        for gateway in self.site.replicas["gateway"]:
            assert gateway.stop() == 0, gateway.log()
        return audit(stack, self.site.provider, calls)

    async def probe(self, after, _workers=None):
        """The longest that a live gateway takes to answer a call, and to have it booked."""
        began = time.monotonic()

        async def through(url):
            name = f"probe-{self.random.getrandbits(64)}"
            while (call := await self.callers.call(session, url, name, name)).outcome != "answered":
                await asyncio.sleep(0.02)
            answered_seconds = time.monotonic() - began
            await eventually(lambda: self._is_booked(call), STUCK_SECONDS)
            return answered_seconds, time.monotonic() - began

        live = [each.url for each in self.site.replicas["gateway"] if each.returncode is None]
        try:
            async with asyncio.timeout(STUCK_SECONDS), self.callers.session() as session:
                answers = await asyncio.gather(*map(through, live))
        except TimeoutError:
            raise AssertionError(f"no recovery in {STUCK_SECONDS} s after {after}") from None
        return tuple(map(max, zip(*answers, strict=True)))

    def _is_booked(self, call):
        with contextlib.suppress(psycopg.OperationalError):
            return self.site.stack.sql("select 1 from finance.usage where id = %s", call.event_id)
