"""`costbook up`, run as a person would run it."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import sys
import sysconfig
import tempfile
from decimal import Decimal
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest

from costbook.cli.local.child import wait_for
from costbook.cli.local.ports import Ports
from costbook.sdk import AsyncClient
from costbook.wire.environment import read_env_file
from tests.support.eventually import eventually
from tests.support.gateway import gateway_env
from tests.support.provider import Provider
from tests.support.servers import ROOT

BUDGETS = """
uncapped = ["app", "execution"]

[budgets.tenant-total]
scope = "tenant"
max_usd = 7
"""


class Up:
    def __init__(self, data, *arguments, python=sys.executable, **options):
        self.data = data
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, "-m", "costbook.cli", "up", "--data", data, *map(str, arguments)],
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,
            **options,
        )

    def output(self):
        self._output.seek(0)
        return self._output.read()

    def ready(self):
        wait_for(lambda: "Ctrl-C" in self.output() or self.process.poll() is not None, 90)
        assert "Costbook is ready" in self.output()
        self.env = read_env_file(self.data / "env")
        return self

    def failure(self):
        assert self.process.wait(60) != 0
        assert "Traceback" not in self.output()
        return self.output()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def children(self):
        """Without Postgres's own children, which come and go."""
        return psutil.Process(self.process.pid).children()

    def pid(self, name):
        return int((self.data / "servers" / f"{name}.pid").read_text() or 0)

    def end(self, number=signal.SIGTERM):
        """As a terminal does it: to the whole foreground group."""
        family = self.family()
        os.killpg(self.process.pid, number)
        assert self.process.wait(60) == 0, self.output()
        assert alive(family) == []
        assert not (self.data / "env").exists()

    async def spend(self, cost_usd):
        """Returns all that the ledger then holds."""
        async with AsyncClient(self.env["COSTBOOK_NATS_URL"]) as book:
            book.record(tenant="acme", service="ocr", cost_usd=cost_usd)
            await book.flush(timeout=60)
        with psycopg.connect(self.env["COSTBOOK_DATABASE_URL"]) as connection:
            return connection.execute("SELECT sum(cost_usd) FROM finance.usage").fetchone()[0]

    async def remaining_usd(self):
        async with AsyncClient(self.env["COSTBOOK_NATS_URL"]) as book:
            return (await book.check(tenant="acme")).remaining_usd


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))


