from threading import Event, Thread
from types import SimpleNamespace

import pytest
from tests.providers.loopback import RecordingIntake, eventually
from websockets.sync.server import serve

import botpost
from botpost.errors import Refused
from botpost.events import Retraction
from botpost.provider import Page, ProviderError
from botpost.providers import listening, sockets
from botpost.providers.listening import Until, commit, keep_going, poll

EVENT = Retraction(conversation="c", id="1")


class Waits(Until):
    """Records each wait instead of taking it."""

    def __init__(self):
        self.stop, self.taken = Event(), []
        super().__init__(self.stop)

    def wait(self, seconds):
        self.taken.append(seconds)


def waits_after(*script):
    until, script = Waits(), list(script)

    def step():
        if not script:
            until.stop.set()
        elif error := script.pop(0):
            raise error

    keep_going("test", until, step)
    return until.taken


def test_backoff_doubles_to_a_ceiling_and_starts_again_after_a_success():
    down = ProviderError("down")
    waits = waits_after(*[down] * 9, None, Refused("busy", ""))
    ceilings = [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 0.25]
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, ceilings, strict=True))


def test_retry_after_is_honoured():
    assert waits_after(ProviderError("slow", retry_after=90)) == [90]


@pytest.mark.parametrize(
    "error", [ProviderError("revoked", permanent=True), Refused("consumer-unavailable", "")]
)
def test_a_lasting_failure_ends_the_loop(error):
    with pytest.raises(type(error)):
        waits_after(error)


@pytest.mark.parametrize(
    ("count", "batches"),
    [
        (0, [(0, "next")]),
        (10_000, [(10_000, "next")]),
        (20_001, [(10_000, None), (10_000, None), (1, "next")]),
    ],
)
def test_the_cursor_moves_with_the_last_batch_of_a_page(count, batches):
    intake = RecordingIntake()
    commit(intake, Page([EVENT] * count, "next"))
    assert intake.batches == batches


@pytest.mark.parametrize("code", ["busy", "store-unavailable", "grant-suspended"])
def test_a_failed_commit_is_read_again_and_an_idle_poll_writes_nothing(code):
    intake, until, asked = RecordingIntake("a"), Waits(), []
    intake.refusals.append(Refused(code, ""))

    def read(cursor):
        asked.append(cursor)
        if cursor == "b":
            until.stop.set()
        return Page([EVENT] if cursor == "a" else [], "b")

    poll("test", intake, until, read)
    assert (asked, intake.batches) == (["a", "a", "b"], [(1, "b")])


@pytest.fixture
def polled(monkeypatch):
    """Polls once for each error, or None for a success, 25 s apart. Returns `look()` after each."""
    now = [0]
    monkeypatch.setattr(listening, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def run(intake, script, look):
        until, script, seen = Waits(), list(script), []

        def read(cursor):
            seen.append(look())
            now[0] += 25
            if not script:
                until.stop.set()
            elif error := script.pop(0):
                raise error
            return Page([])

        poll("test", intake, until, read)
        return seen[1:]

    return run


DOWN, BUSY = ProviderError("proxy-failed"), Refused("busy", "")


@pytest.fixture
def post(tmp_path):
    with botpost.open(tmp_path / "bot.db") as post:
        post.add_bot("ada")
        post.add_account("acme", bot="ada", self_id="me")
        post.grant("acme", conversations="*")
        yield post


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ([DOWN] * 5 + [None], "...xx."),
        ([DOWN, DOWN, DOWN, None] * 2, "........"),
        ([ProviderError("slow", retry_after=3600), None], "x."),
        ([BUSY] * 5, "....."),
    ],
)
def test_status_shows_a_minute_of_failures_until_a_success(polled, post, script, shown):
    states = polled(post.account("acme"), script, lambda: post.status().accounts[0].connection)
    assert states == [{".": "ready", "x": "cut-off"}[mark] for mark in shown]


def test_an_outage_names_its_remedy_and_the_next_process_ends_it(polled, post):
    def ends():
        return [(end.kind, "HTTPS_PROXY" in end.reason) for end in post.status().dead_ends]

    polled(post.account("acme"), [DOWN] * 4, ends)
    assert ends() == [("cut-off", True)]
    polled(post.account("acme"), [None], ends)
    assert ends() == []


def test_an_outage_is_reported_once_with_the_adapters_advice_however_busy_the_store(polled):
    class Busy(RecordingIntake):
        def ingest_many(self, events):
            if self.refusals:
                raise self.refusals.pop()
            super().ingest_many(events)

    intake = Busy()
    intake.refusals.append(BUSY)
    polled(intake, [ProviderError("40351", advice="Change the domain.")] * 9, list)
    [reported] = intake.cut_offs
    assert reported.advice == "Listening keeps failing (40351). Change the domain."


def test_a_socket_that_is_dropped_at_once_is_an_outage_until_one_lasts(monkeypatch):
    monkeypatch.setattr(listening, "OUTAGE_SECONDS", 0.05)
    monkeypatch.setattr(sockets, "STEADY_SECONDS", 0.5)
    intake, stop, mended = RecordingIntake(), Event(), Event()
    with serve(lambda peer: mended.is_set() and stop.wait(), "127.0.0.1", 0) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        args = "test", Until(stop), lambda: address, lambda socket: list(socket.frames()), intake
        Thread(target=sockets.hold_socket, args=args, daemon=True).start()
        try:
            eventually(lambda: intake.cut_offs)
            mended.set()
            eventually(lambda: intake.cut_offs[1:])
        finally:
            stop.set()
    assert [event.over for event in intake.cut_offs] == [False, True]
