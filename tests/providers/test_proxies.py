"""HTTP and sockets take the same proxy and trust the same certificates. No name is resolved."""

import logging
import os
import threading
from contextlib import ExitStack, closing

import httpx
import pytest
from tests.providers.loopback import Answer, LoopbackServer, dead_url
from tests.providers.proxies import Proxy, certificate
from websockets.sync.server import serve

from botpost.provider import NotSent
from botpost.providers import network
from botpost.providers.http import Http
from botpost.providers.listening import Until
from botpost.providers.outcomes import ErrorTable, Failure
from botpost.providers.sockets import hold_socket

API, FILES, SOCKET = "api.chat.invalid", "files.chat.invalid", "ws.chat.invalid"
FOREIGN = "cdn.invalid"


@pytest.fixture(autouse=True)
def clean_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    network.tls.cache_clear()
    yield
    network.tls.cache_clear()


@pytest.fixture
def trusted(tmp_path, monkeypatch):
    path, context = certificate(tmp_path, API, FILES, SOCKET, FOREIGN)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    return context


@pytest.fixture
def server(trusted):
    with LoopbackServer(trusted) as server:
        yield server


@pytest.fixture
def proxy(trusted, server):
    """Starts a proxy that leads to a TLS server, and to a WebSocket that says hello."""
    with ExitStack() as stack:
        greeter = stack.enter_context(
            serve(lambda peer: peer.send("hello"), "127.0.0.1", 0, ssl=trusted)
        )
        threading.Thread(target=greeter.serve_forever, daemon=True).start()
        ports = dict.fromkeys((API, FILES, FOREIGN), httpx.URL(server.url).port)
        ports[SOCKET] = greeter.socket.getsockname()[1]
        yield lambda kind: stack.enter_context(closing(Proxy(kind, ports, trusted)))


def client():
    return closing(Http(f"https://{API}", ErrorTable(lambda reply: None), hosts=[".chat.invalid"]))


def call():
    with client() as http:
        try:
            return http.call("POST", "send").status
        except Failure as failure:
            return failure.outcome


class Once(Until):
    """Ends the loop where it would wait."""

    def __init__(self):
        self.stop = threading.Event()
        super().__init__(self.stop)

    def wait(self, seconds):
        self.stop.set()


def first_frame():
    heard = []

    def converse(socket):
        heard.append(next(filter(None, socket.frames())))

    hold_socket("test", Once(), lambda: f"wss://{SOCKET}/link", converse)
    return heard


@pytest.mark.parametrize(
    ("kind", "variable", "setting", "login"),
    [
        ("http", "HTTPS_PROXY", "http://{}", None),
        ("http", "https_proxy", "{}", None),
        ("http", "ALL_PROXY", "http://ada:s3cret%2F%40@{}/", "ada:s3cret/@"),
        ("https", "HTTPS_PROXY", "https://ada:s3cret@{}", "ada:s3cret"),
        ("socks5", "ALL_PROXY", "socks5://{}", None),
        ("socks5", "all_proxy", "socks://{}/", None),
        ("socks5", "HTTPS_PROXY", "socks5h://ada:s3cret%2F%40@{}", "ada:s3cret/@"),
        ("socks5", "socks_proxy", "http://{}", None),
    ],
)
def test_a_proxy_carries_calls_and_sockets(
    proxy, monkeypatch, caplog, kind, variable, setting, login
):
    caplog.set_level(logging.DEBUG)
    running = proxy(kind)
    monkeypatch.setenv(variable, setting.format(running.address))
    assert (call(), first_frame()) == (200, ["hello"])
    assert running.asked == [(API, login), (SOCKET, login)]
    assert "s3cret" not in caplog.text


def test_the_https_setting_comes_first(proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://{proxy('http').address}")
    with dead_url() as dead:
        for other in ("all_proxy", "socks_proxy", "wss_proxy"):
            monkeypatch.setenv(other, dead)
        assert (call(), first_frame()) == (200, ["hello"])


@pytest.mark.parametrize("address", [f"https://{API}", f"wss://{SOCKET}", "https://localhost"])
def test_no_proxy_and_loopback_go_direct(monkeypatch, address):
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:1")  # only read: nothing connects
    monkeypatch.setenv("no_proxy", ".chat.invalid")
    assert network.proxy_for(httpx.URL(address)) is None
    assert network.proxy_for(httpx.URL(f"https://{FOREIGN}")) == "socks5://127.0.0.1:1"


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("http", {"all_proxy": "socks5://{}"}, "proxy-failed"),
        ("socks5", {"all_proxy": "http://{}"}, "proxy-failed"),
        ("http", {"all_proxy": "socks4://{}"}, "bad-proxy-setting"),
        ("http", {"all_proxy": "http://ada:s3cret@"}, "bad-proxy-setting"),
        ("http", {"all_proxy": "http://{}:x"}, "bad-proxy-setting"),
        ("http", {"all_proxy": "http://{}", "SSL_CERT_FILE": ""}, "bad-certificate"),
        ("http", {"all_proxy": "http://{}", "SSL_CERT_FILE": "missing"}, "bad-certificate-file"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_sent(
    proxy, server, monkeypatch, caplog, kind, settings, reason
):
    address = proxy(kind).address
    for name, value in settings.items():
        monkeypatch.setenv(name, value.format(address))
    assert (call(), first_frame(), server.requests) == (NotSent(reason), [], [])
    assert f"listening failed ({reason})" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("host", "token"), [(FILES, "s3cret"), (f"{API}:9000", None), (FOREIGN, None)]
)
def test_a_redirect_takes_the_token_to_the_providers_hosts_only(
    proxy, server, monkeypatch, host, token
):
    monkeypatch.setenv("https_proxy", proxy("http").address)
    server.fail("file", Answer(b"", 302, {"Location": f"https://{host}/origin"}))
    with client() as http:
        assert b"".join(http.download("file", token="s3cret", follow=True)) == b"{}"
    assert [(r.headers["host"], r.token) for r in server.seen("origin")] == [(host, token)]
