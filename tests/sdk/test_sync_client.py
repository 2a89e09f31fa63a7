"""Client: with threads, after fork, and inside a running loop."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from costbook import sdk
from costbook.sdk import BudgetExceededError, Client
from tests.support.workers import budget, holds, pay, spent


def python(source):
    command = [sys.executable, "-c", source]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_threads_share_a_client_and_a_cap(stack):
    def one(_):
        try:
            with run.call(service="tool", max_usd="0.1") as call:
                call.record(cost_usd="0.1")
        except BudgetExceededError:
            return False
        return True

    stack.budgets(budget(max_usd=5))
    with Client() as book, book.run() as run, ThreadPoolExecutor(16) as threads:
        assert sum(threads.map(one, range(80))) == 50
        list(threads.map(lambda _: run.record(cost_usd="0.001"), range(2000)))
    assert run.report.total_usd == spent(stack) == 7


def test_an_abort_reaches_a_blocked_call_through_its_callback(stack):
    stack.budgets(budget(max_usd=5))
    closed = threading.Event()
    with Client() as book, book.run() as run:
        with pytest.raises(BudgetExceededError), run.call(service="tool", max_usd=1) as call:
            call.on_abort(closed.set)
            run.record(cost_usd=5)
            assert closed.wait(30)
            raise ConnectionResetError
        assert run.aborted.is_set()
    assert (spent(stack), holds(stack)) == (6, (0, 0))


async def test_inside_a_running_loop_as_in_a_notebook(stack):
    stack.budgets(budget(max_usd=5))
    with Client() as book, book.run() as run:
        await pay(run, 1)
        assert run.check().remaining_usd == 4
        with pytest.raises(BudgetExceededError):
            async with run.call(service="tool", max_usd=1):
                run.record(cost_usd=4)
                await asyncio.sleep(60)


def test_after_fork_and_at_exit_with_no_close(stack):
    result = python("""
import multiprocessing
from costbook.sdk import Client

book = Client()

def work():
    with run.call(service="tool", max_usd=1) as call:
        call.record(cost_usd=1)
    book.record(cost_usd="0.5")

with book.run(tenant="acme") as run:
    work()
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
        assert child.exitcode == 0
    work()
book.record(tenant="acme", cost_usd="0.25")
""")
    assert spent(stack, "acme") == Decimal("7.75")
    assert "Traceback" not in result.stderr


def test_the_sdk_imports_no_heavy_package():
    loaded = python("import sys, costbook.sdk; print(*sys.modules)").stdout.split()
    assert {"psycopg", "pydantic", "genai_prices", "fastapi", "rich", "openai"}.isdisjoint(loaded)


def test_every_exported_error_is_in_the_tree():
    errors = [getattr(sdk, name) for name in sdk.__all__ if name.endswith("Error")]
    assert len(errors) > 10 and all(issubclass(error, sdk.CostbookError) for error in errors)
