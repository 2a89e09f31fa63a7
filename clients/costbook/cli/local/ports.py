"""Loopback ports."""

import secrets
import socket

HOST = "127.0.0.1"

# Below the range of outgoing connections, one of which could take a port while its server restarts.
_PORTS = range(15_000, 32_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    while not is_free(port := secrets.choice(_PORTS)):
        pass
    return port
