"""Lark waits 3 seconds for an acknowledgement, whatever the lookups for an event take."""

import threading

import pytest
from tests.providers.lark_server import DM, LarkServer, refusal, seal
from tests.providers.loopback import STALL, RecordingIntake, eventually, listening

from botpost.providers.lark import deliveries


@pytest.fixture
def server():
    with LarkServer() as server:
        yield server


@pytest.fixture
def intake():
    return RecordingIntake()


@pytest.fixture
def lark(server, intake, monkeypatch):
    """Its calls would wait for longer than any test."""
    monkeypatch.setattr(deliveries, "LOOKUP_SECONDS", 0.3)
    lark = server.provider(webhook=True, timeout=600)
    lark.identify()
    lark.attach(intake)
    return lark


def hold(server, path_part):
    """Requests to a matching path wait until the returned signal is set."""
    release, answer = threading.Event(), server.answer

    def held(request):
        if path_part in request.path:
            release.wait(30)
        return answer(request)

    server.answer = held
    return release


def ask_about_a_file(server):
    parent = server.share_file("a.csv", b"1,2")
    server.pending.clear()
    return parent, server.say("sum", mention=True, reply_to=parent)


@pytest.mark.parametrize("slow", ["messages/", "tenant_access_token"])
def test_a_stalled_lookup_is_refused_and_tried_afresh(server, lark, intake, slow):
    ask_about_a_file(server)
    server.tokens.clear()
    release = hold(server, slow)
    assert (server.deliver(lark.webhook), intake.live) == ([503], [])
    release.set()
    eventually(lambda: server.deliver(lark.webhook) == [200])
    assert [file.name for file in intake.live[0].files] == ["a.csv"]


def test_a_lookup_that_is_always_slow_serves_the_next_try(server, lark, intake):
    forward = server.forward(server.say("hello"), chat=DM)
    del server.pending[0]
    release = hold(server, forward.id)
    assert server.deliver(lark.webhook) == [503]
    never = hold(server, forward.id)
    release.set()
    eventually(lambda: server.deliver(lark.webhook) == [200])
    assert "hello" in intake.live[0].text
    never.set()


@pytest.mark.parametrize("fault", [STALL, refusal(2200, 500)])
def test_by_larks_third_try_a_message_is_stored_without_its_lookup(server, lark, intake, fault):
    forward = server.forward(server.say("hello"), chat=DM)
    forward.created -= 315_000
    server.fail(forward.id, fault)
    assert lark.webhook(*seal(forward.event())).status == 200
    assert [message.text for message in intake.live] == ["[unreadable: merge_forward]"]


def test_on_the_socket_lookups_overlap_and_commits_keep_their_order(server, intake):
    forwards = [server.forward(server.say("x"), chat=DM) for _ in range(4)]
    comment = server.say("sum these up", chat=DM)
    server.pending.clear()
    together, answer = threading.Barrier(len(forwards), timeout=10), server.answer

    def only_together(request):
        if "messages/" in request.path:
            together.wait()
        return answer(request)

    server.answer = only_together
    for number, message in enumerate([*forwards, comment]):
        server.pending += server.frames(message.event(), number)
    with listening(server.provider(), intake):
        eventually(lambda: len(server.acks) == 5)
    assert server.acks == [200] * 5
    assert [message.id for message in intake.live] == [m.id for m in (*forwards, comment)]


def test_on_the_socket_a_stalled_lookup_does_not_stop_later_events(server, lark, intake):
    parent, asked = ask_about_a_file(server)
    later = server.say("hello", mention=True)
    server.fail(parent.id, STALL)
    server.pending[:] = [*server.frames(asked.event(), 1), *server.frames(later.event(), 2)]
    with listening(lark, intake):
        eventually(lambda: len(server.acks) == 2)
    assert (server.acks, [message.id for message in intake.live]) == ([500, 200], [later.id])
