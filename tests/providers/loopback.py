"""Real servers on loopback for adapter tests, with faults, and an intake that records.

Subclass `LoopbackServer` and write `handle(request) -> Answer`. Use it as a context manager.
`server.fail("chat.postMessage", DROP)` makes the next request to a matching path fail.
"""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from botpost.events import CutOff

DROP = "drop"  # act on the request, then hang up without answering
HANG_UP = "hang-up"  # read the request, and hang up without acting on it
STALL = "stall"  # act on the request, and never answer
REDIRECT = "redirect"  # answer 302, to the request's own address


@dataclass
class Request:
    method: str
    path: str  # still percent-encoded
    query: dict
    headers: dict  # lower-case names
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def token(self):
        return self.headers.get("authorization", "").removeprefix("Bearer ") or None


@dataclass
class Answer:
    """`body` is JSON (a dict or list), bytes, or an iterator of bytes, ended by hanging up."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
        answer = self.server.owner.answer(request)
        if answer is None:
            self.close_connection = True
            return
        body, headers = answer.body, dict(answer.headers)
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        if isinstance(body, bytes):
            headers.setdefault("Content-Length", len(body))
            body = [body]
        else:
            self.close_connection = True
        self.send_response(answer.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in body:
            self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def handle(self):
        self.server.owner.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass


class LoopbackServer:
    def __init__(self, tls=None):
        self.requests = []
        self.connections = []
        self._clients = []
        self.closing = threading.Event()
        self._faults = []
        self._faults_lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def handle(self, request):
        return Answer({})

    def fail(self, path_part, *faults):
        """Queue one fault a request: one of the four above, or an `Answer` to give instead."""
        with self._faults_lock:
            self._faults += [(path_part, fault) for fault in faults]

    @contextmanager
    def failing(self, path_part, answer):
        """Give this answer to every matching request, until the block is left."""
        self.fail(path_part, *[answer] * 1000)
        try:
            yield
        finally:
            with self._faults_lock:
                self._faults = [fault for fault in self._faults if fault[1] is not answer]

    def client(self, provider):
        """An adapter that is closed with the server."""
        self._clients.append(provider)
        return provider

    def seen(self, path_part):
        return [request for request in self.requests if path_part in request.path]

    def answer(self, request):
        with self._faults_lock:
            self.requests.append(request)
            due = next(
                (n for n, (part, _) in enumerate(self._faults) if part in request.path), None
            )
            fault = None if due is None else self._faults.pop(due)[1]
        if isinstance(fault, Answer):
            return fault
        if fault == REDIRECT:
            return Answer(b"", 302, {"Location": f"{request.path}?{urlencode(request.query)}"})
        answer = None if fault == HANG_UP else self.handle(request)
        if fault == STALL:
            self.closing.wait()
        return None if fault else answer

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        for provider in self._clients:
            provider.close()
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def dead_url():
    """A loopback address that refuses connections: its port is ours, and does not listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


class RecordingIntake:
    """An `Intake` that keeps what it is given. Put exceptions in `refusals` to fail commits."""

    def __init__(self, cursor=None):
        self.saved = cursor
        self.live = []
        self.history = []
        self.cut_offs = []  # apart from the rest; a call with only these is no batch
        self.batches = []  # (number of events, cursor)
        self.refusals = []

    def cursor(self):
        return self.saved

    def ingest_many(self, events, *, cursor=None, history=False):
        events = list(events)
        assert len(events) <= 10_000
        cut_offs = [event for event in events if isinstance(event, CutOff)]
        others = [event for event in events if not isinstance(event, CutOff)]
        if others or cursor is not None or not cut_offs:
            if self.refusals:
                raise self.refusals.pop(0)
            (self.history if history else self.live).extend(others)
            self.batches.append((len(others), cursor))
        self.cut_offs += cut_offs
        self.saved = self.saved if cursor is None else cursor
        return [None] * len(events)


def eventually(condition, seconds=10):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


@contextmanager
def listening(provider, intake):
    """Run `provider.listen` in a thread. On leaving, it must stop, and must not have raised."""
    stop, errors = threading.Event(), []

    def run():
        try:
            provider.listen(intake, stop)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join(10)
        if errors:
            raise errors[0]
    assert not thread.is_alive(), "listen ignored its stop signal"
