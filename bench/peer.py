"""Pydantic SpendLimits' stores on the standard workload. Runs in bench/.venv and prints JSON."""

import asyncio
import itertools
import json
import sys
from datetime import timedelta
from decimal import Decimal

import asyncpg
from pydantic_ai_harness.spend_limits import PostgresSpendStore, RedisSpendStore, SpendEntry
from redis.asyncio import Redis

from bench import load

COST_USD = Decimal("0.0064")
RETAIN = timedelta(days=2)


async def measure(store, seconds):
    targets = [
        ["app:day", f"{tenant}:day", f"{tenant}:month", execution]
        for tenant, execution in load.executions()
    ]
    tokens = map(str, itertools.count())

    async def record(keys):
        token = next(tokens)  # as the peer's own capability does, so that a replay counts once
        await store.add_many(
            [
                SpendEntry(key=key, usd=COST_USD, tokens=1700, requests=1, ttl=RETAIN, token=token)
                for key in keys
            ]
        )

    async def check(keys):
        await store.get_many(keys)

    async def guard(keys, model=load.no_model):
        await check(keys)
        await model()
        await record(keys)

    return {
        "records": await load.rate(record, targets, seconds),
        "checks": await load.rate(check, targets, seconds),
        "guarded": await load.rate(guard, targets, seconds),
        "added_ms": await load.paced_ms(guard, targets, seconds),
        "back_to_back_ms": await load.paced_ms(guard, targets, seconds, back_to_back=True),
    }


async def main(url, seconds):
    if url.startswith("redis"):
        async with Redis.from_url(url) as redis:
            return await measure(RedisSpendStore(redis), seconds)
    # The best of several pool sizes for each measure, so that ours is not the tuned side.
    results = []
    for size in (4, 16):
        async with asyncpg.create_pool(url, min_size=size, max_size=size) as pool:
            results.append(await measure(PostgresSpendStore(pool, table=f"peer_{size}"), seconds))
    return {
        name: (min if name.endswith("_ms") else max)(each[name] for each in results)
        for name in results[0]
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(sys.argv[1], float(sys.argv[2])))))
