"""A call that its sender meters too must not be booked twice in one ledger."""

import json
import sys

import aiohttp
import pytest

from costbook.sdk import Client, meter
from costbook.sdk.metering import options
from costbook.sdk.testing import StandIn
from tests.services.gateway.site import CHAT, CHAT_PATH

PYTHON = f"""
import openai
try:
    openai.OpenAI().chat.completions.create(**{CHAT!r})
except openai.BadRequestError as error:
    print(error)
"""
CURL = (
    f"curl -s -d '{json.dumps(CHAT)}' -H \"authorization: Bearer $OPENAI_API_KEY\""
    " $OPENAI_BASE_URL/chat/completions"
)


@pytest.mark.parametrize("command", [("sh", "-c", CURL), (sys.executable, "-c", PYTHON)])
def test_run_in_front_of_the_gateway_is_told_so(site, command):
    env = {"OPENAI_BASE_URL": f"{site.url}/openai/v1", "OPENAI_API_KEY": site.key}
    said = site.stack.cli("run", "--tenant", "äc/me", "--max-usd", 1, *command, env=env).stdout
    assert "would be booked twice" in said
    assert site.provider.traffic == [] and site.stack.sql("select from costbook.holds") == []


async def test_a_sender_with_another_ledger_books_it_there(site):
    url, headers = site.url + CHAT_PATH, {"authorization": f"Bearer {site.key}"}
    with StandIn() as own, Client() as book:
        meter(book=book)
        try:
            async with aiohttp.request("POST", url, json=CHAT, headers=headers) as answer:
                assert "usage" in await answer.json()
                assert "x-costbook-held" in answer.request_info.headers
        finally:
            options.EVERYWHERE.clear()
    site.assert_booked_as_billed()
    assert own.total_usd == site.provider.bill_usd
