"""Operators' prices, through the commands."""

import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from costbook.core.pricing.editions import installed_edition
from costbook.sdk import AsyncClient
from tests.support.feeds import feed

MILLION = {"input_tokens": 1_000_000}
FEED = json.dumps(feed(installed_edition().noted_on + timedelta(days=1))).encode()


async def cost(desk, model, **fields):
    return (await desk.spend(None, model=model, **MILLION, **fields)).cost_usd


async def test_prices_take_effect_without_a_restart_and_stored_events_stay(stack):
    async def record(id):
        book.record(id=id, model="openai:gpt-4.1", **MILLION)
        await book.flush()

    async with AsyncClient() as book:
        await record("a")
        stack.cli("prices", "set", "OpenAI/GPT-4.1", "--input-per-1m", "$1.5")
        await record("b")
        stack.cli("prices", "delete", "openai:gpt-4.1")
        await record("c")
    costs = stack.sql("select cost_usd from finance.usage order by id")
    assert costs == [(2,), (Decimal("1.5"),), (2,)]


async def test_dates_aliases_and_tiers(desk):
    now = datetime.now(UTC)
    house = ("prices", "set", "house:large")
    assert "standard rates" in desk.refusal(*house, "--input-per-1m", "9", "--service-tier", "fast")
    desk.run(*house, "--input-per-1m", "1", "--rate", "request-per-1k=0")
    desk.run(*house, "--input-per-1m", "2", "--effective-from", f"{now - timedelta(days=2):%F}")
    desk.run(*house, "--input-per-1m", "9", "--service-tier", "priority")
    desk.run("prices", "set", "azure:bot", "--alias", "house:large")
    assert await cost(desk, "azure:bot", occurred_at=now - timedelta(days=9)) == 1
    assert await cost(desk, "azure:bot") == 2
    assert await cost(desk, "azure:bot", service_tier="priority") == 9
    assert "operator house:large (alias azure:bot)" in desk.run("prices", "show", "azure:bot")
    then = desk.json("prices", "show", "house:large", "--at", "2020-01-01")
    assert then["rates"]["input_per_1m"] == "1"


async def test_list_and_refusals(desk):
    desk.run("prices", "set", "house:next", "--input-per-1m", "1", "--effective-from", "2999-01-01")
    assert "not in force" in desk.run("prices", "list", "--own")
    listed = desk.json("prices", "list", "openai:gpt-4.1")
    assert (listed[0]["name"], listed[0]["source"]) == ("openai:gpt-4.1", "catalogue")
    assert "costbook prices set house:next" in desk.refusal("prices", "show", "house:next")
    assert "no operator's price" in desk.refusal("prices", "delete", "gpt-4.1")
    assert "input_per_1m" in desk.refusal("prices", "set", "house:x", "--input-per-1m", "-1")


async def test_apply(desk):
    file = desk.file('[prices."house:a"]\ninput_per_1m = 1\n[prices."house:b"]\ninput_per_1m = 2')
    assert "+ price house:a: input_per_1m 1" in desk.run("prices", "apply", file, "--dry-run")
    assert await cost(desk, "house:a") is None
    desk.run("prices", "apply", file)
    assert desk.run("prices", "apply", file) == "Nothing to change.\n"
    desk.run("prices", "set", "house:b", "--input-per-1m", "3")
    output = desk.run("prices", "apply", desk.file("[prices]"))
    assert "- price house:a" in output and "! price house:b: stays as set by command" in output
    assert (await cost(desk, "house:a"), await cost(desk, "house:b")) == (None, 3)


