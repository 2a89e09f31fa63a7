"""The same work through the sync client, raw NATS, and each integration."""

import asyncio
import contextlib
import json
import os
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest import mock

import nats

from bench import load, workload
from bench.pages import call, event
from bench.table import show
from costbook.sdk import Client, meter
from costbook.wire import subjects
from tests.support.provider import Provider

MESSAGES = [{"role": "user", "content": "Count for me, please. " * 200}]
_RECORDS_PER_FLUSH = 50


def threaded_rate(operation, seconds):
    targets = load.executions()

    def caller(end):
        done = 0
        while time.perf_counter() < end:
            done += operation(random.choice(targets)) or 1
        return done

    with ThreadPoolExecutor(load.CALLERS) as threads:
        for duration in (load.WARM_UP_SECONDS, seconds):
            began = time.perf_counter()
            done = sum(threads.map(caller, [began + duration] * load.CALLERS))
    return done / (time.perf_counter() - began)


def sync_client(seconds):
    def records(_):
        for _ in range(_RECORDS_PER_FLUSH):
            work.record()
        book.flush()
        return _RECORDS_PER_FLUSH

    def check(target):
        assert book.check(tenant=target[0], execution=target[1])

    def guard(target):
        with workload.guarded_call(book, target) as guarded:
            guarded.record(**workload.tokens())

    with Client() as book:
        work = workload.Workload(book, load.executions(), seconds)
        return [threaded_rate(each, seconds) for each in (records, check, guard)]


async def raw_nats(seconds):
    """One event or request a message, and each caller waits for its receipt."""
    address, waiting = subjects.RECEIPT_PREFIX + uuid.uuid4().hex, {}

    async def on_receipt(message):
        if receipted := waiting.pop(message.subject, None):
            receipted.set_result(None)

    async def record(target, **fields):
        body = event(target, **fields)
        subject = f"{address}.{body['id']}"
        receipted = waiting[subject] = asyncio.get_running_loop().create_future()
        headers = {subjects.RECEIPT_HEADER: subject, subjects.BRIEF_HEADER: "1"}
        await connection.publish(subjects.USAGE, json.dumps(body).encode(), headers=headers)
        await receipted

    async def ask(target, op="check", **fields):
        deadline = (datetime.now(UTC) + timedelta(seconds=5)).isoformat()
        body = {"deadline": deadline, "requests": [{"op": op, **call(target), **fields}]}
        reply = await connection.request(subjects.CHECK, json.dumps(body).encode(), 5)
        assert b'"allowed"' in reply.data

    async def guard(target):
        id = uuid.uuid4().hex
        await ask(target, "admit", id=id, input_tokens=1200, max_output_tokens=500)
        await record(target, id=id)

    async with await nats.connect(os.environ["COSTBOOK_NATS_URL"]) as connection:
        await connection.subscribe(f"{address}.*", cb=on_receipt)
        return [await load.rate(each, load.executions(), seconds) for each in (record, ask, guard)]


def libraries():
    """For each: a function that makes a way to ask, given what to wrap the library's object in."""
    import anthropic
    import litellm
    import openai
    from langchain_openai import ChatOpenAI
    from pydantic_ai import Agent

    limit = {"max_tokens": 500}

    def with_openai(wrap):
        create = wrap(openai.OpenAI()).chat.completions.create
        return lambda: create(model="gpt-4.1", messages=MESSAGES, **limit)

    def with_anthropic(wrap):
        create = wrap(anthropic.Anthropic()).messages.create
        return lambda: create(model="claude-haiku-4-5", messages=MESSAGES, **limit)

    def with_langchain(wrap):
        model = wrap(ChatOpenAI(model="gpt-4.1", **limit))
        return lambda: model.invoke(MESSAGES)

    def with_pydantic_ai(wrap):
        agent = wrap(Agent("openai-chat:gpt-4.1", model_settings=limit))
        return lambda: agent.run_sync(MESSAGES[0]["content"])

    def with_litellm(wrap):
        wrap(litellm)
        return lambda: litellm.completion("gpt-4.1", MESSAGES, **limit)

    return {
        "openai": with_openai,
        "anthropic": with_anthropic,
        "LangChain": with_langchain,
        "Pydantic AI": with_pydantic_ai,
        "LiteLLM": with_litellm,
    }


def call_ms(ask, seconds):
    times, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        ask()
        times.append((time.perf_counter() - began) * 1000)
        time.sleep(load.PACE_SECONDS)
    return load.percentile(times, 50)


def integrations(seconds):
    offline = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    }
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(Provider())
        stack.enter_context(mock.patch.dict(os.environ, provider.env | offline))
        ways = libraries()
        # All of the plain ones first, as metering LiteLLM cannot be undone.
        plain = {name: call_ms(way(lambda thing: thing), seconds) for name, way in ways.items()}
        run = stack.enter_context(stack.enter_context(Client()).run(tenant="integrations"))
        metered = {name: call_ms(way(meter), seconds) for name, way in ways.items()}
    assert run.report.calls
    return [(name, plain[name], metered[name], metered[name] - plain[name]) for name in ways]


def run(seconds):
    with workload.ledger():
        rates = [
            ("AsyncClient", *workload.measure(seconds).values()),
            (f"Client, {load.CALLERS} threads", *sync_client(seconds)),
            ("Raw NATS, one a message", *asyncio.run(raw_nats(seconds))),
        ]
        added = integrations(seconds)
    show(("", "Records /s", "Plain checks /s", "Guarded calls /s"), rates)
    show(("One call every 20 ms, p50", "Plain ms", "Metered ms", "Added ms"), added)
