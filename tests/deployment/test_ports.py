"""A port stays its stack's own from the moment it is chosen, before anything listens on it."""

import socket
import subprocess
import sys

import pytest

from costbook.cli.local.access import load_access
from costbook.cli.local.ports import HOST, Ports
from costbook.core.errors import InvalidInputError

RESERVE = "from costbook.cli.local.ports import Ports; print(Ports().reserve({}))"


def test_no_port_is_given_twice():
    with Ports() as one, Ports() as other:
        few = range(9_000, 9_100)
        given = [ports.reserve_any(few) for ports in (one, other) for _ in range(30)]

    assert len(set(given)) == 60


def test_another_process_is_kept_off_but_the_server_is_not():
    def another_process_gets(port):
        return subprocess.check_output([sys.executable, "-c", RESERVE.format(port)]) == b"True\n"

    with Ports() as ports:
        port = ports.reserve_any()
        socket.create_server((HOST, port)).close()
        assert not another_process_gets(port)
    assert another_process_gets(port)


def test_a_stack_keeps_its_ports_unless_another_has_reserved_them(tmp_path):
    def settle(api_port=None):
        with Ports() as ports:
            return load_access(tmp_path, ("nats", "api"), ports, {"api": api_port}).ports

    first = settle()
    with Ports() as another:
        assert another.reserve(first["nats"])
        second = settle()
        with pytest.raises(InvalidInputError, match="is in use"):
            settle(first["nats"])

    assert second["api"] == first["api"]
    assert second["nats"] not in first.values()
