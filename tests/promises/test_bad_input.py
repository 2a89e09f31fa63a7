"""Bad input names its cause, is kept, and never harms its neighbours."""

import json
from datetime import datetime
from decimal import Decimal

import pytest

from costbook.core.ledger.events import Event, Rejected
from costbook.sdk import AsyncClient, InvalidInputError
from costbook.wire import subjects
from costbook.wire.codec import MAX_MESSAGE_BYTES, read_events
from tests.support.eventually import eventually
from tests.support.workers import budget, pay, raw, spent

GOOD = b'{"id": "good-%d", "service": "tool", "cost_usd": "1"}'
BAD = {
    b'{"id": "x", "service": "s", "cots_usd": "1"}': "cots_usd",
    b'{"id": "x", "cost_usd": "-1"}': "cost_usd",
    b'{"id": "x", "cost_usd": NaN}': "cost_usd",
    b'{"id": "x", "cost_usd": "NaN"}': "cost_usd",
    b'{"id": "x", "cost_usd": 1e400}': "cost_usd",
    b'{"id": "x", "cost_usd": "12,5"}': "cost_usd",
    b'{"id": "x", "cost_usd": true}': "cost_usd",
    b'{"id": "x", "model": "m", "input_tokens": -1}': "input_tokens",
    b'{"id": "x", "model": "m", "input_tokens": 99999999999999999999999}': "input_tokens",
    b'{"id": "x", "cost_usd": 1, "tenant": "%b"}' % (b"t" * 5000): "tenant",
    b'{"id": "x", "cost_usd": 1, "tenant": "a\\u0000b"}': "tenant",
    b'{"id": "\\ud800", "cost_usd": 1}': "id",
    b'{"id": "x", "cost_usd": 1, "occurred_at": "2027-01-01T00:00:00"}': "occurred_at",
    b'{"id": "x", "cost_usd": 1, "occurred_at": "0001-01-01T00:00:00+10:00"}': "occurred_at",
    b'{"id": "x", "cost_usd": 1, "ancestors": ["a"]}': "ancestors",
    b'{"id": "x", "cost_usd": 1, "kind": "void"}': "kind",
    b'{"cost_usd": 1}': "id",
    b'{"id": "x"}': "cost_usd",
    b"7": "object",
}


async def test_bad_events_are_quarantined_while_their_neighbours_commit(stack):
    parts = [part for n, bad in enumerate(BAD) for part in (bad, GOOD % n)]
    async with raw(stack) as sender:
        receipts = (await sender.send(b"[%b]" % b", ".join(parts)))["receipts"]
    assert [receipt["status"] for receipt in receipts] == ["quarantined", "recorded"] * len(BAD)
    assert spent(stack) == len(BAD)
    kept = dict(stack.sql("select body, reason from costbook.quarantine"))
    assert kept.keys() == BAD.keys()
    for body, field in BAD.items():
        assert field in kept[body]


async def test_a_message_that_is_not_json_is_kept_byte_for_byte(stack):
    async with raw(stack) as sender:
        for body in (b"\xff\xfe\x00 not json", b"", b"[" * 100_000):
            assert await sender.statuses(body) == ["quarantined"]
        assert await sender.statuses(b'[%b, {"id": ' % (GOOD % 1)) == ["recorded", "quarantined"]
        assert await sender.statuses(b"[]") == []
    bodies = stack.sql("select body from costbook.quarantine order by id")
    assert bodies[0] == (b"\xff\xfe\x00 not json",)


def test_size_limits():
    [rejected] = read_events(b" " * (MAX_MESSAGE_BYTES + 1))
    assert "900,000 bytes" in rejected.reason
    [rejected] = read_events(b"[%b]" % b",".join([b"0"] * 400_000))
    assert isinstance(rejected, Rejected) and "1,000 events" in rejected.reason
    assert all(
        isinstance(each, Event) for each in read_events(b"[%b]" % b",".join([GOOD % 1] * 1000))
    )


