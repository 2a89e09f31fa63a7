"""The standard workload through the public SDK, with default settings."""

import asyncio
import contextlib
import os
import random
import subprocess
from pathlib import Path
from unittest import mock

import psycopg

from bench import load
from costbook.cli.local.service import COSTBOOK
from costbook.cli.local.stack import LocalStack
from costbook.sdk import AsyncClient

ROOT = Path(__file__).parents[1]
BUDGETS = """
[budgets.app-daily]
scope = "app"
period = "day"
max_usd = 100_000_000

[budgets.tenant-daily]
scope = "tenant"
period = "day"
max_usd = 1_000_000

[budgets.tenant-monthly]
scope = "tenant"
period = "month"
max_usd = 10_000_000

[budgets.execution]
scope = "execution"
max_usd = 100_000
"""
MODEL = "openai:gpt-4.1"
_RECORDS_PER_FLUSH = 50


@contextlib.contextmanager
def ledger(budgets=BUDGETS, **options):
    """A throwaway stack, as `costbook up` starts it, named in the environment and verified last."""
    with (
        LocalStack(budgets=budgets.encode(), **options) as stack,
        mock.patch.dict(os.environ, stack.process_env()),
    ):
        yield stack
        command("verify")


def command(*arguments):
    subprocess.run([*COSTBOOK, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def sql(*statements):
    """The rows of the last one."""
    with psycopg.connect(os.environ["COSTBOOK_DATABASE_URL"], autocommit=True) as db:
        for statement in statements:
            cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []


def tokens():
    """Different each time, so that no cache of costs could help."""
    return {"input_tokens": random.randrange(200, 1200), "output_tokens": random.randrange(50, 500)}


def guarded_call(book, target):
    tenant, execution = target
    return book.call(
        tenant=tenant, execution=execution, model=MODEL, input_tokens=1200, max_output_tokens=500
    )


class Workload:
    def __init__(self, book, targets, seconds):
        self.book, self.targets, self.seconds = book, targets, seconds

    def record(self):
        tenant, execution = random.choice(self.targets)
        self.book.record(tenant=tenant, execution=execution, model=MODEL, **tokens())

    async def check(self, target):
        assert await self.book.check(tenant=target[0], execution=target[1])

    async def guard(self, target, model=load.no_model):
        async with guarded_call(self.book, target) as call:
            await model()
            call.record(**tokens())

    async def records(self):
        async def some(_):
            for _ in range(_RECORDS_PER_FLUSH):
                self.record()
            await self.book.flush()
            return _RECORDS_PER_FLUSH

        return await load.rate(some, self.targets, self.seconds)

    async def checks(self):
        return await load.rate(self.check, self.targets, self.seconds)

    async def guarded(self):
        return await load.rate(self.guard, self.targets, self.seconds, finish=self.book.flush)

    async def added_ms(self):
        return await load.paced_ms(self.guard, self.targets, self.seconds)

    async def back_to_back_ms(self):
        return await load.paced_ms(self.guard, self.targets, self.seconds, back_to_back=True)


def measure(seconds, names=("records", "checks", "guarded"), targets=None):
    async def main():
        async with AsyncClient() as book:
            workload = Workload(book, targets or load.executions(), seconds)
            return {name: await getattr(workload, name)() for name in names}

    return asyncio.run(main())
