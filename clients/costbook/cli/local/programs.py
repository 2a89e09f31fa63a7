"""Finds the system's Postgres and NATS, or says how to install them."""

import glob
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from costbook.core.errors import NotFoundError

# Packages keep the server off PATH, so that several versions can be installed at once.
_POSTGRES_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)
_NATS_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/bin")


def nats_server() -> Path:
    found = shutil.which("nats-server", path=os.pathsep.join([*os.get_exec_path(), *_NATS_FOLDERS]))
    if found is None:
        raise _missing("nats-server", apt="nats-server", brew="nats-server")
    return Path(found).absolute()


def postgres_folder(version: int | None = None) -> Path:
    """The folder of `postgres` and `initdb`: of this major version, or else the newest."""
    folders = [folder for pattern in _POSTGRES_FOLDERS for folder in glob.glob(pattern)]
    programs = (shutil.which("postgres", path=folder) for folder in folders + os.get_exec_path())
    installed: dict[int, Path] = {}
    for program in dict.fromkeys(Path(program).resolve() for program in programs if program):
        if program.with_name("initdb").exists():
            installed.setdefault(_major_version(program), program.parent)
    if version is None:
        if not installed:
            raise _missing("Postgres", apt="postgresql", brew="postgresql@17")
        return installed[max(installed)]
    if version not in installed:
        raise _missing(
            f"Postgres {version}, which wrote this data folder,",
            apt=f"postgresql-{version}",
            brew=f"postgresql@{version}",
        )
    return installed[version]


def _major_version(postgres: Path) -> int:
    banner = subprocess.check_output([postgres, "--version"], text=True)
    return int(re.findall(r"\d+", banner)[0])


def _missing(program: str, *, apt: str, brew: str) -> NotFoundError:
    if sys.platform == "darwin":
        command = f"brew install {brew}"
    else:
        sudo = "sudo " if os.geteuid() else ""
        command = f"{sudo}apt-get update && {sudo}apt-get install -y {apt}"
    return NotFoundError(f"{program} is not installed; install it with: {command}")
