"""compose.yaml, checked without a Docker engine: parsed by Compose, then run as local processes."""

import contextlib
import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from costbook.cli.local import postgres, programs
from costbook.cli.local.child import Child
from costbook.cli.local.ports import HOST
from costbook.sdk import AsyncClient
from tests.support.ports import free_port
from tests.support.servers import ROOT, running

# Unquoted, NATS would take the last two for malformed numbers.
PASSWORDS = {
    "COSTBOOK_POSTGRES_PASSWORD": "0f3c",
    "COSTBOOK_SERVICE_PASSWORD": "12kb9",
    "COSTBOOK_WORKER_PASSWORD": "4711",
}


@pytest.fixture(scope="module")
def compose():
    if program := shutil.which("docker-compose"):
        command = [program]
    elif (
        shutil.which("docker")
        and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    ):
        command = ["docker", "compose"]
    else:
        pytest.skip("neither `docker compose` nor `docker-compose` is installed")

    def config(passwords):
        return subprocess.run(
            [*command, "--env-file", os.devnull, "config", "--format", "json"],
            cwd=ROOT,
            env=os.environ | passwords,
            capture_output=True,
            text=True,
        )

    return config


@pytest.fixture(scope="module")
def services(compose):
    result = compose(PASSWORDS)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(compose, missing):
    result = compose(PASSWORDS | {missing: ""})

    assert result.returncode != 0
    assert missing in result.stderr


def test_ports_are_on_loopback_and_no_password_is_on_a_command_line(services):
    published = {
        (name, port["host_ip"]) for name in services for port in services[name].get("ports", [])
    }

    assert published == {("nats", HOST), ("api", HOST), ("gateway", HOST)}
    for service in services.values():
        assert not any(password in str(service["command"]) for password in PASSWORDS.values())


def test_postgres_has_the_same_settings_as_under_up(services):
    assert flags_of(services["postgres"]) == postgres.SETTINGS


def flags_of(service):
    return dict(flag.removeprefix("--").split("=") for flag in service["command"][1:])


class Contained(Child):
    """A service's command, environment and health check, with this machine's addresses."""

    def __init__(self, name, service, folder, addresses):
        super().__init__(name, folder)
        text = json.dumps(service)
        for inside, here in addresses.items():
            text = text.replace(inside, here)
        self.service = json.loads(text)
        entrypoint = ["costbook"] if "build" in service else []
        self.command = entrypoint + self.service["command"]
        folders = [sysconfig.get_path("scripts"), str(programs.nats_server().parent), os.defpath]
        self.env = {"PATH": os.pathsep.join(folders), **self.service["environment"]}
        self.env["HOME"] = str(folder)

    def launch(self):
        self.spawn(self.command, env=self.env)

    def is_ready(self):
        _, *check = self.service["healthcheck"]["test"]
        return subprocess.run(check, env=self.env, capture_output=True).returncode == 0


@pytest.fixture
def deployment(services, private_folder):
    """The servers, migrated. `start(name)` adds a service, once its health check passes."""
    if not shutil.which("wget"):
        pytest.skip("NATS's health check needs wget")
    postgres_port, nats_port, monitoring = free_port(), free_port(), f"{HOST}:{free_port()}"
    [mounted] = [volume for volume in services["nats"]["volumes"] if volume["type"] == "bind"]
    nats_config = private_folder / "nats.conf"
    nats_config.write_text(Path(mounted["source"]).read_text().replace(f"{HOST}:8222", monitoring))

    def contained(name):
        addresses = {
            "@postgres:5432": f"@{HOST}:{postgres_port}",
            "@nats:4222": f"@{HOST}:{nats_port}",
            '"5432"': f'"{postgres_port}"',
            '"4222"': f'"{nats_port}"',
            f"{HOST}:8222": monitoring,
            '8000"': f'{free_port()}"',
            "0.0.0.0": HOST,
            '"/data"': json.dumps(str(private_folder)),
            "/home/costbook/spool": str(private_folder / "spool"),
            mounted["target"]: str(nats_config),
        }
        return Contained(name, services[name], private_folder, addresses)

    # What the image's entry point does: a user, and a database of the same name.
    image_env = services["postgres"]["environment"]
    database = postgres.Postgres(
        private_folder,
        postgres_port,
        image_env["POSTGRES_PASSWORD"],
        flags_of(services["postgres"]),
    )
    with contextlib.ExitStack() as started:
        started.enter_context(running(database)).create_database(image_env["POSTGRES_USER"])
        postgres_check = contained("postgres")
        postgres_check.env["PATH"] = str(programs.postgres_folder())
        assert postgres_check.is_ready()
        started.enter_context(running(contained("nats")))
        migration = contained("migrate")
        subprocess.run(migration.command, env=migration.env, check=True)

        def start(name):
            service = contained(name)
            assert not service.is_ready()
            return started.enter_context(running(service))

        yield SimpleNamespace(
            start=start,
            nats_url=f"nats://worker:{PASSWORDS['COSTBOOK_WORKER_PASSWORD']}@{HOST}:{nats_port}",
            database_url=migration.env["COSTBOOK_DATABASE_URL"],
        )


async def test_its_commands_make_a_working_ledger(deployment):
    deployment.start("ledger")
    deployment.start("enforcer")
    deployment.start("gateway")

    async with AsyncClient(deployment.nats_url) as book:
        async with book.run() as run, run.call(service="ocr", max_usd=1) as call:
            call.record(cost_usd=1)
        await book.flush(timeout=30)

    with psycopg.connect(deployment.database_url) as connection:
        assert connection.execute("SELECT cost_usd FROM finance.usage").fetchall() == [(1,)]


def test_its_api_becomes_healthy(deployment):
    assert deployment.start("api").is_ready()
