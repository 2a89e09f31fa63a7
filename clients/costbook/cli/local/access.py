"""A local stack's ports and passwords. They are kept, so that workers outlast a restart."""

import secrets
from collections.abc import Iterable
from pathlib import Path

import msgspec

from costbook.cli.files import writing
from costbook.cli.local.child import is_left_over
from costbook.cli.local.ports import Ports, is_free
from costbook.core.errors import InvalidInputError
from costbook.store import tokens
from costbook.store.database import Database

_TOKEN_NAME = "local"


def _password() -> str:
    return secrets.token_hex(24)


class Access(msgspec.Struct):
    postgres_password: str = msgspec.field(default_factory=_password)
    worker_password: str = msgspec.field(default_factory=_password)
    service_password: str = msgspec.field(default_factory=_password)
    ports: dict[str, int] = {}


def settle_access(
    folder: Path, names: Iterable[str], ports: Ports, api_port: int | None = None
) -> Access:
    """What was used last time, with a new port for each child whose own has been taken."""

    def reserve(name: str, port: int) -> bool:
        is_ours = access.ports.get(name) == port and is_left_over(folder, name)
        return (is_ours or is_free(port)) and ports.reserve(port)

    file = folder / "access.json"
    try:
        access = msgspec.json.decode(file.read_bytes(), type=Access) if file.exists() else Access()
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"{file} is damaged: {error}") from None
    settled: dict[str, int] = {}
    if api_port is not None:
        if not reserve("api", api_port):
            raise InvalidInputError(f"port {api_port} is in use or not allowed; choose another")
        settled["api"] = api_port
    for name in names:
        if name not in settled:
            last = access.ports.get(name)
            settled[name] = last if last and reserve(name, last) else ports.reserve_any()
    access.ports = settled
    with writing(file) as output:
        output.write(msgspec.json.encode(access))
    return access


async def settle_token(db: Database, folder: Path) -> str:
    """Last time's admin token, or a new one if that was revoked or the database was replaced."""
    file = folder / "token"
    if file.exists() and await tokens.find_live(db, [tokens.digest_of(secret := file.read_text())]):
        return secret
    if any((t.name, t.tenant) == (_TOKEN_NAME, None) for t in await tokens.list_tokens(db)):
        await tokens.revoke(db, _TOKEN_NAME, actor="costbook up")
    issued = await tokens.create(db, _TOKEN_NAME, "admin", actor="costbook up")
    with writing(file) as output:
        output.write(issued.secret.encode())
    return issued.secret
