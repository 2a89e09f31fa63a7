"""The published description of the protocol is current, and true of real messages."""

import json

import jsonschema

from costbook.wire import subjects
from costbook.wire.asyncapi import document
from tests.support.servers import ROOT
from tests.support.workers import budget, raw


def conforms(channel, message):
    described = document()
    payload = described["channels"][channel]["messages"]["message"]["payload"]
    jsonschema.validate(message, payload | {"components": described["components"]})
    return message


def test_the_committed_document_is_current():
    committed = json.loads((ROOT / "docs/asyncapi.json").read_text())
    assert committed == json.loads(json.dumps(document())), "run: costbook asyncapi"


async def test_a_worker_needs_only_nats_and_the_documented_json(stack):
    stack.budgets(budget(max_usd="0.0000001"))
    call = {"id": "call-1", "tenant": "acme", "service": "ocr"}
    async with raw(stack) as other:
        notices = await other.connection.subscribe(subjects.NOTICES)
        conforms(
            "greeting", json.loads((await other.connection.request(subjects.HELLO, b"", 9)).data)
        )
        reply = conforms("decisions", await other.reply({"op": "admit", **call, "max_usd": "1e-7"}))
        assert reply["decisions"][0]["held_usd"] == "0.0000001"
        event = conforms("usage", call | {"cost_usd": "0.0000001"})
        receipts = conforms("receipts", await other.send(event))
        [receipt] = receipts["receipts"]
        state = receipts["budgets"][receipt["budgets"][0]]
        assert (receipt["cost_source"], state["spent"], state["key"]) == (
            "tool",
            "0.0000001",
            "acme",
        )
        conforms("notices", json.loads((await notices.next_msg(20)).data))
        refusal = conforms("decisions", await other.reply({"op": "check", "tenant": "acme"}))
        assert refusal["decisions"][0]["code"] == "limit.budget"