async def test_refresh(desk, receiver):
    receiver.answers["/"] = [(503, {}, b""), (200, {}, b"<html>"), *[(200, {}, FEED)] * 2]
    refresh = ("prices", "refresh", "--url", receiver.url)
    assert "503" in desk.refusal(*refresh)
    assert "not a genai-prices catalogue" in desk.refusal(*refresh)
    assert "1 changed: openai:gpt-4.1" in desk.run(*refresh, "--dry-run")
    assert await cost(desk, "gpt-4.1") == 2
    desk.run(*refresh)
    assert await cost(desk, "gpt-4.1") == Decimal("0.123")
    desk.run("prices", "refresh", "--installed")
    assert await cost(desk, "gpt-4.1") == 2
    assert [each["action"] for each in desk.json("audit")] == ["delete catalogue", "set catalogue"]


async def test_an_older_feed_is_refused_and_status_tells_the_age(desk):
    assert "The installed price catalogue is from 20" in desk.run("status")
    refresh = ("prices", "refresh", "--file", desk.file(json.dumps(feed("2020-02-03"))))
    assert "(of 2020-02-03, with 1 model) is older than the one here" in desk.refusal(*refresh)
    assert await cost(desk, "gpt-4.1") == 2
    desk.run(*refresh, "--force")
    assert await cost(desk, "gpt-4.1") == Decimal("0.123")
    last_line = desk.run("status").splitlines()[-1]
    assert last_line.startswith("The refreshed price catalogue is from 2020-02-03, 2,")
    assert last_line.endswith("costbook prices refresh")


async def test_setting_one_rate_shows_the_others_and_keeps_dated_versions(desk):
    set_ = ("prices", "set", "openai:gpt-4.1")
    desk.run(*set_, "--output-per-1m", "6", "--effective-from", "2999-01-01")
    lines = [" ".join(line.split()) for line in desk.run(*set_, "--input-per-1m", "1").split("\n")]
    assert lines[0].startswith("openai:gpt-4.1, until 2999-01-01: catalogue")
    assert "input_per_1m 2.000 1.000 changed" in lines
    assert "cache_read_per_1m 0.500 0.500 kept" in lines
    assert "10,000 tokens in, 1,000 out 0.028 0.018" in lines
    assert await cost(desk, "gpt-4.1", cache_read_tokens=500_000) == Decimal("0.75")
    assert len(desk.json("prices", "show", "gpt-4.1")["versions"]) == 2

    whole = desk.stack.cli("prices", "delete", "gpt-4.1", "--dry-run")
    assert "the version from 2999-01-01 is removed" in whole.stderr
    delete = ("prices", "delete", "gpt-4.1", "--effective-from")
    assert "they are from the start, 2999-01-01" in desk.refusal(*delete, "2999-01-02")
    desk.run(*delete, "2999-01-01")
    desk.run(*set_, "--drop", "cache-read-per-1m")
    assert await cost(desk, "gpt-4.1", cache_read_tokens=500_000) == 1
    desk.run(*set_, "--input-per-1m", "3", "--replace")
    assert desk.json("prices", "show", "gpt-4.1")["versions"] == [{"input_per_1m": "3"}]


async def test_a_script_is_warned_of_an_absurd_rate(desk):
    done = desk.stack.cli("prices", "set", "gpt-4.1", "--input-per-1m", "2000")
    assert "warning: openai:gpt-4.1: input_per_1m is $2,000, a thousand times" in done.stderr
    assert await cost(desk, "gpt-4.1") == 2000


@pytest.mark.parametrize(("answer", "status", "usd"), [(b"\n", 1, 2), (b"y\n", 0, 2000)])
async def test_a_person_is_asked_about_it(desk, answer, status, usd):
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "costbook.cli", "prices", "set", "gpt-4.1"]
    with subprocess.Popen(
        [*command, "--input-per-1m", "2000"],
        stdin=terminal,
        stdout=terminal,
        env=os.environ | desk.stack.env,
    ) as process:
        os.close(terminal)
        shown = b""
        while b"Go ahead?" not in shown:
            shown += os.read(keyboard, 4096)
        os.write(keyboard, answer)
    os.close(keyboard)
    assert (process.returncode, await cost(desk, "gpt-4.1")) == (status, usd)
