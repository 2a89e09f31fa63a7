"""Stores what this version writes, for later versions to open. Run once for each release:

python -m tests.released.make
"""

import asyncio
import os
import shutil
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from costbook.cli.local.service import COSTBOOK
from costbook.cli.local.stack import LocalStack
from costbook.sdk import AsyncClient, BudgetPausedError
from tests.support.workers import pay

BUDGETS = b"""
[budgets.app-monthly]
scope = "app"
period = "month"
max_usd = 1000

[budgets.tenant-total]
scope = "tenant"
max_usd = 50
keys.acme.max_usd = 100

[budgets.team-daily]
scope = "tag:team"
period = "day"
timezone = "Europe/Berlin"
max_tokens = 1_000_000

[budgets.execution]
scope = "execution"
max_usd = 3
action = "pause"
"""
# Sent again by the test, which expects a duplicate: its digest must not change.
OLD_EVENT = {
    "id": "old",
    "tenant": "acme",
    "thread": "chat",
    "tags": {"team": "ml", "émoji": "✓"},
    "model": "house:large",
    "input_tokens": 1_000_000,
    "cache_read_tokens": 500_000,
    "output_tokens": 250_000,
    "occurred_at": datetime(2026, 11, 5, 12, tzinfo=UTC),
}


def command(*arguments):
    subprocess.run([*COSTBOOK, *map(str, arguments)], check=True)


async def work(folder):
    async with AsyncClient() as book:
        book.record(**OLD_EVENT)
        book.record(id="wrong", tenant="acme", service="ocr", cost_usd=9)
        book.record(id="wrong", tenant="acme", service="ocr", cost_usd=8)
        book.record(tenant="acme", model="nobody:knows", input_tokens=5)
        try:
            async with book.run(tenant="acme", execution="job") as run, run.child("aide") as child:
                while True:
                    await pay(child, 1)
        except BudgetPausedError:
            await book.flush()
        await book.call(tenant="acme", service="slow", max_usd=5).admit()
        command("correct", "adjust", "wrong", "4", "--reason", "the invoice")
        command("close", "2026-11", "--force")
        command("stop", "--tenant", "globex")
        command("backup", folder / "ledger.dump")
        book.record(id="spooled", tenant="acme", service="ocr", cost_usd="0.25", tags={"a": "é"})
        shutil.copytree(os.environ["COSTBOOK_SPOOL_DIR"], folder / "spool")


if __name__ == "__main__":
    folder = Path(__file__).parent / version("costbook")
    folder.mkdir()
    with LocalStack(budgets=BUDGETS) as stack, mock.patch.dict(os.environ, stack.process_env()):
        os.environ["COSTBOOK_ACTOR"] = "operator"
        command("prices", "set", "house:large", "--input-per-1m", 1, "--output-per-1m", 4)
        asyncio.run(work(folder))
