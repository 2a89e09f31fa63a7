"""The same work on other shapes of ledger, and checks beside heavy work."""

import asyncio
import os
import signal
import subprocess
import sys
import time

from bench import load, workload
from bench.table import show
from costbook.cli.local.service import COSTBOOK
from costbook.sdk import AsyncClient

LARGE_LEDGER_EVENTS = 5_000_000
_BACKLOG_EVENTS = 200_000


def many_budgets():
    """100,000 tenants with their own amounts, and 196 more budgets that match other calls."""
    keys = "".join(f"tenant-{n}.max_usd = {1_000_000 + n}\n" for n in range(100_000))
    others = "".join(
        f'[budgets.b{n}]\nscope = "tenant"\nperiod = "day"\nmax_usd = 5\nmatch.workflow = "w{n}"\n'
        for n in range(196)
    )
    return f"{workload.BUDGETS}{others}[budgets.tenant-daily.keys]\n{keys}"


def seeded(targets):
    """Every counter exists before the clock starts."""

    async def seed():
        async with AsyncClient() as book:
            for tenant, execution in targets:
                book.record(tenant=tenant, execution=execution, cost_usd=1)
            await book.flush()

    asyncio.run(seed())
    return targets


async def check_ms(while_):
    """One caller's plain checks, every 2 ms for as long as `while_()` holds."""
    times = []
    async with AsyncClient() as book:
        await book.check()
        while while_():
            began = time.perf_counter()
            await book.check(tenant="tenant-1", execution="execution-100-1")
            times.append((time.perf_counter() - began) * 1000)
            await asyncio.sleep(0.002)
    return load.percentile(times, 50), load.percentile(times, 99)


def beside(command, started=lambda process: None):
    with subprocess.Popen(command, cwd=workload.ROOT, stdout=subprocess.PIPE) as process:
        started(process)
        result = asyncio.run(check_ms(lambda: process.poll() is None))
    assert process.returncode == 0
    return result


def beside_backlog(stack):
    def resume(process):
        process.stdout.readline()
        stack.children["ledger"].signal(signal.SIGCONT)

    stack.children["ledger"].signal(signal.SIGSTOP)
    return beside([sys.executable, "-m", "bench.scale"], resume)


async def backlog():
    async with AsyncClient() as book:
        work = workload.Workload(book, load.executions(), 0)
        for _ in range(_BACKLOG_EVENTS):
            work.record()
        print("recorded", flush=True)
        await book.flush()


def run(seconds):
    rates = {}

    def measure(title, targets):
        rates[title] = list(workload.measure(seconds, targets=seeded(targets)).values())

    with workload.ledger():
        measure("The standard workload", load.executions())
        measure("One hot tenant", load.executions(1))
        measure("100,000 tenants, an execution each", load.executions(100_000, 100_000))
    with workload.ledger(many_budgets()):
        measure("200 budgets, 100,000 keys with their own amounts", load.executions())
    with workload.ledger() as stack:
        fill = [sys.executable, "-m", "bench.fill", "--events", str(LARGE_LEDGER_EVENTS)]
        subprocess.run(fill, cwd=workload.ROOT, check=True, stdout=subprocess.DEVNULL)
        workload.sql("vacuum analyze", "checkpoint")
        measure(f"{LARGE_LEDGER_EVENTS:,} events already there", load.executions())
        end = time.monotonic() + seconds
        export = os.fspath(stack.folder / "export.csv")
        latencies = [
            ("Nothing", *asyncio.run(check_ms(lambda: time.monotonic() < end))),
            (f"Draining {_BACKLOG_EVENTS:,} events", *beside_backlog(stack)),
            ("An export", *beside([*COSTBOOK, "export", export])),
        ]
    standard = next(iter(rates.values()))
    show(
        ("", "Records /s", "Plain checks /s", "Guarded calls /s"),
        [
            (
                title,
                *(
                    f"{each:,.0f} ({each / base:.0%})"
                    for each, base in zip(row, standard, strict=True)
                ),
            )
            for title, row in rates.items()
        ],
    )
    show(("A plain check beside", "p50 ms", "p99 ms"), latencies)


if __name__ == "__main__":
    asyncio.run(backlog())
