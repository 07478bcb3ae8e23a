"""The Matrix adapter under faults. tests/live/ checks the rest against Synapse."""

import json
from contextlib import closing
from threading import Event

import pytest
from tests.providers.loopback import DROP, Answer, RecordingIntake, eventually, listening
from tests.providers.matrix_server import ANN, ROOM, SELF, TOKEN, MatrixServer, error

from botpost.errors import InvalidInput, Refused
from botpost.events import File
from botpost.provider import (
    Accepted,
    NotSent,
    Outgoing,
    ProviderError,
    Rejected,
    Route,
    Unknown,
    Upload,
)
from botpost.providers.matrix import Matrix, syncing


@pytest.fixture
def server():
    with MatrixServer() as server:
        yield server


@pytest.fixture
def matrix(server):
    with closing(server.adapter(inviters=[ANN])) as matrix:
        yield matrix


@pytest.fixture
def intake():
    return RecordingIntake(json.dumps({"since": "0", "device": "DEVICE"}))


def hear(matrix, intake):
    with listening(matrix, intake):
        eventually(lambda: intake.live)
    return intake.live


def mention_replying_to(server, parent):
    relation = {"m.in_reply_to": {"event_id": parent}}
    return server.say("hi", **{"m.mentions": {"user_ids": [SELF]}, "m.relates_to": relation})


def test_from_env_names_what_is_wrong(server, monkeypatch):
    monkeypatch.delenv("MATRIX_ACCESS_TOKEN", raising=False)
    monkeypatch.setenv("MATRIX_HOMESERVER", server.url + "/")
    monkeypatch.setenv("MATRIX_INVITERS", "ann")
    for complaint, name, value in [
        ("MATRIX_ACCESS_TOKEN", "MATRIX_ACCESS_TOKEN", TOKEN + "\n"),
        ("@user:server", "MATRIX_INVITERS", "@ann:hs.test, *:other.test"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            Matrix.from_env()
        monkeypatch.setenv(name, value)
    with closing(Matrix.from_env()) as matrix:
        assert matrix.identify().self_id == SELF
    with closing(Matrix.from_env(idempotency_seconds=7)) as matrix:
        assert matrix.identify().capabilities.idempotency_seconds == 7


def test_the_first_sync_is_history(server, matrix):
    server.say("old")
    intake = RecordingIntake()
    with listening(matrix, intake):
        eventually(intake.cursor)
        server.say("new")
        eventually(lambda: intake.live)
    assert ([e.text for e in intake.history], [e.text for e in intake.live]) == (["old"], ["new"])


def test_what_is_written_between_connecting_and_the_first_sync_is_live(server, matrix):
    server.add({"msgtype": "m.text", "body": "old"}, origin_server_ts=1_000)
    matrix.attach(intake := RecordingIntake())
    server.say("new")
    hear(matrix, intake)
    assert ([e.text for e in intake.history], [e.text for e in intake.live]) == (["old"], ["new"])


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        ("whoami", DROP),
        ("sync", Answer(b"<html>", 502)),
        ("messages", DROP),
        ("messages", Answer({})),
        ("commit", Refused("store-unavailable", "")),
    ],
)
def test_a_fault_holds_the_cursor_and_loses_nothing(server, matrix, intake, where, fault):
    said = [server.say(f"n{n}") for n in range(120)]
    intake.refusals.append(fault) if where == "commit" else server.fail(where, fault)
    assert [message.id for message in hear(matrix, intake)] == said
    assert [count for count, _ in intake.batches] == [120]


def test_a_sync_too_large_to_read_is_read_in_pages(server, matrix, intake, monkeypatch):
    monkeypatch.setattr(syncing, "PAGE_BYTES", 5_000)
    said = [server.say("x" * 1_000) for _ in range(10)]
    assert [message.id for message in hear(matrix, intake)] == said


def test_a_gap_that_may_not_be_read_is_recorded_and_passed(server, matrix, intake):
    said = [server.say(f"n{n}") for n in range(60)]
    server.fail("messages", error(403, "M_FORBIDDEN"))
    assert [message.id for message in hear(matrix, intake)] == said[10:]
    [lost] = [cut for cut in intake.cut_offs if not cut.over]
    assert (lost.code, lost.conversation) == ("messages-lost", ROOM)


@pytest.mark.parametrize(("fault", "files"), [(Answer(b"", 503), 1), (error(500, "M_UNKNOWN"), 0)])
def test_only_an_outage_makes_a_mention_wait_for_its_parent(server, matrix, intake, fault, files):
    shared = server.add({"msgtype": "m.file", "body": "a.csv", "url": "mxc://hs.test/m0"})
    mention_replying_to(server, shared)
    server.fail("/event/", fault)
    assert len(hear(matrix, intake)[1].files) == files


