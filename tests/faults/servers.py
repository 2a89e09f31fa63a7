"""The servers of a cluster, and signals for a server's whole family of processes."""

import contextlib
import os
import shutil
import subprocess

import psutil
import psycopg

from costbook.cli.local.child import Child, wait_for
from costbook.cli.local.nats import Nats
from costbook.cli.local.ports import HOST, is_free
from costbook.cli.local.postgres import USER, Postgres
from tests.support.ports import free_port


def signal_family(child, number):
    """Postgres is one process for each connection, and a few more."""
    parent = psutil.Process(child.pid)
    parent.suspend()  # or it would answer the death of its children with new ones
    for process in (*parent.children(), parent):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def nats_cluster(folder, password):
    ports = [free_port() for _ in range(3)]
    routes = ", ".join(f'"nats://{HOST}:{port}"' for port in ports)
    nodes = []
    for number, port in enumerate(ports):
        node = Nats(folder / f"nats-{number}", free_port(), password, password)
        node.config += f"server_name: {node.folder.name}\n"
        node.config += (
            f'cluster {{ name: costbook, listen: "{HOST}:{port}", routes: [{routes}] }}\n'
        )
        nodes.append(node)
    return nodes


class Standby(Postgres):
    """Starts from a copy of `primary`, in an empty folder."""

    def __init__(self, folder, port, primary):
        super().__init__(folder, port, primary.password, primary._settings)
        self._primary = primary

    def start_synchronous(self):
        self.start()
        with psycopg.connect(self._primary.url(), autocommit=True) as primary:
            primary.execute("alter system set synchronous_standby_names = '*'")
            primary.execute("select pg_reload_conf()")
            query = "select from pg_stat_replication where sync_state = 'sync'"
            assert wait_for(lambda: primary.execute(query).rowcount, 60), self.log()

    def promote(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute("select pg_promote()")

    def _initialise(self, home, options):
        command = [self._programs / "pg_basebackup", "--dbname", self._primary.url()]
        flags = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        subprocess.run([*command, *flags, "--pgdata", f"{home}/data"], check=True, **options)


class PgBouncer(Child):
    def __init__(self, folder, postgres):
        super().__init__(f"pgbouncer-{postgres.port}", folder)
        self.port = free_port()
        self._config = f"""
[databases]
* = host={HOST} port={postgres.port} user={USER} password={postgres.password}
[pgbouncer]
listen_addr = {HOST}
listen_port = {self.port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_login_retry = 1
log_connections = 0
log_disconnections = 0
"""

    def launch(self):
        config_file = self.folder / f"{self.name}.ini"
        config_file.write_text(self._config)
        program = shutil.which(
            "pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
        )
        assert program, "pgbouncer is not installed"
        self.spawn([program, *(["-u", "nobody"] if os.geteuid() == 0 else []), str(config_file)])

    def is_ready(self):
        return not is_free(self.port)
