"""NATS with JetStream as a child process, with a user for each role."""

import json
import socket
from pathlib import Path

from costbook.cli.local import programs
from costbook.cli.local.child import Child
from costbook.cli.local.ports import HOST
from costbook.wire import subjects

# deploy/nats.conf has the same text, with the reasons; a test keeps the two alike.
ACCOUNTS = f"""\
accounts {{
  SERVICES {{
    jetstream: enabled
    users: [{{ user: service, password: $SERVICE_PASSWORD }}]
    exports: [
      {{ service: "{subjects.USAGE}" }}
      {{ stream: "{subjects.NOTICES}" }}
      {{ stream: "{subjects.RECEIPT_PREFIX}>" }}
      {{ stream: "{subjects.REPLY_PREFIX}>" }}
    ]
    imports: [
      {{ stream: {{ account: WORKERS, subject: "{subjects.CHECK}" }} }}
      {{ stream: {{ account: WORKERS, subject: "{subjects.HELLO}" }} }}
    ]
  }}
  WORKERS {{
    users: [{{
      user: worker, password: $WORKER_PASSWORD
      permissions {{
        publish: {json.dumps(subjects.WORKER_MAY_PUBLISH)}
        subscribe: {json.dumps(subjects.WORKER_MAY_SUBSCRIBE)}
      }}
    }}]
    exports: [
      {{ stream: "{subjects.CHECK}" }}
      {{ stream: "{subjects.HELLO}" }}
    ]
    imports: [
      {{ service: {{ account: SERVICES, subject: "{subjects.USAGE}" }} }}
      {{ stream: {{ account: SERVICES, subject: "{subjects.NOTICES}" }} }}
      {{ stream: {{ account: SERVICES, subject: "{subjects.RECEIPT_PREFIX}>" }} }}
      {{ stream: {{ account: SERVICES, subject: "{subjects.REPLY_PREFIX}>" }} }}
    ]
  }}
}}
"""


class Nats(Child):
    """Keeps its streams in `folder`/jetstream."""

    def __init__(
        self, folder: Path, port: int, worker_password: str, service_password: str
    ) -> None:
        super().__init__("nats", folder)
        self.port = port
        self.worker_url = f"nats://worker:{worker_password}@{HOST}:{port}"
        self.service_url = f"nats://service:{service_password}@{HOST}:{port}"
        self.env = password_env(worker_password, service_password)
        # By default, a frozen enforcer would go on getting its share of the checks for minutes.
        self.config = ACCOUNTS + 'ping_interval: "5s"\n'
        self._program = programs.nats_server()

    def launch(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        config_file = self.folder / "nats.conf"
        config_file.write_text(self.config)
        flags = ["--addr", HOST, "--port", str(self.port), "--config", str(config_file)]
        storage = ["--jetstream", "--store_dir", str(self.folder)]
        self.spawn([str(self._program), *flags, *storage], env=self.env)

    def is_ready(self) -> bool:
        return greets(self.port)


def password_env(worker_password: str, service_password: str) -> dict[str, str]:
    # Quoted, because NATS parses a variable's value: 12ab would be a malformed number.
    return {
        "WORKER_PASSWORD": json.dumps(worker_password),
        "SERVICE_PASSWORD": json.dumps(service_password),
    }


def greets(port: int) -> bool:
    """Whether a NATS server answers on this port, which it does once JetStream is up."""
    try:
        with socket.create_connection((HOST, port), timeout=1) as connection:
            return connection.recv(4) == b"INFO"
    except OSError:
        return False
