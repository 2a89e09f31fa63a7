"""Where a run happens: servers, and two of each service, set up by configuration alone."""

import contextlib
import secrets
import shutil
import signal
from types import SimpleNamespace

from costbook.cli.local.nats import Nats
from costbook.cli.local.ports import HOST
from costbook.cli.local.postgres import USER, Postgres
from costbook.store.migrate import migrate
from tests.faults.proxy import Proxy
from tests.faults.servers import PgBouncer, Standby, nats_cluster, signal_family
from tests.support.gateway import gateway_env
from tests.support.ports import free_port
from tests.support.provider import Provider
from tests.support.stack import Stack

DATABASE = "costbook"
SERVICES = ("ledger", "enforcer", "api")

# Frequent checkpoints, so that a run is not mostly spent replaying the write-ahead log.
_SETTINGS = {"max_wal_size": "128MB", "wal_keep_size": "256MB", "max_connections": "200"}


class Site(contextlib.ExitStack):
    """`stack` reaches Postgres as the services do; `replicas` has each service's processes."""

    services = SERVICES

    def __init__(self, folder, *, fsync):
        super().__init__()
        self.folder = folder
        self.password = secrets.token_hex(8)
        settings = _SETTINGS | {"fsync": "on" if fsync else "off"}
        self.postgres = Postgres(folder / "postgres-0", free_port(), self.password, settings)
        self.ports = {name: [free_port(), free_port()] for name in self.services}
        self.replicas = {name: [None, None] for name in self.services}

    def __enter__(self):
        try:
            self.run(self.postgres)
            self.postgres.create_database(DATABASE)
            migrate(self.postgres.url(DATABASE))
            hosts, env = self.start_servers()
            urls = SimpleNamespace(
                worker_url=",".join(node.worker_url for node in self.nats),
                service_url=",".join(node.service_url for node in self.nats),
            )
            url = f"postgresql://{USER}:{self.password}@{hosts}/{DATABASE}"
            self.stack = Stack(self.folder, url, urls)
            self.stack.env |= env
            self.callback(self.stack.close)
            self.start_services()
            token = self.stack.cli("tokens", "create", "faults", "--role", "worker").stdout.strip()
            apis = " ".join(process.url for process in self.replicas.get("api", ()))
            self.worker_env = self.stack.env | {"COSTBOOK_TOKEN": token, "API_URLS": apis}
        except BaseException:
            self.close()
            raise
        return self

    def start_servers(self):
        """Set `nats`. Returns the hosts of the database's URL, and further variables."""
        raise NotImplementedError

    def run(self, *children):
        for child in children:
            self.callback(child.stop)
            child.launch()
        for child in children:
            child.wait_until_ready()

    def start_services(self):
        started = [
            self.start(name, index, wait=False) for name in self.services for index in (0, 1)
        ]
        for process in started:
            process.wait_until_ready()

    def start(self, name, index, *, wait=True):
        process = self.stack.start(name, port=self.ports[name][index], wait=wait)
        self.replicas[name][index] = process
        return process

    def kill_postgres(self):
        signal_family(self.postgres, signal.SIGKILL)
        self.postgres.kill()


class Machine(Site):
    name = "One machine"

    def start_servers(self):
        self.nats = [Nats(self.folder / "nats", free_port(), self.password, self.password)]
        self.run(*self.nats)
        self.proxy = Proxy(self.postgres.port)
        self.callback(self.proxy.close)
        return f"{HOST}:{self.proxy.port}", {}


class Gateways(Machine):
    """Two gateways on one spool folder, in front of a stand-in provider."""

    name = "Through gateways"
    services = ("ledger", "enforcer", "gateway")

    def start_servers(self):
        hosts, env = super().start_servers()
        self.provider = self.enter_context(Provider())
        return hosts, env | gateway_env(self.provider.url)


class Cluster(Site):
    """Three NATS nodes, and a primary and a synchronous standby, each behind a PgBouncer."""

    name = "Cluster"

    def start_servers(self):
        self.nats = nats_cluster(self.folder, self.password)
        self.add_standby(self.folder / "postgres-1", free_port())
        # The standby's comes first, which a client must not settle for.
        servers = (self.standby, self.postgres)
        self.bouncers = {server.port: PgBouncer(self.folder, server) for server in servers}
        self.run(*self.nats, *self.bouncers.values())
        hosts = ",".join(f"{HOST}:{each.port}" for each in self.bouncers.values())
        return hosts, {"COSTBOOK_STREAM_REPLICAS": "3"}

    def add_standby(self, folder, port):
        shutil.rmtree(folder, ignore_errors=True)
        self.standby = Standby(folder, port, self.postgres)
        self.callback(self.standby.stop)
        self.standby.start_synchronous()
