"""The whole of Costbook on this machine: Postgres, NATS and the services."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import psycopg

from costbook.cli.files import writing
from costbook.cli.local.access import load_access
from costbook.cli.local.child import Child, try_lock
from costbook.cli.local.nats import Nats
from costbook.cli.local.ports import HOST, Ports
from costbook.cli.local.postgres import DATABASE, Postgres
from costbook.cli.local.service import Service
from costbook.cli.local.supervisor import Supervisor
from costbook.cli.output import to_stderr
from costbook.core.budgets.file import read_budgets
from costbook.core.errors import UnavailableError
from costbook.core.token_form import TokenForm
from costbook.store import config, database, tokens
from costbook.store.budgets import edits
from costbook.store.migrate import migrate

SERVICES = ("ledger", "enforcer", "api")
_TOKEN_NAME = "local"

STARTER_BUDGETS = b"""
[budgets.app-daily]
scope = "app"
period = "day"
max_usd = 100

[budgets.tenant-daily]
scope = "tenant"
period = "day"
max_usd = 100

[budgets.execution]
scope = "execution"
max_usd = 10
"""
_STARTER_NOTE = (
    "This new ledger has starter budgets: $100 a day for the app and for each tenant, and $10 an "
    "execution. Set your own with `costbook budgets apply FILE`."
)
_OVERRIDDEN_NOTE = (
    "Parts of the budgets file were not applied, as they have since been changed by command or "
    "through the API. `costbook budgets apply FILE` shows which."
)

# The local servers speak plain text, on loopback.
_TLS_VARIABLES = ("COSTBOOK_NATS_CA_FILE", "COSTBOOK_NATS_CERT_FILE", "COSTBOOK_NATS_KEY_FILE")


class LocalStack:
    """Ready on entry, supervised while open, and stopped on exit.

    Data is kept in `folder`; without one, it is thrown away on exit. `budgets` is the content of
    a budgets file. `port` is the API's. `report` receives notes for the operator. The gateway
    runs only if it is asked for, since it takes the providers' keys from the environment.
    """

    def __init__(
        self,
        folder: Path | None = None,
        *,
        budgets: bytes | None = None,
        port: int | None = None,
        with_gateway: bool = False,
        gateway_port: int | None = None,
        report: Callable[[str], None] = to_stderr,
    ) -> None:
        self._kept_folder = folder
        self._budgets = None if budgets is None else read_budgets(budgets)
        self._asked_ports = {"api": port, "gateway": gateway_port}
        self._with_gateway = with_gateway
        self._report = report
        self._cleanup = contextlib.ExitStack()
        self.env: dict[str, str] = {}  # what the env file holds
        self.children: dict[str, Child] = {}

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException as error:
            self._cleanup.close()
            if isinstance(error, OSError | psycopg.OperationalError):
                raise UnavailableError(f"Costbook could not start: {error}") from error
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def sign_in_link(self) -> str:
        return "{COSTBOOK_API_URL}/#token={COSTBOOK_TOKEN}".format(**self.env)

    def process_env(self) -> dict[str, str]:
        """The whole environment for a process that is to use this stack and no other."""
        env = {name: value for name, value in os.environ.items() if name not in _TLS_VARIABLES}
        env |= {**self.env, "COSTBOOK_DATA_DIR": str(self.folder)}
        if self._kept_folder is None:
            env["COSTBOOK_SPOOL_DIR"] = str(self.folder / "spool")
        return env

    def _start(self) -> None:
        self._claim_folder()
        home = self.folder / "servers"
        home.mkdir(mode=0o700, exist_ok=True)
        ports = self._cleanup.enter_context(Ports())
        names = ("postgres", "nats", *SERVICES, "gateway")
        access = load_access(home, names, ports, self._asked_ports)
        postgres = Postgres(home, access.ports["postgres"], access.postgres_password)
        nats = Nats(home, access.ports["nats"], access.worker_password, access.service_password)
        self._run(postgres, nats)
        self.env = {
            "COSTBOOK_NATS_URL": nats.worker_url,
            "COSTBOOK_SERVICE_NATS_URL": nats.service_url,
            "COSTBOOK_DATABASE_URL": postgres.url(DATABASE),
        }

        postgres.create_database(DATABASE)
        migrate(postgres.url(DATABASE))
        # In a thread, because the caller may be inside an event loop.
        with ThreadPoolExecutor(1) as thread:
            preparing = self._prepare_ledger(postgres.url(DATABASE), home)
            token = thread.submit(asyncio.run, preparing).result()

        env = {**self.process_env(), "COSTBOOK_DATABASE_URL": postgres.fastest_url(DATABASE)}
        env["COSTBOOK_SPOOL_DIR"] = str(home / "gateway-spool")  # It belongs with this ledger.
        # The gateway is last, so that it stops first, while its open calls can still be booked.
        services = (*SERVICES, "gateway") if self._with_gateway else SERVICES
        self._run(*(Service(name, home, access.ports[name], env) for name in services))
        self._cleanup.enter_context(Supervisor(self.children.values(), self._report))

        self.env["COSTBOOK_API_URL"] = f"http://{HOST}:{access.ports['api']}"
        self.env["COSTBOOK_TOKEN"] = token
        if self._with_gateway:
            self.env["COSTBOOK_GATEWAY_URL"] = f"http://{HOST}:{access.ports['gateway']}"
        self._cleanup.callback(self.env_file.unlink, missing_ok=True)
        lines = (f"{name}={value}\n" for name, value in self.env.items())
        with writing(self.env_file) as output:
            output.write("".join(lines).encode())

    def _claim_folder(self) -> None:
        if self._kept_folder is None:
            throwaway = tempfile.TemporaryDirectory(prefix="costbook-")
            self.folder = Path(self._cleanup.enter_context(throwaway))
        else:
            self.folder = self._kept_folder.expanduser().resolve()
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._cleanup.enter_context((self.folder / "up.lock").open("a"))
        if not try_lock(lock):
            raise UnavailableError(
                f"Costbook is already running with its data in {self.folder}; "
                "stop it, or give this one another folder with --data"
            )
        self.env_file = self.folder / "env"
        self._remove_stale_env_file()

    def _remove_stale_env_file(self) -> None:
        if not self.env_file.exists():
            return
        # With `--data .`, `env` may well be the user's own file or virtual environment.
        if not (
            self.env_file.is_file() and self.env_file.read_bytes().startswith(b"COSTBOOK_NATS")
        ):
            raise UnavailableError(f"{self.env_file} is in the way; choose another --data folder")
        self.env_file.unlink()

    def _run(self, *children: Child) -> None:
        for child in children:
            self.children[child.name] = child
            self._cleanup.callback(child.stop)
            child.launch()
        for child in children:
            child.wait_until_ready()

    async def _prepare_ledger(self, database_url: str, home: Path) -> str:
        """Applies the given or the starter budgets, and returns the admin's token."""
        async with database.connect(database_url) as db:
            if self._budgets is not None:
                applied = await edits.apply(db, self._budgets, actor="costbook up")
                if applied.overridden:
                    self._report(_OVERRIDDEN_NOTE)
            elif (await config.load(db)).revision == 0:
                await edits.apply(db, read_budgets(STARTER_BUDGETS), actor="costbook up")
                self._report(_STARTER_NOTE)
            return await _load_admin_token(db, home)


async def _load_admin_token(db: database.Database, folder: Path) -> str:
    """Last time's admin token, or a new one if that was revoked or the database was replaced."""
    file = folder / "token"
    if file.exists() and await tokens.find_live(db, [tokens.digest_of(secret := file.read_text())]):
        return secret
    if any((t.name, t.tenant) == (_TOKEN_NAME, None) for t in await tokens.list_tokens(db)):
        await tokens.revoke(db, _TOKEN_NAME, actor="costbook up")
    issued = await tokens.create(db, TokenForm(name=_TOKEN_NAME, role="admin"), actor="costbook up")
    with writing(file) as output:
        output.write(issued.secret.encode())
    return issued.secret
