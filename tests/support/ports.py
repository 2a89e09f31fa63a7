"""Ports for the servers that tests start."""

import contextlib

from costbook.cli.local.ports import Ports

# Apart from those of `costbook up`, which expects its own back after a restart.
_PORTS = range(10_000, 15_000)

_reserved = [Ports()]


def free_port():
    return _reserved[-1].reserve_any(_PORTS)


@contextlib.contextmanager
def given_back():
    """Frees the ports reserved inside, since each takes a file descriptor."""
    _reserved.append(Ports())
    try:
        yield
    finally:
        _reserved.pop().close()
