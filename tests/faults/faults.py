"""The faults. Each strikes, yields at the moment that recovery is timed from, and tidies up.

That moment is the loss of a replica, which stays lost until the rest have recovered, or the
return of a server that has no replica. A fault may yield the workers that it has spared.
"""

import asyncio
import contextlib
import json
import resource
import shutil
import signal
import uuid
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import psycopg
from nats.js.errors import ServiceUnavailableError

from costbook.wire import subjects
from tests.faults.journal import Charge
from tests.faults.servers import signal_family
from tests.faults.sites import SERVICES
from tests.faults.trial import STUCK_SECONDS
from tests.faults.worker import LEASE_SECONDS
from tests.support.eventually import eventually
from tests.support.workers import Raw

_OUTAGE_SECONDS = 0.4
_PAST_LEASE_SECONDS = LEASE_SECONDS + 4


class Fault(NamedTuple):
    name: str
    strike: Callable
    times: int  # in the long run
    short: bool  # whether the short run has it too


MACHINE: list[Fault] = []
CLUSTER: list[Fault] = []
GATEWAYS: list[Fault] = []


def fault(faults, name, times, *arguments, short=True):
    def register(function):
        strike = contextlib.asynccontextmanager(lambda trial: function(trial, *arguments))
        faults.append(Fault(name, strike, times, short))
        return function

    return register


@contextlib.contextmanager
def frozen(*senders):
    try:
        for send in senders:
            send(signal.SIGSTOP)
        yield
    finally:
        for send in senders:
            send(signal.SIGCONT)


@fault(MACHINE, "API killed", 12, "api")
@fault(MACHINE, "Enforcer killed", 16, "enforcer")
@fault(MACHINE, "Ledger killed", 12, "ledger")
async def kill_replica(trial, service):
    index = trial.random.randrange(2)
    trial.site.replicas[service][index].kill()
    yield
    trial.site.start(service, index)


@fault(MACHINE, "API frozen", 6, "api")
@fault(MACHINE, "Enforcer frozen", 12, "enforcer")
@fault(MACHINE, "Ledger frozen", 12, "ledger")
async def freeze_replica(trial, service):
    with frozen(trial.random.choice(trial.site.replicas[service]).signal):
        yield


@fault(MACHINE, "Enforcer frozen holding the lock", 5, "enforcer", short=False)
@fault(MACHINE, "Ledger frozen holding the lock", 5, "ledger", short=False)
async def freeze_in_transaction(trial, service):
    """Holding the lock first makes the replicas queue for it, so that one is soon caught."""
    holding = """
        select 1 from pg_locks join pg_stat_activity using (pid)
        where locktype = 'advisory' and objid = 2 and granted and state = 'idle in transaction'
            and clock_timestamp() - state_change > '40 ms'
    """
    with psycopg.connect(trial.site.stack.database_url) as db:
        for _ in range(100):
            db.execute("select costbook.lock_counters()")
            await asyncio.sleep(0.1)
            with frozen(trial.random.choice(trial.site.replicas[service]).signal):
                db.commit()
                for _ in range(10):
                    await asyncio.sleep(0.01)
                    if trial.site.stack.sql(holding):
                        yield
                        return
    raise AssertionError(f"no {service} was caught holding the lock")


@fault(MACHINE, "All enforcers down for longer than a lease", 1, "enforcer", short=False)
@fault(MACHINE, "All ledgers down for longer than a lease", 1, "ledger", short=False)
async def kill_service(trial, service):
    for process in trial.site.replicas[service]:
        process.kill()
    await asyncio.sleep(_PAST_LEASE_SECONDS)
    trial.site.start(service, 0)
    yield
    trial.site.start(service, 1)


@fault(MACHINE, "Worker killed", 10)
async def kill_worker(trial):
    index = trial.random.randrange(len(trial.workers))
    await trial.kill_worker(index)
    yield [worker for worker in trial.workers if worker.returncode is None]
    await trial.start_worker(index)
    await trial.probe("a worker's start")


@fault(MACHINE, "Worker frozen past its lease", 2, _PAST_LEASE_SECONDS, short=False)
@fault(MACHINE, "Worker frozen", 8, _OUTAGE_SECONDS)
async def freeze_worker(trial, seconds):
    with frozen(trial.random.choice(trial.workers).send_signal):
        await asyncio.sleep(seconds)
    yield


