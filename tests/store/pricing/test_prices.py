"""Operators' prices, through the commands."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from costbook.sdk import AsyncClient

MILLION = {"input_tokens": 1_000_000}
FEED = json.dumps(
    [
        {
            "id": "openai",
            "name": "OpenAI",
            "api_pattern": "openai",
            "models": [
                {"id": "gpt-4.1", "match": {"equals": "gpt-4.1"}, "prices": {"input_mtok": 0.123}}
            ],
        }
    ]
).encode()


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
    refresh = ("prices", "refresh", "--force", "--url", receiver.url)
    assert "503" in desk.refusal(*refresh)
    assert "not a genai-prices catalogue" in desk.refusal(*refresh)
    assert "1 changed: openai:gpt-4.1" in desk.run(*refresh, "--dry-run")
    assert await cost(desk, "gpt-4.1") == 2
    desk.run(*refresh)
    assert await cost(desk, "gpt-4.1") == Decimal("0.123")
    desk.run("prices", "refresh", "--installed")
    assert await cost(desk, "gpt-4.1") == 2
    assert [each["action"] for each in desk.json("audit")] == ["delete catalogue", "set catalogue"]
