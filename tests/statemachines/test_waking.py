"""When a bot wakes, and ruling 32's budget."""

import pytest

from botpost import Trigger, WakePolicy
from botpost.statemachines import waking
from botpost.statemachines.waking import Wakeup


def test_the_promptest_reason_wins():
    cases = ["never"], ["never", "digest"], ["digest", "now", "never"]
    assert [waking.strongest(modes) for modes in cases] == ["never", "digest", "now"]


@pytest.mark.parametrize(
    ("conditions", "on_account", "in_channel"),
    [
        ({}, True, True),
        ({"account": "acme"}, True, False),
        ({"account": "other"}, False, False),
        ({"conversation": "ops"}, True, False),
        ({"conversation": "other"}, False, False),
        ({"channel": "ops"}, False, True),
        ({"channel": "other"}, False, False),
        ({"sender": "u1", "contains": "STRASSE"}, True, True),
        ({"sender": "u2"}, False, False),
        ({"contains": "weg"}, False, False),
    ],
)
def test_a_trigger_matches_on_every_condition_given(conditions, on_account, in_channel):
    trigger = Trigger(name="t", **conditions)
    found = [waking.matches(trigger, (a, "ops"), "u1", "Die Straße") for a in ("acme", None)]
    assert found == [on_account, in_channel]


def due(policy, *arrivals):
    """When the lane is due after each arrival, which is a mode and a time. 0 is at once."""
    wakeup, times = None, []
    for message, (mode, now) in enumerate(arrivals, 1):
        wakeup = waking.schedule(wakeup, message, mode, WakePolicy(**policy), now)
        assert wakeup.message == 1
        times.append(wakeup.due_at)
    return times


def test_a_digest_is_due_after_thirty_seconds_or_five_events():
    assert due({}, *[("digest", 100 + n) for n in range(6)]) == [130, 130, 130, 130, 0, 0]


def test_a_prompt_reason_does_not_wait_for_a_digest_and_a_digest_does_not_delay_it():
    assert due({}, ("digest", 100), ("now", 101), ("digest", 102)) == [130, 0, 0]


def test_a_quiet_window_follows_the_burst_for_ten_windows_at_most():
    arrivals = [("now", now) for now in (100, 101, 117, 119, 125)]
    assert due({"quiet_seconds": 2}, *arrivals) == [102, 103, 119, 120, 120]


def test_a_lane_keeps_the_place_of_its_oldest_message_and_stays_due():
    policy = WakePolicy(quiet_seconds=2)
    assert waking.schedule(Wakeup(7, 0), 3, "now", policy, 100) == Wakeup(3, 0)


@pytest.mark.parametrize(
    ("characters", "shown"),
    [(0, []), (2, ["ab"]), (3, ["abc"]), (4, ["abc", "d"]), (99, ["abc", "de", "f"])],
)
def test_the_text_that_overflows_keeps_its_beginning_and_is_the_last(characters, shown):
    assert list(waking.spend(["abc", "de", "f"], characters)) == shown