async def test_unstorable_descriptive_text_does_not_cost_the_money(stack):
    odd = {"tags": {"k\x00": "a\x00b\ud800"}, "caller": "x\udfff", "user": "\\u0000"}
    async with raw(stack) as sender, AsyncClient() as book:
        await sender.send(json.dumps({"id": "a", "cost_usd": 1, **odd}).encode())
        await sender.send(b'{"id": "b", "cost_usd": 1, "phase": "\xff"}')
        book.record(cost_usd=1, **odd)
        async with book.run(**odd) as run:
            await pay(run, 1)
    assert spent(stack) == 4
    stored = stack.sql("select distinct tags, caller, \"user\" from finance.usage where id <> 'b'")
    assert stored == [({"k\ufffd": "a\ufffdb\ufffd"}, "x\ufffd", "\\u0000")]


async def test_any_name_just_works(stack):
    stack.budgets(budget(max_usd=1) + budget("each", "user", max_usd=9))
    names = ["a.b", "a b", "*", ">", " a", "a", "租户", "o'; drop--", '\\"%s\n', "😀" * 256]
    async with AsyncClient() as book:
        for name in names:
            async with book.run(tenant=name, user=name, execution=name, thread=name) as run:
                run.record(id=name, service=name, cost_usd="0.25", tags={name: name})
                await pay(run, "0.5")
            assert (await book.check(tenant=name)).remaining_usd == Decimal("0.25")
    stack.verify()


async def test_an_event_that_postgres_refuses_does_not_fail_its_batch(stack):
    stack.budgets('[budgets.all]\nscope = "app"\nmax_usd = 10')
    stack.sql("alter table costbook.entries add check (service <> 'poison')")
    async with raw(stack) as sender:
        poison = b'{"id": "p", "service": "poison", "cost_usd": 1}'
        answer = await sender.send(b"[%b,%b,%b,%b]" % (GOOD % 1, poison, GOOD % 2, GOOD % 1))
    statuses = [receipt["status"] for receipt in answer["receipts"]]
    assert statuses == ["recorded", "quarantined", "recorded", "duplicate"]
    assert [state["spent"] for state in answer["budgets"]] == ["2"]
    assert spent(stack) == 2


async def test_a_bad_request_is_refused_alone(stack):
    async with raw(stack) as other:
        requests = [
            {"op": "admit", "id": "a", "max_usd": "-1"},
            {"op": "check", "tenant": "a\x00"},
            {"op": "nonsense"},
            {"op": "check", "start": {"max_usd": "NaN"}, "execution": "e"},
            {"op": "check"},
        ]
        decisions = (await other.reply(*requests))["decisions"]
        assert [each.get("code") for each in decisions] == ["invalid"] * 4 + [None]
        assert "max_usd" in decisions[0]["message"]
        reply = await other.connection.request(subjects.CHECK, b"{", 20)
        assert json.loads(reply.data)["code"] == "invalid"


async def test_receipts_go_only_under_their_own_prefix(stack):
    async with raw(stack) as sender:
        notices = await sender.connection.subscribe(subjects.NOTICES)
        await sender.publish(GOOD % 1, **{subjects.RECEIPT_HEADER: subjects.NOTICES})
        await sender.publish(GOOD % 2, **{subjects.RECEIPT_HEADER: "costbook.receipts.a b"})
        await sender.send(GOOD % 3)
        await eventually(lambda: spent(stack) == 3)
        assert notices.pending_msgs == 0


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"cost_usd": -1}, "cost_usd"),
        ({"cost_usd": float("nan")}, "cost_usd"),
        ({"cost_usd": "1e30"}, "cost_usd"),
        ({"cost_usd": "1,5"}, "cost_usd"),
        ({"cost_usd": 1, "tenat": "acme"}, "tenat"),
        ({"cost_usd": 1, "tenant": ""}, "tenant"),
        ({"cost_usd": 1, "user": "u" * 257}, "user"),
        ({"cost_usd": 1, "tags": {"a": 1}}, "tags"),
        ({"cost_usd": 1, "occurred_at": datetime(2027, 1, 1)}, "occurred_at"),  # noqa: DTZ001
        ({"model": "m", "input_tokens": 1.5}, "input_tokens"),
    ],
)
async def test_the_sdk_names_the_field(fields, named):
    with pytest.raises(InvalidInputError, match=named):
        AsyncClient().record(**fields)
