"""A loopback proxy between a host and the test's server. It counts, stalls and loses answers."""

import socket
import time
from contextlib import suppress
from threading import Thread
from urllib.parse import urlsplit

_SYNC, _COMMITTED = b"S\0\0\0\4", b"COMMIT\0"


class Proxy:
    def __init__(self, url):
        self.port = urlsplit(url).port
        """Where new connections lead."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = f"{url.replace(f':{self.port}/', f':{port}/')}?sslmode=disable"
        self.round_trips = 0
        """Requests that wait for an answer: each ends in a Sync. Signals are not counted."""
        self.lose_commit = False
        """Cut the connection in place of the next answer to a COMMIT."""
        self.stall_at = None
        """A request with these bytes, and all that follows on its connection, is dropped."""
        self.stalled = set()
        """The host's ends of those connections. They stay open, and so do the server's."""
        self.bytes_a_second = None
        self._sockets = [self._listener]
        Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                host = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self.port))
                for end in host, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += host, server
                Thread(target=self._requests, args=(host, server), daemon=True).start()
                Thread(target=self._answers, args=(server, host), daemon=True).start()

    def _requests(self, host, server):
        with suppress(OSError), host.makefile("rb") as stream:
            head, listens = stream.read(4), False
            start_up = head + stream.read(int.from_bytes(head) - 4)  # it has no type
            self._forward(host, server, start_up)
            while head := stream.read(5):
                body = stream.read(int.from_bytes(head[1:]) - 4)
                listens |= body.startswith(b"LISTEN")
                self.round_trips += not listens and (head == _SYNC or head[:1] == b"Q")
                self._forward(host, server, head + body)
        if host not in self.stalled:
            _cut(host, server)

    def _forward(self, host, server, request):
        if (mark := self.stall_at) is not None and mark in request:
            self.stalled.add(host)
        if self.bytes_a_second:
            time.sleep(len(request) / self.bytes_a_second)
        if host not in self.stalled:
            server.sendall(request)

    def _answers(self, server, host):
        with suppress(OSError):
            while data := server.recv(2**16):
                if self.lose_commit and _COMMITTED in data:
                    self.lose_commit = False
                    break
                if host not in self.stalled:
                    host.sendall(data)
        if host not in self.stalled:
            _cut(host, server)

    def stall(self, *, new_too):
        self.stalled.update(self._sockets)
        self.stall_at = b"" if new_too else None

    def cut(self):
        _cut(*self._sockets[1:])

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
