"""A database, a NATS server and the services as real processes, for one test."""

import asyncio
import itertools
import json
import os
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor

import psycopg

from costbook.cli.local.ports import HOST
from tests.support.ports import free_port
from tests.support.process import Process

_SCOPES_TO_CAP = ("app", "tenant", "execution")


class Stack:
    """`ledger`, `enforcer` and `api` are the ones started last."""

    def __init__(self, folder, database_url, nats):
        self.folder = folder
        self.database_url = database_url
        self.nats = nats
        self.nats_url = nats.worker_url
        self.service_nats_url = nats.service_url
        self.env = {
            "COSTBOOK_DATABASE_URL": database_url,
            "COSTBOOK_NATS_URL": nats.worker_url,
            "COSTBOOK_SERVICE_NATS_URL": nats.service_url,
            "COSTBOOK_DATA_DIR": os.environ["COSTBOOK_DATA_DIR"],
            "COSTBOOK_SPOOL_DIR": os.environ["COSTBOOK_SPOOL_DIR"],
        }
        self.ledger = self.enforcer = self.api = None
        self.processes = []
        self._numbers = itertools.count(1)

    def start(self, service, *arguments, wait=True, env=None, port=None):
        """Start one more "ledger", "enforcer" or "api"; `env` adds variables."""
        port = port or free_port()
        process = self._spawn(
            [service, "--port", port, *arguments], env, url=f"http://{HOST}:{port}"
        )
        setattr(self, service, process)
        if wait:
            process.wait_until_ready()
        return process

    def cli(self, *arguments, check=True, env=None, input=""):
        """Run `costbook ARGUMENTS` to its end. Output is text."""
        number = next(self._numbers)
        stdin, stdout = self.folder / f"{number}.in", self.folder / f"{number}.out"
        stdin.write_text(input)
        process = self._spawn(arguments, env, stdin=stdin, stdout=stdout)
        status = process.wait(timeout_seconds=150)
        self.processes.remove(process)
        output = stdout.read_bytes().decode(errors="replace")
        assert not (check and status), f"{arguments} exited with {status}:\n{output}{process.log()}"
        return subprocess.CompletedProcess(arguments, status, output, process.log())

    def budgets(self, text):
        """Apply a budgets file, with the scopes that it leaves without a cap named as uncapped."""
        from costbook.core.budgets.file import read_budgets
        from costbook.store import database
        from costbook.store.budgets import edits

        async def apply():
            async with database.connect(self.database_url) as db:
                return await edits.apply(db, declared, actor="test")

        declared = read_budgets(_with_uncapped(text).encode())
        # In a thread, because an async test's loop is already running in this one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, apply()).result()

    def sql(self, query, *parameters):
        """Run one statement and commit. Returns its rows as tuples."""
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def waiting_for_locks(self):
        """How many sessions of this database are."""
        here = "datname = current_database() and wait_event_type = 'Lock'"
        return self.sql(f"select count(*) from pg_stat_activity where {here}")[0][0]

    def verify(self):
        self.cli("verify")

    def close(self):
        for process in self.processes:
            process.kill()

    def _spawn(self, arguments, env, **options):
        name = arguments[0] if "url" in options else "command"
        log_file = self.folder / f"{name}-{next(self._numbers)}.log"
        env = {**os.environ, **self.env, **(env or {})}
        process = Process(arguments, env, log_file=log_file, **options)
        self.processes.append(process)
        return process


def _with_uncapped(text):
    document = tomllib.loads(text)
    if "uncapped" in document:
        return text
    capped = {
        budget.get("scope") for budget in document.get("budgets", {}).values() if _caps(budget)
    }
    return f"uncapped = {json.dumps([s for s in _SCOPES_TO_CAP if s not in capped])}\n{text}"


def _caps(budget):
    stops = budget.get("action", "stop") not in ("warn", "none")
    return "max_usd" in budget and stops and not budget.get("match")