@fault(MACHINE, "NATS killed and its store lost", 6, True)
@fault(MACHINE, "NATS killed", 10, False, short=False)
async def kill_nats(trial, lose_store):
    [server] = trial.site.nats
    server.kill()
    if lose_store:
        shutil.rmtree(server.folder / "jetstream")
    await asyncio.sleep(_OUTAGE_SECONDS)
    server.start()
    yield


@fault(MACHINE, "NATS frozen for 10 s", 1, 10, short=False)
@fault(MACHINE, "NATS frozen", 8, _OUTAGE_SECONDS)
async def freeze_nats(trial, seconds):
    with frozen(trial.site.nats[0].signal):
        await asyncio.sleep(seconds)
    yield


@fault(MACHINE, "Postgres killed", 8)
async def kill_postgres(trial):
    trial.site.kill_postgres()
    trial.site.postgres.start()
    yield


@fault(MACHINE, "Postgres frozen for 12 s", 1, 12, short=False)
@fault(MACHINE, "Postgres frozen", 8, _OUTAGE_SECONDS)
async def freeze_postgres(trial, seconds):
    with frozen(partial(signal_family, trial.site.postgres)):
        await asyncio.sleep(seconds)
    yield


@fault(MACHINE, "Every process killed at once", 2, short=False)
async def kill_everything(trial):
    site = trial.site
    for index in range(len(trial.workers)):
        await trial.kill_worker(index)
    site.stack.close()
    site.nats[0].kill()
    site.kill_postgres()
    site.run(site.postgres, *site.nats)
    site.start_services()
    for index in range(len(trial.workers)):
        await trial.start_worker(index)
    yield


@fault(MACHINE, "Connections cut just after a commit", 16)
async def cut_after_commit(trial):
    trial.site.proxy.commits_to_cut = 6
    await eventually(lambda: trial.site.proxy.commits_to_cut <= 0)
    yield


@fault(MACHINE, "Connections to Postgres go silent", 3, short=False)
async def silence(trial):
    trial.site.proxy.silence()
    yield
    trial.site.proxy.cut_silenced()  # or idle ones would be found out during later faults
    await trial.probe("silence")


@fault(MACHINE, "Stream deleted", 6, subjects.STREAM)
@fault(MACHINE, "Consumer deleted", 6, subjects.STREAM, subjects.CONSUMER)
async def delete(trial, *names):
    await trial.stream_info(consumer=True)
    async with trial.connected() as connection:
        jetstream = connection.jetstream()
        await (jetstream.delete_consumer if names[1:] else jetstream.delete_stream)(*names)
    yield


@fault(MACHINE, "Stream full", 6)
async def fill_stream(trial):
    """With the ledgers held up, a small stream fills; it is still small when they return."""
    config = (await trial.stream_info()).config
    async with trial.connected() as connection:
        jetstream = connection.jetstream()
        await jetstream.update_stream(config, max_bytes=200_000)
        with frozen(*(process.signal for process in trial.site.replicas["ledger"])):
            for padding in (20_000, 100):
                with contextlib.suppress(ServiceUnavailableError):
                    while True:
                        await jetstream.publish(subjects.USAGE, b"[]".ljust(padding))
            await asyncio.sleep(_OUTAGE_SECONDS)
        yield
        await jetstream.update_stream(config)


@fault(MACHINE, "Disk full under a spool", 8)
async def fill_disk(trial):
    """A limit on file size makes the kernel refuse the worker's writes, and needs no privilege."""
    pid = trial.workers[0].pid
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (trial.random.randrange(100), before[1]))
    await asyncio.sleep(_OUTAGE_SECONDS)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
    yield


@fault(CLUSTER, "Poison among good events", 2)
@fault(MACHINE, "Poison among good events", 12)
async def poison(trial):
    mark = uuid.uuid4().hex
    good = [Charge(f"{mark}-{n}", "t0", "e0", n) for n in range(5)]
    events = [json.dumps({"id": c.id, "cost_usd": c.usd, **c.fields}).encode() for c in good]
    faulty = ('"cost_usd":"NaN"', '"cost_usd":-1', '"tenant":"\\u0000"', '"input_tokens":1e99')
    bad = [f'{{"id":"{mark}","service":"tool",{field}}}'.encode() for field in faulty]
    bad.append(f'"{mark}"'.encode())
    garbage = b"\xff\x00{" + mark.encode()
    trial.poisons += [*bad, garbage]
    mixed = b"[%b]" % b",".join(item for pair in zip(bad, events, strict=True) for item in pair)
    trial.journal.note("paying", *good)
    async with trial.connected() as connection:
        for body in (mixed, garbage, mixed):
            await Raw(connection).send(body)
    trial.journal.note("kept", *good)
    yield


