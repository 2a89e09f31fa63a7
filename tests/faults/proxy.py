"""A loopback TCP proxy in front of Postgres, which can cut connections or let them go silent."""

import contextlib
import socket
import threading

from costbook.cli.local.ports import HOST
from tests.support.ports import free_port


class Proxy:
    def __init__(self, target_port):
        self.port = free_port()
        self.commits_to_cut = 0  # the next ones succeed, and their clients never hear of it
        self._target_port = target_port
        self._listener = socket.create_server((HOST, self.port))
        self._pairs = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """Open connections pass nothing more, as behind a firewall that has forgotten them."""
        for pair in list(self._pairs):
            pair.silent = True

    def cut_silenced(self):
        for pair in list(self._pairs):
            if pair.silent:
                _cut(pair.client, pair.server)

    def close(self):
        _cut(self._listener)
        self._listener.close()
        for pair in list(self._pairs):
            _cut(pair.client, pair.server)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection((HOST, self._target_port)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._pairs.add(pair := _Pair(client, server))
            answers = threading.Thread(target=self._pass_answers, args=(pair,), daemon=True)
            answers.start()
            self._pass_queries(pair)
            answers.join()
            self._pairs.discard(pair)

    def _pass_queries(self, pair):
        with contextlib.suppress(OSError):
            while data := pair.client.recv(2**20):
                if self.commits_to_cut > 0 and data.endswith(b";commit\0"):
                    self.commits_to_cut -= 1
                    pair.doomed = True
                if not pair.silent:
                    pair.server.sendall(data)
        _cut(pair.server)

    def _pass_answers(self, pair):
        with contextlib.suppress(OSError):
            while (data := pair.server.recv(2**20)) and not (pair.doomed and b"COMMIT" in data):
                if not pair.silent:
                    pair.client.sendall(data)
        if not pair.silent:  # not even the end gets through
            _cut(pair.client)


class _Pair:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = self.doomed = False


def _cut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
