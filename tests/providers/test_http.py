import itertools
import logging
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from email.utils import formatdate

import pytest
from tests.providers.loopback import DROP, STALL, Answer, LoopbackServer, dead_url, eventually

from botpost.errors import InvalidInput
from botpost.provider import Accepted, NotSent, ProviderError, Rejected, Unknown
from botpost.providers.http import Http
from botpost.providers.outcomes import ErrorTable, Failure, outcome_of, wait_seconds
from botpost.providers.tokens import TokenCache

TABLE = ErrorTable(
    lambda reply: reply.data.get("code"), not_sent=["slow"], rejected=["no", "bad_*"]
)


@pytest.fixture
def server():
    with LoopbackServer() as server:
        yield server


@pytest.fixture
def http(server):
    with closing(Http(server.url, TABLE)) as http:
        yield http


def send(http, target="send", token="s3cret", **options):
    return outcome_of(
        lambda: Accepted(str(http.call("POST", target, token=token, **options).status))
    )


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (Answer({}), Accepted("200")),
        (Answer({"code": "slow"}), NotSent("slow")),
        (Answer(b"", 429, {"Retry-After": "7"}), NotSent("http-429", 7)),
        (Answer({"code": "no"}, 400), Rejected("no")),
        (Answer({"code": "bad_thing"}), Rejected("bad_thing")),
        (Answer({"code": "no"}, 500), Unknown("no")),
        (Answer(b"<html>", 413), Rejected("http-413")),
        (Answer({"code": "new"}), Unknown("new")),
        (Answer({"code": "your token s3cret is wrong"}, 400), Unknown("http-400")),
        (Answer(b"<html>"), Unknown("unreadable-response")),
        (Answer(b"", 307, {"Location": "/elsewhere"}), Unknown("http-307")),
        (Answer(itertools.repeat(b"x" * 65536)), Unknown("response-too-large")),
        (DROP, Unknown("disconnected")),
    ],
)
def test_a_send_is_one_request_sorted_by_what_it_proves(server, http, answer, outcome):
    server.fail("send", answer)
    assert send(http) == outcome
    assert len(server.requests) == 1
    assert send(http) == Accepted("200")


def test_a_connection_that_never_opened_is_not_sent():
    with dead_url() as url:
        assert send(Http(url, TABLE)) == NotSent("connect-failed")


def test_the_time_limit_covers_a_response_that_trickles(server, http):
    def trickle():
        while True:
            yield b" "
            time.sleep(0.01)

    server.fail("send", Answer(trickle()), STALL)
    assert [send(http, timeout=0.1) for _ in range(2)] == [Unknown("timeout")] * 2


@pytest.mark.parametrize("how", ["stop", "close"])
def test_a_waiting_call_can_be_ended(server, http, how):
    send(http, "warm-up")
    server.fail("send", STALL)
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(send, http, stop=stop)
        eventually(lambda: server.seen("send"))
        stop.set() if how == "stop" else http.close()
        assert waiting.result(10) == Unknown("closed")
    assert send(http, stop=stop) == NotSent("closed")
    assert len(server.connections) == 1


@pytest.mark.parametrize(
    "url", ["http://chat.test", "chat.test", "", "ftp://127.0.0.1", "https://a:s3cret@chat.test"]
)
def test_a_base_url_must_be_https_or_loopback(url):
    with pytest.raises(InvalidInput, match="base_url") as refused:
        Http(url, TABLE)
    assert "s3cret" not in str(refused.value)


def test_only_the_providers_hosts_are_its_own():
    own = Http("https://chat.test/api", TABLE, hosts=[".chat.test"]).own  # connects nowhere
    for url in ["https://chat.test/x", "https://files.chat.test/x", "wss://ws.chat.test/?t=1"]:
        assert own(url) == url
    for url in [
        *("http://files.chat.test/", "ws://chat.test/", "https://notchat.test/", "/x", "https://["),
        *("https://chat.test.other.test/", "https://chat.test@other.test/", "https://xn--/"),
    ]:
        with pytest.raises(Failure, match="foreign-host"):
            own(url)


