"""From the exhausting record to the cancellation of calls in another process."""

import asyncio
import subprocess
import sys
import time

from bench import load, workload
from bench.table import show
from costbook.sdk import AsyncClient, BudgetExceededError

_OVER_THE_DAILY_LIMIT = 1_000_000


async def victim():
    """For each line "TENANT CALLS": open them, say so, and then say when each was cancelled."""

    async def linger(tenant, calls, opened):
        try:
            async with workload.guarded_call(book, (tenant, None)):
                opened.append(None)
                if len(opened) == calls:
                    print("open", flush=True)
                await asyncio.sleep(60)
        except BudgetExceededError:
            return time.monotonic()  # the same clock in every process

    async with AsyncClient() as book:
        while line := await asyncio.to_thread(sys.stdin.readline):
            tenant, calls, opened = line.split()[0], int(line.split()[1]), []
            times = await asyncio.gather(*(linger(tenant, calls, opened) for _ in range(calls)))
            await book.flush()
            print(*times, flush=True)


async def delays_ms(calls, rounds):
    command = [sys.executable, "-m", "bench.abort"]
    other = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=workload.ROOT
    )
    delays = []
    async with AsyncClient() as book:
        for number in range(-2, rounds):
            tenant = f"victim-{calls}-{number}"
            other.stdin.write(f"{tenant} {calls}\n".encode())
            await other.stdout.readline()
            await asyncio.sleep(0.02)
            recorded_at = time.monotonic()
            book.record(app=tenant, tenant=tenant, cost_usd=_OVER_THE_DAILY_LIMIT)
            times = (await other.stdout.readline()).split()
            if number >= 0:
                delays += [(float(each) - recorded_at) * 1000 for each in times]
    other.stdin.close()
    await other.wait()
    return delays


def run(seconds):
    rows = []
    with workload.ledger():
        for calls, rounds, target in ((1, 300, 10), (1000, 50, 100)):
            delays = asyncio.run(delays_ms(calls, rounds))
            rows.append((calls, *(load.percentile(delays, p) for p in (50, 99)), f"under {target}"))
    show(("Calls in flight", "Record to cancellation, p50 ms", "p99 ms", "Target, p99"), rows)


if __name__ == "__main__":
    asyncio.run(victim())
