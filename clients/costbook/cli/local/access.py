"""A local stack's ports and passwords. They are kept, so that workers outlast a restart."""

import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from costbook.cli.files import writing
from costbook.cli.local.child import is_left_over
from costbook.cli.local.ports import Ports, is_free
from costbook.core.errors import InvalidInputError


def _password() -> str:
    return secrets.token_hex(24)


class Access(msgspec.Struct):
    postgres_password: str = msgspec.field(default_factory=_password)
    worker_password: str = msgspec.field(default_factory=_password)
    service_password: str = msgspec.field(default_factory=_password)
    ports: dict[str, int] = {}


def load_access(
    folder: Path, names: Iterable[str], ports: Ports, asked: Mapping[str, int | None] = {}
) -> Access:
    """Last time's passwords, and its ports unless others are `asked` for or they are taken."""

    def reserve(name: str, port: int) -> bool:
        is_ours = access.ports.get(name) == port and is_left_over(folder, name)
        return (is_ours or is_free(port)) and ports.reserve(port)

    file = folder / "access.json"
    try:
        access = msgspec.json.decode(file.read_bytes(), type=Access) if file.exists() else Access()
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"{file} is damaged: {error}") from None
    chosen: dict[str, int] = {}
    for name, port in asked.items():
        if port is not None:
            if not reserve(name, port):
                raise InvalidInputError(f"port {port} is in use or not allowed; choose another")
            chosen[name] = port
    for name in names:
        if name not in chosen:
            last = access.ports.get(name)
            chosen[name] = last if last and reserve(name, last) else ports.reserve_any()
    access.ports = chosen
    with writing(file) as output:
        output.write(msgspec.json.encode(access))
    return access