@pytest.mark.parametrize("where", ["messages", "/event/", "joined_members"])
def test_a_token_revoked_in_mid_sync_moves_no_cursor(server, matrix, intake, where):
    for _ in range(60):
        mention_replying_to(server, "$0")
    server.fail("m.direct", Answer({ANN: [ROOM]} if where == "joined_members" else {}))
    server.fail(where, error(401, "M_UNKNOWN_TOKEN"))
    with pytest.raises(ProviderError, match="M_UNKNOWN_TOKEN") as ended:
        matrix.listen(intake, Event())
    assert "MATRIX_ACCESS_TOKEN" in ended.value.advice
    assert intake.batches == []


def test_an_id_cannot_choose_the_path(server, matrix, intake):
    for parent in ("..", "../state?x#"):
        mention_replying_to(server, parent)
    hear(matrix, intake)
    asked = [request.path.split("/event/")[1] for request in server.seen("/event/")]
    assert asked == ["%2E%2E", "..%2Fstate%3Fx%23"]


@pytest.mark.parametrize(
    ("inviters", "left"),
    [
        ((), ["!ann", "!cat", "!eve"]),
        ([ANN], ["!cat", "!eve"]),
        (["*:hs.test"], ["!eve"]),
        ("*", []),
    ],
)
def test_whose_invitations_are_accepted(server, intake, inviters, left):
    server.invitations = {"!ann": ANN, "!cat": "@cat:hs.test", "!eve": "@eve:not.hs.test"}
    server.say("hi")
    with closing(server.adapter(inviters=inviters)) as matrix:
        hear(matrix, intake)
    assert list(server.invitations) == left


def test_a_join_that_fails_holds_up_nothing_and_is_tried_again(server, matrix, intake):
    server.invitations["!new"] = ANN
    server.fail("join", error(429, "M_LIMIT_EXCEEDED", retry_after_ms=1))
    with listening(matrix, intake):
        eventually(lambda: server.say("hi") and intake.live and not server.invitations)
    assert len(server.seen("join")) == 2


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (error(429, "M_LIMIT_EXCEEDED", retry_after_ms=1500), NotSent("M_LIMIT_EXCEEDED", 1.5)),
        (error(401, "M_UNKNOWN_TOKEN"), Rejected("M_UNKNOWN_TOKEN")),
        (error(401, "M_USER_LOCKED"), NotSent("M_USER_LOCKED")),
        (error(403, "M_RESOURCE_LIMIT_EXCEEDED"), NotSent("M_RESOURCE_LIMIT_EXCEEDED")),
        (error(403, "ORG_MATRIX_EXPIRED_ACCOUNT"), NotSent("ORG_MATRIX_EXPIRED_ACCOUNT")),
        (error(403, "M_USER_LIMIT_EXCEEDED"), Rejected("M_USER_LIMIT_EXCEEDED")),
        (error(403, "ORG.MATRIX.MSC3848.NOT_JOINED"), Rejected("ORG.MATRIX.MSC3848.NOT_JOINED")),
        (error(400, "M_MISSING_PARAM"), Rejected("M_MISSING_PARAM")),
        (error(403, "M_UNKNOWN"), Rejected("M_UNKNOWN-403")),
        (error(400, "COM.EXAMPLE_NOVEL"), Unknown("COM.EXAMPLE_NOVEL")),
        (error(400, "M_UNKNOWN"), Rejected("M_UNKNOWN-400")),
        (error(500, "M_UNKNOWN"), Unknown("M_UNKNOWN-500")),
        (Answer({}), Unknown("unreadable-response")),
    ],
)
def test_a_failed_send_is_sorted_and_not_repeated(server, matrix, fault, outcome):
    server.fail("send", fault)
    assert matrix.send(Outgoing("k1", Route(ROOM), "hi")) == outcome
    assert len(server.requests) == 1


def test_a_dropped_response_can_be_retried_under_its_key(server, matrix, intake):
    server.fail("send", DROP)
    outgoing = Outgoing("k1", Route(ROOM), "hi")
    assert [matrix.send(outgoing) for _ in range(2)] == [Unknown("disconnected"), Accepted("$0")]
    assert [(echo.sender, echo.key) for echo in hear(matrix, intake)] == [(SELF, "k1")]


def test_a_file_goes_up_and_comes_down_through_a_redirect(server, matrix, tmp_path):
    (tmp_path / "copy").write_bytes(b"a,b\n")
    outgoing = Outgoing("k1", Route(ROOM), file=Upload("a.csv", 4, tmp_path / "copy"))
    assert matrix.send(outgoing) == Rejected("file-not-uploaded")
    route = Route(ROOM, matrix.send(outgoing, matrix.prepare(outgoing)).id)
    [file] = matrix.fetch(route)[0].files
    assert file == File(id="hs.test/m0", name="a.csv")
    assert b"".join(matrix.download(route, file)) == b"a,b\n"
    server.fail("download", Answer(b"", 307, {"Location": "/cdn"}))
    server.fail("cdn", Answer(b"from the cdn"))
    assert b"".join(matrix.download(route, file)) == b"from the cdn"
    assert server.seen("cdn")[0].token == server.seen("download")[0].token  # the same server
