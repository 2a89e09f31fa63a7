"""Workers in processes of their own, and speaking to the ledger as another language would."""

import asyncio
import contextlib
import json
import sys
import textwrap
import uuid
from datetime import UTC, datetime, timedelta

import nats

from costbook.wire import subjects

_PRELUDE = "import asyncio, os, signal, sys\nfrom costbook.sdk import *\n"


class Worker:
    def __init__(self, process):
        self.process = process

    async def line(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), 60)
        assert line, "the worker ended early"
        return line.decode().strip()

    async def lines(self):
        """The rest of its output, once it has ended well."""
        output = await asyncio.wait_for(self.process.stdout.read(), 90)
        assert await self.process.wait() == 0
        return output.decode().splitlines()

    async def kill(self):
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()


@contextlib.asynccontextmanager
async def worker(body, *arguments):
    """Run `body` inside `async with AsyncClient() as book`, in a new process."""
    source = (
        f"{_PRELUDE}async def main():\n    async with AsyncClient(lease_seconds=3) as book:\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\nasyncio.run(main())"
    )
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-u", "-c", source, *map(str, arguments), stdout=asyncio.subprocess.PIPE
    )
    try:
        yield Worker(process)
    finally:
        await Worker(process).kill()


class Raw:
    """Only a NATS client and the documented JSON."""

    def __init__(self, connection):
        self.connection = connection

    async def publish(self, body, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        await self.connection.jetstream().publish(subjects.USAGE, data, headers=headers or None)

    async def send(self, body):
        """Publish, and return the message of receipts."""
        address = subjects.RECEIPT_PREFIX + uuid.uuid4().hex
        subscription = await self.connection.subscribe(address, max_msgs=1)
        await self.publish(body, **{subjects.RECEIPT_HEADER: address})
        return json.loads((await subscription.next_msg(30)).data)

    async def statuses(self, body):
        return [receipt["status"] for receipt in (await self.send(body))["receipts"]]

    async def reply(self, *requests, seconds=10):
        deadline = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        body = json.dumps({"deadline": deadline, "requests": requests}).encode()
        return json.loads((await self.connection.request(subjects.CHECK, body, 20)).data)

    async def ask(self, **request):
        return (await self.reply(request))["decisions"][0]


@contextlib.asynccontextmanager
async def raw(stack):
    connection = await nats.connect(stack.nats_url)
    try:
        yield Raw(connection)
    finally:
        await connection.close()


def spent(stack, tenant=None):
    query = (
        "select coalesce(sum(cost_usd), 0) from finance.usage where tenant = coalesce(%s, tenant)"
    )
    return stack.sql(query, tenant)[0][0]


def holds(stack):
    """(live, unsettled)"""
    query = "select count(*) filter (where not unsettled), count(*) filter (where unsettled)"
    return stack.sql(f"{query} from costbook.holds")[0]


def budget(name="cap", scope="tenant", period="day", **options):
    """One budget's TOML."""
    if scope in ("execution", "caller"):
        period = None
    lines = {"scope": scope, "period": period, **options}
    return f"[budgets.{name}]\n" + "".join(
        f"{key.replace('__', '.')} = {json.dumps(value)}\n"
        for key, value in lines.items()
        if value is not None
    )


async def pay(scope, usd, *, hold=None, seconds=0, **fields):
    """One call to a service, on a run or a client."""
    async with scope.call(service="tool", max_usd=usd if hold is None else hold, **fields) as call:
        await asyncio.sleep(seconds)
        call.record(cost_usd=usd)