async def _leader(trial, consumer):
    await trial.stream_info(not consumer)
    name = (await trial.stream_info(consumer)).cluster.leader
    return next(node for node in trial.site.nats if node.folder.name == name)


@fault(CLUSTER, "The consumer's leader killed", 2, True, short=False)
@fault(CLUSTER, "The stream's leader killed", 3, False)
async def kill_leader(trial, consumer):
    node = await _leader(trial, consumer)
    node.kill()
    yield
    node.start()
    await _leader(trial, consumer)


@fault(CLUSTER, "The stream's leader frozen", 1, short=False)
async def freeze_leader(trial):
    with frozen((await _leader(trial, False)).signal):
        yield
    await _leader(trial, False)


@fault(CLUSTER, "PgBouncer killed", 2, short=False)
async def kill_bouncers(trial):
    for bouncer in trial.site.bouncers.values():
        bouncer.kill()
    await asyncio.sleep(_OUTAGE_SECONDS)
    trial.site.run(*trial.site.bouncers.values())
    yield


@fault(CLUSTER, "Primary killed, standby promoted", 2)
async def fail_over(trial):
    """PgBouncer goes on telling clients the role that it first saw, so it is restarted too."""
    site, old = trial.site, trial.site.postgres
    site.kill_postgres()
    site.bouncers[old.port].kill()
    site.standby.promote()
    site.postgres = site.standby
    site.bouncers[site.postgres.port].start()
    yield
    site.add_standby(old.folder, old.port)
    site.bouncers[old.port].start()


@fault(CLUSTER, "Rolling restart of every service", 2)
async def restart_in_turn(trial):
    """Not a fault to its users: no call may fail."""
    await trial.probe("the fault before")
    await asyncio.sleep(0.2)
    before = trial.failed_calls()
    for service in SERVICES:
        for index in (0, 1):
            assert trial.site.replicas[service][index].stop() == 0
            trial.site.start(service, index)
    yield
    assert trial.failed_calls() == before, "a rolling restart refused calls"


fault(CLUSTER, "Enforcer frozen", 2, "enforcer", short=False)(freeze_replica)
fault(CLUSTER, "Ledger killed", 2, "ledger", short=False)(kill_replica)


@fault(GATEWAYS, "Both gateways killed with answers that NATS never got", 4)
async def kill_gateways_in_outage(trial, meanwhile=None):
    """Those answers are then only in the gateways' spools."""
    site, calls = trial.site, trial.callers.calls

    async def struck_mid_call():
        earlier = sum(call.outcome == "answered" for call in calls)
        site.nats[0].kill()
        await asyncio.sleep(2 * _OUTAGE_SECONDS)
        if sum(call.outcome == "answered" for call in calls) > earlier + 1:
            return True
        site.nats[0].start()
        await trial.probe("an outage that found no call open")

    await eventually(struck_mid_call, STUCK_SECONDS)
    for gateway in site.replicas["gateway"]:
        gateway.kill()
    if meanwhile:
        meanwhile()
    site.nats[0].start()
    for index in (0, 1):
        site.start("gateway", index)
    yield


@fault(GATEWAYS, "Gateways restarted in turn", 2)
async def restart_gateways(trial):
    for index in (0, 1):
        assert trial.site.replicas["gateway"][index].stop() == 0
        trial.site.start("gateway", index)
    yield


fault(GATEWAYS, "Gateway killed", 12, "gateway")(kill_replica)
fault(GATEWAYS, "Enforcer killed", 4, "enforcer")(kill_replica)
fault(GATEWAYS, "Ledger killed", 4, "ledger")(kill_replica)
fault(GATEWAYS, "NATS killed", 3, False, short=False)(kill_nats)
fault(GATEWAYS, "NATS killed and its store lost", 3, True)(kill_nats)
fault(GATEWAYS, "Postgres killed", 3)(kill_postgres)
fault(GATEWAYS, "Connections cut just after a commit", 4, short=False)(cut_after_commit)
fault(GATEWAYS, "Every process killed at once", 2, short=False)(kill_everything)
