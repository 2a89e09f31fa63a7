"""The real npm clients, through the gateway service and under `costbook run`."""

import json
import os
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.eventually import eventually
from tests.support.gateway import new_key, start_gateway
from tests.support.provider import Reply
from tests.support.workers import budget, holds, spent

ASK = Path(__file__).with_name("ask.js")
WAYS = 16


def through_the_service(stack, provider, mode, max_usd):
    stack.budgets(budget("the-cap", max_usd=max_usd))
    url, key = start_gateway(stack, provider.url).url, new_key(stack)
    env = {
        "OPENAI_BASE_URL": f"{url}/openai/v1",
        "ANTHROPIC_BASE_URL": f"{url}/anthropic",
        "GOOGLE_GEMINI_BASE_URL": f"{url}/gemini",
    } | {f"{name}_API_KEY": key for name in ("OPENAI", "ANTHROPIC", "GEMINI")}
    result = subprocess.run(["node", ASK, mode], env=os.environ | env, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout, "the-cap allows"


def under_costbook_run(stack, provider, mode, max_usd):
    result = stack.cli("run", "--max-usd", max_usd, "--tenant", "acme", "--", "node", ASK, mode)
    assert f"in {len(provider.charges)} calls" in result.stderr
    return result.stdout, f"allows ${max_usd}"


@pytest.fixture(params=[through_the_service, under_costbook_run])
def ask(request, stack, provider):
    """Gives each way's result, and what a refusal should say."""

    async def ask(mode, max_usd):
        output, refusal = request.param(stack, provider, mode, max_usd)
        results = [json.loads(line) for line in output.splitlines()]
        assert len(results) == WAYS and provider.rejections == []
        count = "select count(*) from finance.usage"
        await eventually(lambda: stack.sql(count)[0][0] >= len(provider.charges))
        assert stack.sql(count) == [(len(provider.charges),)]
        assert spent(stack, "acme") == provider.bill_usd > 0 and holds(stack) == (0, 0)
        return results, refusal

    return ask


async def test_every_way_is_answered_and_booked_as_billed(ask, stack, provider):
    provider.default = Reply(words=3, cached_tokens=2000, gzip=True)
    results, _ = await ask("once", "100")
    for each in results:
        assert each == {"way": each["way"], "answers": ["one one one "], "requests": 1}
    sellers = "select provider, count(*) from finance.usage where cost_source = 'price-table'"
    assert dict(stack.sql(f"{sellers} group by 1")) == {"openai": 8, "anthropic": 4, "google": 4}
    assert "/messages" not in {each.path for each in provider.traffic}


async def test_the_cap_stops_every_way_with_a_refusal_that_is_not_retried(ask, provider):
    provider.default = Reply(words=900)
    results, refusal = await ask("until-refused", "0.15")
    for each in results:
        assert each["status"] == 402 and "Costbook: " in each["error"], each
        assert refusal in each["error"] and each["requests"] == len(each["answers"]) + 1
    assert Decimal("0.14") < provider.bill_usd <= Decimal("0.15")


def test_googles_upload_finds_its_way_under_costbook_run(stack, provider):
    result = stack.cli("run", "--", "node", ASK.with_name("upload.js"))
    assert result.stdout == "files/uploaded\n" and provider.traffic[-1].data == b"Count for me."
