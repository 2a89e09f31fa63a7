"""The standard workload, and the loops that time it. The peer's process uses these too."""

import asyncio
import random
import time

TENANTS = 100
EXECUTIONS = 2000
CALLERS = 64
WARM_UP_SECONDS = 1.0
PACE_SECONDS = 0.020


def executions(tenants=TENANTS, count=EXECUTIONS):
    """(tenant, execution) pairs."""
    return [(f"tenant-{n % tenants}", f"execution-{tenants}-{n}") for n in range(count)]


def percentile(values, percent):
    return sorted(values)[min(len(values) * percent // 100, len(values) - 1)]


async def rate(operation, targets, seconds, *, callers=CALLERS, finish=None):
    """Operations a second. `operation(target)` may return how many it did; `finish` is timed."""

    async def run_for(seconds):
        end = time.perf_counter() + seconds

        async def caller():
            done = 0
            while time.perf_counter() < end:
                done += await operation(random.choice(targets)) or 1
            return done

        began = time.perf_counter()
        done = sum(await asyncio.gather(*(caller() for _ in range(callers))))
        if finish:
            await finish()
        return done / (time.perf_counter() - began)

    await run_for(WARM_UP_SECONDS)
    return await run_for(seconds)


async def paced_ms(guard, targets, seconds, *, back_to_back=False):
    """What `guard(target, model)` adds to each call of one caller, who makes one every 20 ms.

    The 20 ms pass between calls or, with `back_to_back`, inside the model.
    """
    added = []

    async def model():
        nonlocal in_model
        began = time.perf_counter()
        await asyncio.sleep(PACE_SECONDS)
        in_model = time.perf_counter() - began

    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        in_model = 0
        await guard(random.choice(targets), model if back_to_back else no_model)
        added.append((time.perf_counter() - began - in_model) * 1000)
        if not back_to_back:
            await asyncio.sleep(PACE_SECONDS)
    return percentile(added, 50)


async def no_model():
    pass
