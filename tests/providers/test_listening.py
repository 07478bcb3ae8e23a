from threading import Event

import pytest
from tests.providers.loopback import RecordingIntake

from botpost.errors import Refused
from botpost.events import Retraction
from botpost.provider import Page, ProviderError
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


def test_a_failed_commit_is_read_again_and_an_idle_poll_writes_nothing():
    intake, until, asked = RecordingIntake("a"), Waits(), []
    intake.refusals.append(Refused("store-unavailable", ""))

    def read(cursor):
        asked.append(cursor)
        if cursor == "b":
            until.stop.set()
        return Page([EVENT] if cursor == "a" else [], "b")

    poll("test", intake, until, read)
    assert (asked, intake.batches) == (["a", "a", "b"], [(1, "b")])