@pytest.fixture
def up():
    started = []

    def start(*arguments, **options):
        started.append(Up(*arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.process.terminate()
        each.process.wait(60)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


async def test_a_ledger_under_a_private_home_keeps_its_data_and_addresses(up, private_folder):
    home = private_folder / "my home"
    home.mkdir(mode=0o700)
    first = up(home / "data").ready()

    assert "starter budgets" in first.output()
    assert await first.remaining_usd() == 100
    assert await first.spend("0.25") == Decimal("0.25")
    assert (mode(home), mode(home / "data"), mode(home / "data/env")) == (0o700, 0o700, 0o600)
    passwords = [url.split(":")[2].split("@")[0] for url in first.env.values() if "@" in url]
    for process in first.children():
        assert not any(password in " ".join(process.cmdline()) for password in passwords)
    listening = {
        connection.laddr.ip
        for process in first.children()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}
    with psycopg.connect(first.env["COSTBOOK_DATABASE_URL"]) as connection:
        assert connection.execute("SHOW fsync").fetchone() == ("on",)
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(first.env["COSTBOOK_DATABASE_URL"], password="guess")

    assert "already running" in up(home / "data").failure()
    assert read_env_file(home / "data/env") == first.env
    first.end(signal.SIGINT)

    second = up(home / "data").ready()
    assert second.env == first.env
    assert "starter budgets" not in second.output()
    assert await second.spend("0.50") == Decimal("0.75")
    second.end(signal.SIGTERM)


def test_its_link_has_an_admins_token_which_is_replaced_once_revoked(up, private_folder):
    def ask(running, method, path):
        url, token = running.env["COSTBOOK_API_URL"], running.env["COSTBOOK_TOKEN"]
        assert f"{url}/#token={token}" in running.output()
        return httpx.request(method, url + path, headers={"Authorization": f"Bearer {token}"})

    first = up(private_folder / "data").ready()
    assert mode(private_folder / "data/servers/token") == 0o600
    assert ask(first, "DELETE", "/v1/tokens/local").json()["role"] == "admin"
    first.end()

    second = up(private_folder / "data").ready()
    assert second.env["COSTBOOK_TOKEN"] != first.env["COSTBOOK_TOKEN"]
    assert ask(second, "GET", "/v1/me").json()["role"] == "admin"


async def test_two_run_side_by_side_and_one_moves_off_a_port_that_was_taken(up, private_folder):
    budgets = private_folder / "budgets.toml"
    budgets.write_text(BUDGETS)
    too_long_for_a_socket = private_folder / ("é" * 60)
    one, other = up(private_folder / "one"), up(too_long_for_a_socket, "--budgets", budgets)

    assert await one.ready().spend(1) == 1
    assert await other.ready().spend(2) == 2
    assert await other.remaining_usd() == 5
    assert "starter budgets" not in other.output()

    one.end()
    port = int(one.env["COSTBOOK_NATS_URL"].rpartition(":")[2])
    with socket.create_server(("127.0.0.1", port)):
        assert await up(private_folder / "one").ready().spend(1) == 2


async def test_its_gateway_books_a_call(up, private_folder):
    with Ports() as ports:
        port, data = ports.reserve_any(), private_folder / "data"
    with Provider() as provider:
        env = os.environ | gateway_env(provider.url)
        running = up(data, "--gateway-port", port, env=env).ready()
        url = running.env["COSTBOOK_GATEWAY_URL"]
        assert url == f"http://127.0.0.1:{port}" and url in running.output()
        create = ["tokens", "create", "web", "--role", "gateway", "--tenant", "acme"]
        key = subprocess.check_output([sys.executable, "-m", "costbook.cli", *create], text=True)
        httpx.post(
            f"{url}/openai/v1/responses",
            json={"model": "gpt-4.1", "input": "Hello"},
            headers={"authorization": f"Bearer {key.strip()}"},
            trust_env=False,
        ).raise_for_status()
        running.end()

    assert await up(data).ready().spend(0) == provider.bill_usd > 0


async def test_each_crashed_child_is_restarted(up, private_folder):
    running = up(private_folder / "data").ready()
    assert await running.spend(1) == 1

    for name in ("postgres", "nats", "ledger", "enforcer", "api", "gateway"):
        crashed = running.pid(name)
        os.kill(crashed, signal.SIGKILL)
        await eventually(lambda: running.pid(name) not in (0, crashed))  # noqa: B023
        assert f"{name} stopped" in running.output()

    assert await running.spend(1) == 2
    running.end()


@pytest.mark.parametrize("victims", ["up", "up and its watchdogs", "everything"])
async def test_the_next_start_copes_after_kill_9(up, private_folder, victims):
    killed = up(private_folder / "data").ready()
    assert await killed.spend(1) == 1
    family = killed.family()

    watchdogs = [process for process in killed.children() if process.cmdline()[:1] == ["/bin/sh"]]
    killed.process.send_signal(signal.SIGSTOP)
    for process in {"up": [], "up and its watchdogs": watchdogs, "everything": family}[victims]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    killed.process.kill()
    killed.process.wait()
    if victims == "up":
        await eventually(lambda: not alive(family))

    again = up(private_folder / "data").ready()
    assert alive(family) == []
    assert again.env == killed.env
    assert await again.spend(1) == 2
    again.end()


async def test_ctrl_c_during_the_first_start_leaves_a_folder_that_works(up, private_folder):
    data = private_folder / "data"
    interrupted = up(data)
    assert wait_for((data / "servers/postgres/unfinished").exists, 60)
    interrupted.end(signal.SIGINT)

    assert await up(data).ready().spend(1) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
async def test_an_ordinary_user_can_run_it(up):
    nobody = pwd.getpwnam("nobody")
    packages = Path(sysconfig.get_path("purelib"))
    sources = [path for path in sys.path if Path(path).is_relative_to(ROOT)]
    options = {
        "user": nobody.pw_uid,
        "group": nobody.pw_gid,
        "extra_groups": [],
        "cwd": "/",
        "env": {"PATH": os.defpath, "PYTHONPATH": os.pathsep.join([*sources, str(packages)])},
    }

    def can_run(python):
        try:
            check = subprocess.run([python, "-c", "import costbook.cli, psycopg"], **options)
        except OSError:
            return False
        return check.returncode == 0

    # Root's own Python may be inside root's home.
    system_python = shutil.which(f"python3.{sys.version_info.minor}", path=os.defpath)
    python = next(filter(can_run, filter(None, [sys.executable, system_python])), None)
    if python is None:
        pytest.skip("an ordinary user can read neither this checkout nor a Python for it")

    with tempfile.TemporaryDirectory() as home:
        os.chown(home, nobody.pw_uid, nobody.pw_gid)
        running = up(Path(home, "data"), python=python, **options).ready()
        assert {process.uids().real for process in running.children()} == {nobody.pw_uid}
        assert await running.spend(1) == 1
        running.end()


def test_a_bad_budgets_file_fails_before_anything_starts(up, private_folder):
    budgets = private_folder / "budgets.toml"
    budgets.write_text(BUDGETS.replace("max_usd", "max_uds"))

    message = up(private_folder / "data", "--budgets", budgets).failure()

    assert "budgets.toml" in message and "max_uds" in message
    assert not (private_folder / "data").exists()


def test_a_port_in_use_is_refused(up, private_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in up(private_folder / "data", "--port", port).failure()


def test_someone_elses_env_file_is_left_alone(up, private_folder):
    (private_folder / "env").write_text("MINE=1\n")

    assert "is in the way" in up(private_folder).failure()
    assert (private_folder / "env").read_text() == "MINE=1\n"
