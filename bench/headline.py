"""Costbook beside both of the peer's stores."""

import contextlib
import json
import socket
import subprocess

from bench import workload
from bench.table import show
from bench.workload import ROOT
from costbook.cli.local.child import wait_for
from costbook.cli.local.ports import HOST
from tests.support.ports import free_port

MEASURES = {
    "records": ("Records committed /s", 6),
    "checks": ("Plain checks /s", 2),
    "guarded": ("Guarded calls /s", 3),
    "added_ms": ("Added to a call made every 20 ms, p50 ms", 0.7),
    "back_to_back_ms": ("The same, with the 20 ms inside the call", 0.7),
}


@contextlib.contextmanager
def redis():
    port = free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            assert wait_for(listening, 10), "Redis did not start"
            yield f"redis://{HOST}:{port}"
        finally:
            server.terminate()


def peer(url, seconds):
    command = [ROOT / "bench/.venv/bin/python", "-m", "bench.peer", url, str(seconds)]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def run(seconds):
    with workload.ledger() as stack:
        # The peer goes first, so that it never shares the machine with our ledger's upkeep.
        postgres = stack.children["postgres"]
        postgres.create_database("peer")
        on_postgres = peer(postgres.url("peer"), seconds)
        with redis() as url:
            on_redis = peer(url, seconds)
        ours = workload.measure(seconds, MEASURES)
    rows = []
    for name, (title, target) in MEASURES.items():
        best = (min if name.endswith("_ms") else max)(on_postgres[name], on_redis[name])
        ratio = f"{ours[name] / best:.2f}x"
        rows.append((title, ours[name], on_postgres[name], on_redis[name], ratio, f"{target}x"))
    show(("", "Costbook", "Peer, Postgres", "Peer, Redis", "To the better", "Target"), rows)
