"""Input past a limit is refused under a memory cap, and cost below the limits grows linearly.

Growth is measured in CPU time and allocated bytes, with wide bounds, to tell linear from quadratic.
Rival edits are not among the cases: each costs time in proportion to the heads of its conflict.
"""

import json
import sys
import time
import tracemalloc
from itertools import count, repeat

import pytest
from tests.soak import children
from tests.soak.children import account, in_child, message

import botpost
from botpost.conformance import scenario
from botpost.provider import MAX_PAYLOAD_BYTES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap reads /proc")

MIB = 2**20
HEADROOM_MIB = 64
QUICK_CPU_SECONDS = 1


def files(number):
    return [botpost.File(id=n, name="f") for n in range(number)]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def judged(call):
    """The reason that a call gives for saying no, which it must give quickly."""
    started = time.process_time()
    try:
        result = call()
        reason = getattr(result, "reason", None)
    except (botpost.Refused, scenario.Unplayable) as refusal:
        reason = str(refusal)
    assert time.process_time() - started < QUICK_CPU_SECONDS
    return reason


def offer_too_much(folder):
    huge, deep = "é" * (200 * MIB), nested(100_000)
    events = {
        "text": message("m1", text=huge),
        "text by a byte": message("m2", text="é" * (MIB // 2) + "x"),
        "id": message(huge[: 20 * MIB]),
        "id by a character": message("x" * 513),
        "mentions": message("m3", mentions=[str(n) for n in range(1_001)]),
        "files": message("m4", files=files(33)),
    }
    most = {"text": "é" * (MIB // 2), "mentions": range(1_000), "files": files(32)}
    with botpost.open(folder / "bot.db") as post:
        acme = account(post)
        assert acme.ingest(message("x" * 512, **most)).outcome == "accepted"
        turn, endless = post.claim(), repeat(message("m5"))
        calls = {name: lambda event=event: acme.ingest(event) for name, event in events.items()}
        calls |= {
            "batch": lambda: acme.ingest_many(endless),
            "reply": lambda: turn.reply(huge),
            "nested": lambda: message("m6", mentions=deep),
        }
        children.cap_memory(HEADROOM_MIB)
        reasons = {name: judged(call) for name, call in calls.items()}
        assert len(post.log("c1").lines) == 1
        return reasons


def test_each_limit_refuses_quickly_in_little_memory(tmp_path):
    reasons = in_child(offer_too_much, tmp_path)
    expected = {
        **dict.fromkeys(("text", "text by a byte", "reply"), "1,048,576 bytes"),
        **dict.fromkeys(("id", "id by a character"), "512 characters"),
        "mentions": "1,000 mentions",
        "files": "32 files",
        "batch": "10,000 events",
        "nested": "mentions.0",
    }
    assert {name: cause for name, cause in expected.items() if cause in reasons[name]} == expected


def replay_too_much(folder):
    cast = '{"do":"bot","bot":"a"}\n{"do":"account","account":"s","self":"U","provider":"slack"}\n'
    steps = '{"do":"dispatch","preparing":[' * 200 + "]}" * 200
    for name, size in (("endless.jsonl", 2**32), ("large.json", MAX_PAYLOAD_BYTES + 1)):
        with (folder / name).open("wb") as sparse:
            sparse.truncate(size)
    (folder / "deep.json").write_text("[" * MIB)
    (folder / "deep.jsonl").write_text("[" * MIB)
    (folder / "steps.jsonl").write_text(steps)
    for name in ("large", "deep"):
        step = json.dumps({"do": "payload", "file": f"{name}.json"})
        (folder / f"{name}-payload.jsonl").write_text(cast + step)
    (folder / "warm.jsonl").write_text(cast)

    def replay(name):
        *_, last = scenario.play(scenario.read(folder / name), folder / name)
        raise botpost.Refused("played", last.result.get("advice", ""))

    with pytest.raises(botpost.Refused):
        replay("warm.jsonl")
    children.cap_memory(HEADROOM_MIB)
    names = "endless", "deep", "steps", "large-payload", "deep-payload"
    return [judged(lambda name=name: replay(f"{name}.jsonl")) for name in names]


def test_huge_or_deep_scenarios_and_payloads_are_refused_quickly_in_little_memory(tmp_path):
    endless, deep, steps, large_payload, deep_payload = in_child(replay_too_much, tmp_path)
    assert "endless.jsonl:1: line: the limit is" in endless
    assert "8,388,608 bytes a payload" in large_payload
    assert all("nested too deeply" in reason for reason in (deep, steps, deep_payload))


def long_text(post, acme, ids, size):
    events = [message(next(ids), text="é\0" * (size * 50)) for _ in range(10)]
    return lambda: acme.ingest_many(events)


def many_mentions(post, acme, ids, size):
    events = [message(next(ids), mentions=range(size)) for _ in range(30)]
    return lambda: acme.ingest_many(events)


def large_batch(post, acme, ids, size):
    events = [message(next(ids)) for _ in range(size * 10)]
    return lambda: acme.ingest_many(events)


def _edits(id, size, **fields):
    fields |= {"conversation": "c1", "id": id, "sender": "u1"}
    return [botpost.Edit(text=f"edit {n}", **{"version": n} | fields) for n in range(size)]


def many_edits(post, acme, ids, size):
    id = next(ids)
    events = [message(id), *_edits(id, size)]
    return lambda: (acme.ingest_many(events), post.explain(str(id), "acme"))


def many_early_edits(post, acme, ids, size):
    id = next(ids)
    events = [*_edits(id, size, mentions=["U_ADA"]), message(id)]
    return lambda: acme.ingest_many(events)


def edits_back_and_forth(post, acme, ids, size):
    id = next(ids)
    edits = [e.model_copy(update={"text": "ab"[e.version % 2]}) for e in _edits(id, size)]
    return lambda: acme.ingest_many([message(id), *edits])


def large_purge(post, acme, ids, size):
    sender = f"u{next(ids)}"
    acme.ingest_many([message(next(ids), sender=sender) for _ in range(size)])
    return lambda: post.purge(sender=sender)


def _cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def _peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        long_text,
        many_mentions,
        large_batch,
        many_edits,
        many_early_edits,
        edits_back_and_forth,
        large_purge,
    ],
)
def test_ten_times_the_input_costs_about_ten_times_as_much(tmp_path, job):
    with botpost.open(tmp_path / "bot.db", synchronous="NORMAL") as post:
        acme, ids = account(post), count()
        job(post, acme, ids, 100)()
        for cost, repeats in ((_cpu_seconds, 3), (_peak_bytes, 1)):
            usual, large = (
                min(cost(job(post, acme, ids, size)) for _ in range(repeats))
                for size in (100, 1_000)
            )
            assert large < 30 * usual, cost.__name__
