"""A loopback proxy between a host and the test's server. It counts, and it loses answers."""

import socket
from contextlib import suppress
from threading import Thread
from urllib.parse import urlsplit

_SYNC, _COMMITTED = b"S\0\0\0\4", b"COMMIT\0"


class Proxy:
    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = f"{url.replace(f':{self._port}/', f':{port}/')}?sslmode=disable"
        self.round_trips = 0
        """Requests that wait for an answer: each ends in a Sync. Signals are not counted."""
        self.lose_commit = False
        """Cut the connection in place of the next answer to a COMMIT."""
        self._sockets = [self._listener]
        Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                host = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._port))
                for end in host, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += host, server
                Thread(target=self._requests, args=(host, server), daemon=True).start()
                Thread(target=self._answers, args=(server, host), daemon=True).start()

    def _requests(self, host, server):
        with suppress(OSError), host.makefile("rb") as stream:
            head, listens = stream.read(4), False
            server.sendall(head + stream.read(int.from_bytes(head) - 4))  # start-up has no type
            while head := stream.read(5):
                body = stream.read(int.from_bytes(head[1:]) - 4)
                listens |= body.startswith(b"LISTEN")
                self.round_trips += not listens and (head == _SYNC or head[:1] == b"Q")
                server.sendall(head + body)
        _cut(host, server)

    def _answers(self, server, host):
        with suppress(OSError):
            while data := server.recv(2**16):
                if self.lose_commit and _COMMITTED in data:
                    self.lose_commit = False
                    break
                host.sendall(data)
        _cut(host, server)

    def count(self, call, *args, **options):
        before = self.round_trips
        call(*args, **options)
        return self.round_trips - before

    def close(self):
        _cut(*self._sockets)
        for end in self._sockets:
            end.close()


def _cut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
