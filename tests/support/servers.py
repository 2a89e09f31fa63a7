"""Postgres and NATS for tests: containers where a Docker engine answers, else local programs."""

import contextlib
import functools
import secrets
import signal
import uuid
from pathlib import Path

import psycopg
import yaml

from costbook.cli.local import nats, postgres
from costbook.cli.local.child import wait_for
from costbook.cli.local.ports import HOST
from tests.support.ports import free_port

ROOT = Path(__file__).parents[2]

# Tests kill processes, never the machine, so nothing needs to reach the disk.
_POSTGRES_SETTINGS = {"fsync": "off", "shared_buffers": "64MB", "max_connections": "200"}


@functools.cache
def docker_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextlib.contextmanager
def postgres_server(folder):
    """A running server, with url(database), port, start(), stop() and kill()."""
    password = secrets.token_hex(8)
    if docker_answers():
        server = PostgresContainer(password)
    else:
        server = postgres.Postgres(folder, free_port(), password, _POSTGRES_SETTINGS)
    with running(server):
        yield server


@contextlib.contextmanager
def nats_server(folder):
    """A running server, with worker_url, service_url, port, start(), stop() and kill()."""
    passwords = secrets.token_hex(8), secrets.token_hex(8)
    if docker_answers():
        server = NatsContainer(*passwords)
    else:
        server = nats.Nats(folder, free_port(), *passwords)
    with running(server):
        yield server


@contextlib.contextmanager
def running(server):
    try:
        server.start()
        yield server
    finally:
        server.remove() if isinstance(server, Container) else server.stop()


@contextlib.contextmanager
def database(server, template="template0"):
    """The name of a new database."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield name
    finally:
        if not server.is_running:  # the test stopped it
            server.start()
        with psycopg.connect(server.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Container:
    """The image that compose.yaml names, on a fixed port so that it can be restarted."""

    def __init__(self, service, inner_port, **options):
        from testcontainers.core.container import DockerContainer

        image = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"][service]["image"]
        self.port = free_port()
        self._container = DockerContainer(image, **options)
        self._container.with_bind_ports(inner_port, (HOST, self.port))
        self._started = None

    @property
    def is_running(self):
        self._started.reload()
        return self._started.status == "running"

    def start(self):
        if self._started is None:
            self._started = self._container.start().get_wrapped_container()
        else:
            self._started.start()
        assert wait_for(self.is_ready, 60), self.log()

    def stop(self):
        self._started.stop()

    def kill(self):
        self.signal(signal.SIGKILL)
        self._started.wait()

    def signal(self, number):
        self._started.kill(int(number))

    def log(self):
        return self._started.logs(tail=50).decode(errors="replace")

    def remove(self):
        if self._started is not None:
            self._container.stop()


class PostgresContainer(Container):
    url = postgres.Postgres.url

    def __init__(self, password):
        self.password = password
        settings = {**postgres.SETTINGS, **_POSTGRES_SETTINGS}
        super().__init__(
            "postgres",
            5432,
            command=["postgres", *(f"--{name}={value}" for name, value in settings.items())],
            env={
                "POSTGRES_USER": postgres.USER,
                "POSTGRES_PASSWORD": password,
                "POSTGRES_INITDB_ARGS": "--encoding=UTF8 --no-locale",
            },
        )

    def is_ready(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class NatsContainer(Container):
    def __init__(self, worker_password, service_password):
        super().__init__(
            "nats",
            4222,
            command=["--config", "/etc/nats/nats.conf", "--store_dir", "/data"],
            env=nats.password_env(worker_password, service_password),
            volumes=[(str(ROOT / "deploy/nats.conf"), "/etc/nats/nats.conf", "ro")],
        )
        self.worker_url = f"nats://worker:{worker_password}@{HOST}:{self.port}"
        self.service_url = f"nats://service:{service_password}@{HOST}:{self.port}"

    def is_ready(self):
        return nats.greets(self.port)
