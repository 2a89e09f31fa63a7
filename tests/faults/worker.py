"""A worker process: guarded calls that press on hard caps, beside a steady flow of records.

Each line on its input is a probe, answered with the seconds until checks were answered and
until all its records were committed. When the input ends, it finishes its work and exits.
"""

import asyncio
import contextlib
import itertools
import json
import random
import sys
import time
from pathlib import Path

from costbook.sdk import (
    AsyncClient,
    BudgetExceededError,
    SpoolError,
    UnavailableError,
    WaitTimeoutError,
)
from tests.faults.journal import Charge, Journal

LEASE_SECONDS = 3
_TICK_SECONDS = 0.05


class ProviderError(Exception):
    """The call failed and cost nothing."""


class Worker:
    """A subclass speaks to Costbook: `call`, `record`, `check`, `hold` and `flush`."""

    callers = 6

    def __init__(self, journal, name):
        self.journal, self.random = journal, random.Random(name)
        self._ids = (f"{name}-{number}" for number in itertools.count())
        self._stopping = False

    def guarded(self):
        """Every worker presses on the same fresh caps, for a second each."""
        tenant, execution = f"capped-{int(time.time())}", f"e{self.random.randrange(3)}"
        return Charge(next(self._ids), tenant, execution, self.random.randrange(20_000, 80_000))

    def refused(self, held, unsettled_usd):
        self.journal.note("refused", held._replace(micros=held.micros + int(unsettled_usd * 10**6)))

    async def provider(self, held):
        """What the call cost, which is never more than its hold."""
        await asyncio.sleep(self.random.uniform(0.005, 0.08))
        if self.random.random() < 0.1:
            raise ProviderError
        return held._replace(micros=min(held.micros, self.random.randrange(10_000, 100_000)))

    async def run(self, records_per_second):
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
        async with asyncio.TaskGroup() as group:
            for _ in range(self.callers):
                group.create_task(self._keep_calling())
            group.create_task(self._keep_recording(records_per_second))
            while await reader.readline():
                print(json.dumps([*await self._probe(), self.recorded]), flush=True)
            self._stopping = True
        await self.flush()

    async def _keep_calling(self):
        while not self._stopping:
            await self.call(self.guarded())
            await asyncio.sleep(self.random.uniform(0, 0.2))

    async def _keep_recording(self, per_second):
        self.recorded, sent, began = 0, 0, time.monotonic()
        earlier = []
        while not self._stopping:
            due = min(int((time.monotonic() - began) * per_second) - sent, 500)
            numbers = [self.random.randrange(2000) for _ in range(due)]
            charges = [Charge(next(self._ids), f"t{n % 100}", f"e{n}", n % 97) for n in numbers]
            if charges:
                self.journal.note("paying", *charges)
                kept = await self.record([*charges, charges[0], *earlier])
                # Some go twice: in one message, and now and then in a later one.
                earlier = charges[:1] if self.random.random() < 0.1 else []
                self.journal.note("kept", *charges[:kept])
                self.recorded += len(charges[:kept])
            sent += due
            await asyncio.sleep(_TICK_SECONDS)

    async def _probe(self):
        """Holds are tried for as long as records are on their way, and the slowest counts."""
        records = asyncio.create_task(self._timed(self.flush))
        checks = [asyncio.create_task(self._timed(self.check))]
        while len(checks) < 5 or not records.done():
            checks.append(asyncio.create_task(self._timed(self.hold)))
            await asyncio.sleep(0.01 if len(checks) < 5 else 0.1)
        return max(await asyncio.gather(*checks)), records.result()

    async def _timed(self, step):
        began = time.monotonic()
        while True:
            with contextlib.suppress(UnavailableError):
                await step()
                return time.monotonic() - began
            await asyncio.sleep(0.02)


class SdkWorker(Worker):
    async def run(self, records_per_second):
        async with AsyncClient(lease_seconds=LEASE_SECONDS, wait_seconds=0.3) as self._book:
            await super().run(records_per_second)

    async def call(self, charge):
        call = self._book.call(max_usd=charge.usd, **charge.fields)
        held, admitted = charge._replace(id=call.id), False
        self.journal.note("asking", held)
        try:
            async with call:
                admitted = True
                self.journal.note("admitted", held)
                paid = await self.provider(held)
                self.journal.note("paying", paid)
                call.record(cost_usd=paid.usd)
                self.journal.note("kept", paid)
        except BudgetExceededError as error:
            if admitted:  # aborted, which is booked at the hold
                self.journal.note("paying", held)
            else:
                self.refused(held, error.decision.binding.unsettled)
        except UnavailableError:
            self.journal.note("failed", held)
        except (ProviderError, WaitTimeoutError):
            pass

    async def record(self, charges):
        """Returns how many were taken."""
        for taken, charge in enumerate(charges):
            try:
                self._book.record(id=charge.id, cost_usd=charge.usd, **charge.fields)
            except SpoolError:
                return taken
        return len(charges)

    async def check(self):
        await self._book.check(tenant="probe")

    async def hold(self):
        call = self._book.call(tenant="probe", service="tool", max_usd="0.01")
        await call.admit()
        call.close(ProviderError())

    async def flush(self):
        await self._book.flush()


def main(kind, name, journal_path, records_per_second):
    with contextlib.closing(Journal(Path(journal_path))) as journal:
        asyncio.run(kind(journal, name).run(float(records_per_second)))


if __name__ == "__main__":
    main(SdkWorker, *sys.argv[1:])
