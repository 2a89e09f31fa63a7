"""One run: workers load a site while faults strike it one after another; then the audit."""

import asyncio
import contextlib
import json
import os
import random
import signal
import sys
from collections import defaultdict

import nats

from costbook.wire import subjects
from tests.faults.audit import BUDGETS, audit
from tests.faults.journal import Journal
from tests.support.eventually import eventually
from tests.support.servers import ROOT

# Far longer than any recovery should take: past it, an operator would have been needed.
STUCK_SECONDS = 60
_KINDS = ("worker", "worker", "http_worker")


async def strike_in_turn(trial, faults):
    await trial.probe("the start")
    for fault in faults:
        await asyncio.sleep(trial.random.uniform(0.05, 0.2))
        async with fault.strike(trial) as spared:
            trial.recoveries[fault].append(await trial.probe(fault.name, spared))


class Trial:
    def __init__(self, site, seed, records_per_second):
        self.site, self.random = site, random.Random(seed)
        self.workers = [None] * len(_KINDS)
        self.poisons = []
        self.journal = Journal(site.folder / "poisoner.journal")
        # By fault, for each time it struck: seconds until checks, and until records, were through.
        self.recoveries = defaultdict(list)
        self._journals = {site.folder / "poisoner.journal": False}
        self._records_per_second = records_per_second / len(_KINDS)
        self._recorded = {}

    async def run(self, faults, least_events=0):
        self.site.stack.budgets(BUDGETS)
        try:
            for index in range(len(_KINDS)):
                await self.start_worker(index)
            await strike_in_turn(self, faults)
            while sum(self._recorded.values()) < least_events:
                await asyncio.sleep(0.2)
                await self.probe("the last fault")
            await self._finish()
        finally:
            for worker in self.workers:
                if worker and worker.returncode is None:
                    worker.kill()
                    await worker.wait()
            self.journal.close()
        return audit(self.site.stack, self._journals, self.poisons)

    async def start_worker(self, index):
        name = f"w{len(self._journals)}"
        path = self.site.folder / f"{name}.journal"
        self._journals[path] = False
        command = ["-m", f"tests.faults.{_KINDS[index]}", name, path, self._records_per_second]
        with path.with_suffix(".log").open("w") as log:
            worker = self.workers[index] = await asyncio.create_subprocess_exec(
                sys.executable,
                *map(str, command),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                cwd=ROOT,
                env=os.environ | self.site.worker_env,
            )
        worker.journal = path

    async def kill_worker(self, index):
        worker = self.workers[index]
        self._journals[worker.journal] = True
        worker.send_signal(signal.SIGKILL)
        await worker.wait()

    async def probe(self, after, workers=None):
        """The longest that any worker takes to have checks answered, and its records committed."""

        async def ask(worker):
            worker.stdin.write(b"\n")
            line = await worker.stdout.readline()
            assert line, worker.journal.with_suffix(".log").read_text()[-3000:]
            *seconds, self._recorded[worker.journal] = json.loads(line)
            return seconds

        try:
            async with asyncio.timeout(STUCK_SECONDS):
                answers = await asyncio.gather(*map(ask, workers or self.workers))
        except TimeoutError:
            raise AssertionError(f"no recovery in {STUCK_SECONDS} s after {after}") from None
        return tuple(map(max, zip(*answers, strict=True)))

    def failed_calls(self):
        return sum(path.read_bytes().count(b"failed ") for path in self._journals)

    @contextlib.asynccontextmanager
    async def connected(self):
        node = next(node for node in self.site.nats if node.is_running)
        async with await nats.connect(node.service_url, allow_reconnect=False) as connection:
            yield connection

    async def stream_info(self, consumer=False):
        """Once the stream or its consumer has a leader, and every copy is up to date."""

        async def settled():
            async with self.connected() as connection:
                jetstream = connection.jetstream(timeout=1)
                with contextlib.suppress(nats.errors.Error):
                    info = await (
                        jetstream.consumer_info(subjects.STREAM, subjects.CONSUMER)
                        if consumer
                        else jetstream.stream_info(subjects.STREAM)
                    )
                    copies = (info.cluster and info.cluster.replicas) or ()
                    led = not copies or info.cluster.leader
                    return led and all(copy.current for copy in copies) and info

        return await eventually(settled, STUCK_SECONDS)

    async def _finish(self):
        await self.probe("the last fault")
        for worker in self.workers:
            worker.stdin.close()
        async with asyncio.timeout(STUCK_SECONDS):
            for worker in self.workers:
                assert await worker.wait() == 0, worker.journal.with_suffix(".log").read_text()
        live = "select 1 from costbook.holds where not unsettled limit 1"
        await eventually(lambda: not self.site.stack.sql(live), STUCK_SECONDS)
