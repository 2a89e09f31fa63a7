"""Ten minutes of steady load: memory, bloat and bytes. Then idleness, and start-up times."""

import asyncio
import random
import subprocess
import sys
import time

import psutil

from bench import load, workload
from bench.table import show
from costbook.cli.local.service import COSTBOOK
from costbook.cli.local.stack import SERVICES
from costbook.sdk import AsyncClient

MINUTES = 10
CALLS_PER_SECOND = 2000
_TABLES = ("counters", "holds")


def cpu_seconds(pid):
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def sample(stack, minute):
    pids = [*(stack.children[name].pid for name in SERVICES), None]
    sizes = ", ".join(f"pg_total_relation_size('costbook.{name}')" for name in _TABLES)
    [(events, *stored)] = workload.sql(f"select max(seq), {sizes} from costbook.entries")
    memory = [psutil.Process(pid).memory_info().rss for pid in pids]
    return minute, events, *(size / 1e6 for size in (*memory, *stored))


async def steady(stack):
    targets, samples = load.executions(), []
    async with AsyncClient() as book:
        work = workload.Workload(book, targets, 0)

        async def caller(end):
            due = time.monotonic() + random.random() * load.CALLERS / CALLS_PER_SECOND
            while due < end:
                await asyncio.sleep(due - time.monotonic())
                await work.guard(random.choice(targets))
                due += load.CALLERS / CALLS_PER_SECOND

        for minute in range(1, MINUTES + 1):
            end = time.monotonic() + 60
            await asyncio.gather(*(caller(end) for _ in range(load.CALLERS)))
            samples.append(sample(stack, minute))
    return samples


def start_up_ms(*command):
    def once():
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return (time.perf_counter() - began) * 1000

    return load.percentile([once() for _ in range(9)], 50)


def run(seconds):
    with workload.ledger() as stack:
        samples = asyncio.run(steady(stack))
        [(stored,)] = workload.sql(
            "select pg_total_relation_size('costbook.entries') / max(seq) from costbook.entries"
        )
        time.sleep(15)
        before = {name: cpu_seconds(child.pid) for name, child in stack.children.items()}
        time.sleep(30)
        rows = [
            (f"Idle CPU of {name}, % of a core", (cpu_seconds(child.pid) - before[name]) / 0.3)
            for name, child in stack.children.items()
        ]
        rows += [
            ("Bytes stored per event, with indexes", int(stored)),
            (
                "Python with `import costbook.sdk`, ms",
                start_up_ms(sys.executable, "-c", "import costbook.sdk"),
            ),
            ("`costbook --help`, ms", start_up_ms(*COSTBOOK, "--help")),
            ("`costbook status`, ms", start_up_ms(*COSTBOOK, "status")),
        ]
    names = (*SERVICES, "worker", *(f"{name} table" for name in _TABLES))
    headings = ("Minute", "Events", *(f"{name} MB" for name in names))
    show(headings, [each for each in samples if each[0] in (1, 2, MINUTES // 2, MINUTES)])
    show(("", ""), rows)
