"""One of Costbook's services as a child process."""

import sys
from collections.abc import Mapping
from pathlib import Path

from costbook.cli.local.child import Child, answers_ok
from costbook.cli.local.ports import HOST

# -P: a module in the current folder must not stand in for one of ours.
COSTBOOK = (sys.executable, "-P", "-m", "costbook.cli")


class Service(Child):
    def __init__(self, name: str, folder: Path, port: int, env: Mapping[str, str]) -> None:
        super().__init__(name, folder)
        self.port = port
        self.url = f"http://{HOST}:{port}"
        self._env = env

    def launch(self) -> None:
        self.spawn([*COSTBOOK, self.name, "--host", HOST, "--port", str(self.port)], env=self._env)

    def is_ready(self) -> bool:
        return answers_ok(f"{self.url}/readyz")