def test_a_token_goes_to_no_other_server(server, http):
    with LoopbackServer() as other:
        assert send(http, f"{other.url}/send") == Rejected("foreign-host")
        server.fail("file", *[Answer(b"", 307, {"Location": f"{other.url}/cdn"})] * 2)
        with pytest.raises(Failure, match="redirected"):
            next(http.download("file", token="s3cret"))
        assert other.requests == []
        assert b"".join(http.download("file", token="s3cret", follow=True)) == b"{}"
        assert [request.token for request in other.requests] == [None]


def redirect(to):
    return Answer(b"", 302, {"Location": to})


def test_a_download_follows_the_providers_own_redirects_with_the_token(server, http):
    server.fail("file", redirect(f"{server.url}/file2"), redirect("/origin?part=1"))
    assert b"".join(http.download("file", token="s3cret", params={"a": "b"})) == b"{}"
    assert [(request.path, request.query, request.token) for request in server.requests] == [
        ("/file", {"a": "b"}, "s3cret"),
        ("/file2", {}, "s3cret"),
        ("/origin", {"part": "1"}, "s3cret"),
    ]


def test_another_server_cannot_choose_where_the_token_is_sent(server, http):
    with LoopbackServer() as other:
        server.fail("file", redirect(f"{other.url}/cdn"))
        other.fail("cdn", redirect(f"{server.url}/private"))
        b"".join(http.download("file", token="s3cret", follow=True))
    assert [request.token for request in server.seen("private")] == [None]


@pytest.mark.parametrize(("to", "requests"), [("/file", 4), ("ws://{host}/file", 1)])
def test_a_redirect_that_loops_or_leaves_http_fails(server, http, to, requests):
    server.fail("file", *[redirect(to.format(host=server.url.removeprefix("http://")))] * 9)
    with pytest.raises(Failure, match="redirected"):
        next(http.download("file", token="s3cret"))
    assert len(server.requests) == requests


def test_nothing_secret_is_logged(server, http, caplog):
    caplog.set_level(logging.DEBUG)
    server.fail("send", DROP)
    outcomes = [send(http, "send?ticket=s3cret", json={"a": "s3cret"}) for _ in range(2)]
    assert send(http, token="s3cret\n") == Rejected("malformed-credential")
    assert caplog.text
    assert "s3cret" not in caplog.text + repr(outcomes)


def test_a_download_streams_in_constant_memory(server, http):
    server.fail("file", Answer(itertools.repeat(b"x" * 2**16, 400)))
    http.call("GET", "warm-up")
    tracemalloc.start()
    try:
        assert sum(map(len, http.download("file"))) == 25 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Answer(iter([b"short"]), headers={"Content-Length": 99}), "disconnected"),
        (Answer({"code": "no"}, 404), "no"),
        (Answer(b"part", 206), "unreadable-response"),
        (Answer(b"", 302, {"Location": "http://["}), "redirected"),
    ],
)
def test_a_download_that_is_not_the_whole_file_fails(server, http, answer, reason):
    server.fail("file", answer)
    with pytest.raises(ProviderError, match=reason):
        b"".join(http.download("file", follow=True))


def test_a_wait_is_seconds_or_a_date():
    assert 50 < wait_seconds(formatdate(time.time() + 60, usegmt=True)) <= 60
    waits = [wait_seconds(given) for given in ("1.5", "-1", "inf", "nan", "soon", None, [])]
    assert waits == [1.5, 0, 86400, None, None, None, None]


def test_callers_share_one_token_until_it_is_refused_or_old():
    numbers, lifetime = itertools.count(), 7200
    tokens = TokenCache(lambda: (f"t{next(numbers)}", lifetime))
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: tokens.get(), range(20))) == {"t0"}
    tokens.forget("another")
    assert tokens.get() == "t0"
    tokens.forget("t0")
    lifetime = 0
    assert [tokens.get(), tokens.get()] == ["t1", "t2"]


def test_a_failed_refresh_proves_that_nothing_was_sent(server, http):
    server.fail("token", DROP, Answer({"code": "no"}))
    tokens = TokenCache(lambda: (http.call("POST", "token").data["token"], 60))
    outcomes = [outcome_of(lambda: send(http, token=tokens.get())) for _ in range(2)]
    assert outcomes == [NotSent("disconnected"), Rejected("no")]
