"""Every queue is bounded, and overload is an error that says so."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime, timedelta

import httpx
import nats
import psycopg
import pytest

from costbook.sdk import AsyncClient, SpoolError, UnavailableError
from costbook.wire import subjects
from tests.support.eventually import eventually
from tests.support.workers import raw, spent


@contextlib.contextmanager
def writes_blocked(stack):
    with psycopg.connect(stack.database_url) as db:
        db.execute("select costbook.lock_all()")
        yield


async def consumer(stack):
    async with await nats.connect(stack.service_nats_url) as admin:
        return await admin.jetstream().consumer_info(subjects.STREAM, subjects.CONSUMER)


async def test_a_client_refuses_requests_past_its_bound(idle_stack):
    async with AsyncClient(timeout_seconds=60) as book:
        waiting = [book.engine.backend.ask(b"{}") for _ in range(50_000)]
        with pytest.raises(UnavailableError, match="overloaded: 50,000 requests"):
            await book.check()
        for answer in waiting:
            answer.cancel()


async def test_a_spool_stops_growing(idle_stack, monkeypatch, tmp_path):
    monkeypatch.setenv("COSTBOOK_SPOOL_MAX_BYTES", "100000")
    async with AsyncClient(spool_dir=tmp_path) as book:
        with pytest.raises(SpoolError, match=r"spool is full \(COSTBOOK_SPOOL_MAX_BYTES\)"):
            for _ in range(10_000):
                book.record(cost_usd=1, tags={"padding": "x" * 1000})
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl")) < 2_400_000
        await book.close(0)


async def test_an_overloaded_enforcer_says_so_and_recovers(stack):
    deadline = (datetime.now(UTC) + timedelta(seconds=60)).isoformat()
    body = json.dumps({"deadline": deadline, "requests": [{"op": "renew", "id": "a"}] * 250})
    async with raw(stack) as sender:
        replies = await sender.connection.subscribe("_INBOX.flood.*")
        with writes_blocked(stack):
            for number in range(100):
                await sender.connection.publish(
                    subjects.CHECK, body.encode(), f"_INBOX.flood.{number}"
                )
            first = json.loads((await replies.next_msg(20)).data)
            assert (first["code"], first["error"]) == (
                "unavailable",
                "overloaded: 20,000 holds wait",
            )
            assert (await sender.ask(op="check"))["outcome"] == "allowed"  # a lane of its own
        for _ in range(99):
            await replies.next_msg(20)
        assert (await sender.ask(op="admit", id="b", service="s"))["outcome"] == "allowed"


async def test_an_overloaded_api_answers_503(idle_stack):
    api = idle_stack.start("api")
    token = idle_stack.cli("tokens", "create", "test", "--role", "worker").stdout.strip()
    events = [{"id": str(number), "cost_usd": 1} for number in range(1000)]
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        with writes_blocked(idle_stack):
            posts = [
                asyncio.create_task(http.post(f"{api.url}/v1/events", json=events))
                for _ in range(60)
            ]
            first = await next(asyncio.as_completed(posts))
        assert {each.status_code for each in await asyncio.gather(*posts)} == {200, 503}
    assert (first.status_code, first.json()["detail"]) == (503, "overloaded")
    assert spent(idle_stack) == 1000


async def test_a_blocked_ledger_leaves_the_backlog_in_the_stream(stack):
    padding = {"padding": "x" * 500}
    async with raw(stack) as sender:
        with writes_blocked(stack):
            for batch in range(20):
                ids = range(batch * 500, batch * 500 + 500)
                await sender.publish([{"id": str(n), "cost_usd": 1, "tags": padding} for n in ids])
            await asyncio.sleep(0.5)
            assert (await consumer(stack)).num_pending >= 8
    await eventually(lambda: spent(stack) == 10_000)


async def test_a_full_stream_leaves_records_in_the_spool(idle_stack):
    ledger = idle_stack.start("ledger", env={"COSTBOOK_STREAM_MAX_BYTES": "200000"})
    idle_stack.start("enforcer")
    ledger.stop()
    async with AsyncClient() as book:
        for _ in range(5000):
            book.record(service="tool", cost_usd=1)
        await eventually(lambda: "the stream is full" in book.engine.backend.backlog())
        with pytest.raises(UnavailableError, match=r"5,000 records have no receipt yet"):
            await book.flush(0.1)
        idle_stack.start("ledger")
        await book.flush(60)
    assert spent(idle_stack) == 5000


async def test_waiting_for_a_ledger_does_not_fill_the_stream_with_copies(stack):
    stack.ledger.stop()
    async with AsyncClient() as book:
        await book.check()
        for _ in range(10_000):  # 20 messages or so
            book.record(service="tool", cost_usd=1)
        await eventually(lambda: book.engine.backend._outbox.spool.read_through == 10_000)
        await asyncio.sleep(2)
        messages = len(book.engine.backend._outbox._messages)
        assert (await consumer(stack)).num_pending <= messages + 3
        await book.close(0)
