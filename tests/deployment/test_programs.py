"""Finding Postgres and NATS."""

import sys

import pytest

from costbook.cli.local import programs
from costbook.core.errors import NotFoundError


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(programs, "_POSTGRES_FOLDERS", (f"{tmp_path}/postgresql/*/bin",))
    monkeypatch.setattr(programs, "_NATS_FOLDERS", ())
    return tmp_path


@pytest.mark.parametrize(
    ("platform", "find", "command"),
    [
        ("linux", programs.nats_server, "apt-get install -y nats-server"),
        ("linux", programs.postgres_folder, "apt-get install -y postgresql"),
        ("darwin", programs.nats_server, "brew install nats-server"),
        ("darwin", programs.postgres_folder, "brew install postgresql@17"),
    ],
)
def test_a_missing_program_gets_its_install_command(
    bare_machine, monkeypatch, platform, find, command
):
    with monkeypatch.context() as patch, pytest.raises(NotFoundError, match=f"{command}$"):
        patch.setattr(sys, "platform", platform)
        find()


def test_existing_data_gets_the_postgres_that_wrote_it_and_new_data_the_newest(bare_machine):
    for version in (9, 15, 17):
        folder = bare_machine / f"postgresql/{version}/bin"
        folder.mkdir(parents=True)
        (folder / "initdb").touch()
        (folder / "postgres").write_text(f"#!/bin/sh\necho 'postgres (PostgreSQL) {version}.2'\n")
        (folder / "postgres").chmod(0o755)

    assert programs.postgres_folder().parent.name == "17"
    assert programs.postgres_folder(15).parent.name == "15"
    with pytest.raises(NotFoundError, match="Postgres 16, which wrote this data folder"):
        programs.postgres_folder(16)
