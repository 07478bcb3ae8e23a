"""Rulings 21, 22 and 25: tries, doubt, and the splitting of text."""

from random import Random

import pytest

from botpost import Policy
from botpost.provider import TextLimit
from botpost.statemachines import sending
from botpost.statemachines.sending import Progress

POLICY = Policy(send_tries=8)


def progress(**fields):
    return Progress(**{"parts": 3, "expires_at": 0} | fields)


@pytest.mark.parametrize(
    ("fields", "past"),
    [
        ({"tries": 7}, "clean"),
        ({"resent": 1}, "resent"),
        ({"part": 2, "resent": 1}, "partial"),
        ({"part": 2, "doubted_at": 0}, "doubtful"),
    ],
)
def test_past(fields, past):
    assert sending.past(progress(**fields)) == past


def test_only_a_policy_caps_the_tries():
    assert sending.tries(progress(tries=10**6), Policy()) == "left"
    assert [sending.tries(progress(tries=n), POLICY) for n in (7, 8)] == ["left", "spent"]


@pytest.mark.parametrize(
    ("fields", "now", "window", "repeat"),
    [
        ({}, 1_000, 0, "unsafe"),
        ({}, 1_000, 61, "safe"),
        ({"doubted_at": 1_000}, 1_239, 300, "safe"),
        ({"doubted_at": 1_000}, 1_240, 300, "unsafe"),  # a slow request would land too late
        ({"doubted_at": 1_000}, 999, 300, "unsafe"),  # the clock jumped back
        ({"tries": 8}, 1_000, 300, "unsafe"),
    ],
)
def test_a_repeat_must_land_inside_the_window(fields, now, window, repeat):
    assert sending.repeat(progress(**fields), POLICY, now, window) == repeat


def test_evidence_names_the_part_in_hand_or_another():
    cases = (2, 1), (2, 2), (3, 3)
    assert [sending.part(progress(part=at), n) for at, n in cases] == ["other", "more", "last"]


def test_backoff_doubles_from_a_second_and_honours_retry_after():
    waits = [sending.backoff_seconds(progress(tries=n), POLICY, None) for n in (0, 1, 2, 3, 9_999)]
    assert waits == [1, 1, 2, 4, POLICY.max_backoff_seconds]
    assert [sending.backoff_seconds(progress(tries=3), POLICY, n) for n in (3, 900)] == [4, 900]
    assert sending.backoff_seconds(progress(tries=2), Policy(backoff_seconds=0.25), None) == 0.5


def test_each_part_starts_its_own_tries():
    send = progress(part=2, tries=5, doubted_at=1)
    sending.next_part(send)
    assert send == progress(part=3)


@pytest.mark.parametrize(("doubted_at", "before", "after"), [(None, 0, 0), (1, 0, 1), (None, 1, 1)])
def test_a_resend_starts_both_counts_afresh_and_remembers_doubt(doubted_at, before, after):
    send = progress(part=2, tries=8, doubted_at=doubted_at, resent=before)
    sending.start_afresh(send, POLICY, 100)
    assert send == progress(part=2, resent=after, expires_at=86_500)


def test_the_fence_reports_the_gravest_change():
    order = ["same", "revised", "conflict", "retracted"]
    assert [sending.worst(order[:n]) for n in range(5)] == ["same", *order]
    assert sending.worst(order[::-1]) == "retracted"


@pytest.mark.parametrize(
    ("text", "limit", "parts"),
    [
        ("a" * 16, {}, ["a" * 16]),
        ("a" * 17, {}, ["a" * 16, "a"]),
        ("😀" * 17, {}, ["😀" * 16, "😀"]),
        ("😀" * 9, {"unit": "utf-16"}, ["😀" * 8, "😀"]),
        ("中" * 17, {"unit": "utf-16"}, ["中" * 16, "中"]),
        ("中" * 6, {"unit": "utf-8"}, ["中" * 5, "中"]),
        ("&" * 4, {"escapes": {"&": "&amp;"}}, ["&&&", "&"]),
        ("&&a", {"escapes": {"&": "x" * 20}}, ["&", "&", "a"]),
        ("one two three four five", {}, ["one two three ", "four five"]),
        ("sixteen in all !", {}, ["sixteen in all !"]),
        ("one two 3\nfour five six", {}, ["one two 3\n", "four five six"]),
        ("aaaaaaa " + "b" * 12, {}, ["aaaaaaa " + "b" * 8, "bbbb"]),
        ("aaaaaaaa " + "b" * 12, {}, ["aaaaaaaa ", "b" * 12]),
        ("X" * 10 + "a" * 6 + " b", {}, ["X" * 10 + "a" * 6, " b"]),
        ("a" * 16 + " " * 16 + "b", {}, ["a" * 16, "b"]),
    ],
)
def test_split(text, limit, parts):
    assert sending.split(text, TextLimit(size=16, **limit)) == parts


def test_without_a_limit_text_stays_whole():
    assert sending.split("a " * 9_000, None) == ["a " * 9_000]


@pytest.mark.parametrize("unit", ["characters", "utf-16", "utf-8"])
def test_every_part_fits_on_the_wire_and_only_blanks_are_lost(unit):
    measure = {
        "characters": len,
        "utf-16": lambda wire: sum(1 + (ord(character) > 0xFFFF) for character in wire),
        "utf-8": lambda wire: len(wire.encode()),
    }[unit]
    random = Random(unit)
    for _ in range(100):
        text = "".join(random.choices("ab &é中😀\n", k=random.randrange(200)))
        limit = TextLimit(size=random.randrange(16, 40), unit=unit, escapes={"&": "&amp;"})
        parts = sending.split(text, limit)
        assert all(measure(part.replace("&", "&amp;")) <= limit.size for part in parts)
        assert all(part.strip() for part in parts)
        assert "".join("".join(parts).split()) == "".join(text.split())
