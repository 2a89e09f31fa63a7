"""What a worker's NATS credentials can and cannot do."""

import contextlib

import nats as nats_py
import pytest

from costbook.cli.local.nats import ACCOUNTS
from costbook.wire import subjects
from tests.support.eventually import eventually
from tests.support.servers import ROOT

FROM_SERVICES = (
    subjects.NOTICES,
    f"{subjects.RECEIPT_PREFIX}victim",
    f"{subjects.REPLY_PREFIX}victim.1",
)


class User:
    def __init__(self):
        self.errors = []
        self.heard = []

    async def connect(self, url):
        async def on_error(error):
            self.errors.append(str(error))

        self.nats = await nats_py.connect(
            url, error_cb=on_error, max_reconnect_attempts=1, reconnect_time_wait=0.01
        )
        return self

    async def listen(self, subject):
        async def on_message(message):
            self.heard.append(message.data)

        await self.nats.subscribe(subject, cb=on_message)
        await self.nats.flush()

    async def was_denied(self, subject):
        denial = f'"{subject.lower()}"'
        await eventually(lambda: any("violation" in e and denial in e for e in self.errors))


@pytest.fixture
async def connect():
    async with contextlib.AsyncExitStack() as connections:

        async def connect(url):
            user = await User().connect(url)
            connections.push_async_callback(user.nats.close)
            return user

        yield connect


@pytest.fixture
async def stream(nats, connect):
    """Returns how many messages the stream holds, which is three at first."""
    jetstream = (await connect(nats.service_url)).nats.jetstream()
    await jetstream.add_stream(name=subjects.STREAM, subjects=[subjects.USAGE])
    for _ in range(3):
        await jetstream.publish(subjects.USAGE, b"{}")

    async def size():
        return (await jetstream.stream_info(subjects.STREAM)).state.messages

    return size


def test_compose_has_the_same_users_as_up():
    assert ACCOUNTS in (ROOT / "deploy/nats.conf").read_text()


@pytest.mark.parametrize("credentials", ["", "worker:guess@", "service:@"])
async def test_nobody_gets_in_without_a_password(nats, credentials):
    stranger = User()
    with pytest.raises(nats_py.errors.Error) as refusal:
        await stranger.connect(f"nats://{credentials}127.0.0.1:{nats.port}")
    assert "authorization violation" in f"{refusal.value} {stranger.errors}".lower()


async def test_a_worker_cannot_forge_an_answer_a_receipt_or_a_notice(nats, connect):
    victim, forger = await connect(nats.worker_url), await connect(nats.worker_url)
    service = await connect(nats.service_url)

    for subject in FROM_SERVICES:
        await victim.listen(subject)
        await forger.nats.publish(subject, b"forged")
        await forger.was_denied(subject)
        await service.nats.publish(subject, b"real")

    await eventually(lambda: victim.heard.count(b"real") == len(FROM_SERVICES))
    assert b"forged" not in victim.heard


async def test_a_worker_cannot_pose_as_a_service_or_read_usage(nats, connect):
    worker = await connect(nats.worker_url)

    for subject in (*subjects.WORKER_MAY_PUBLISH, f"{subjects.SERVICE_INBOX}.>", ">"):
        await worker.listen(subject)
        await worker.was_denied(subject)
    for subject in (subjects.WAKE, subjects.RECORDED):
        await worker.nats.publish(subject, b"")
        await worker.was_denied(subject)


async def test_a_worker_cannot_manage_streams(nats, connect, stream):
    worker = await connect(nats.worker_url)

    for action in (
        "STREAM.PURGE.{0}",
        "STREAM.DELETE.{0}",
        "STREAM.CREATE.MINE",
        "CONSUMER.DELETE.{0}.{1}",
        "CONSUMER.MSG.NEXT.{0}.{1}",
    ):
        subject = "$JS.API." + action.format(subjects.STREAM, subjects.CONSUMER)
        await worker.nats.publish(subject, b"", reply=worker.nats.new_inbox())
        await worker.was_denied(subject)

    assert await stream() == 3


@pytest.mark.parametrize("action", ["PURGE", "MSG.DELETE"])
async def test_a_worker_cannot_have_the_stream_acknowledge_to_its_own_api(
    nats, connect, stream, action
):
    # An acknowledgement, {"stream": ..., "seq": 4}, is also a valid request to these two.
    worker = await connect(nats.worker_url)
    target = f"$JS.API.STREAM.{action}.{subjects.STREAM}"

    await worker.nats.publish(subjects.USAGE, b"{}", reply=target)
    for _ in range(20):
        await worker.nats.jetstream().publish(subjects.USAGE, b"{}")

    assert await stream() == 24
