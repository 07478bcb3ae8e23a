"""A whole host against Synapse and a second user. The rooms' own history is the judge."""

import time
from collections import Counter
from contextlib import ExitStack

import pytest
from tests.live.host import POLICY, Host, LossyProxy
from tests.providers.loopback import eventually

pytestmark = pytest.mark.live


@pytest.fixture
def ann(synapse):
    return synapse.register("ann")


@pytest.fixture
def ada(synapse):
    return synapse.register("ada")


def room_of(ann, *bots):
    room = ann.create_room(*bots)
    for bot in bots:
        bot.join(room)
    return room


def replies(ann, rooms):
    """What each message that is not Ann's answers, and what it says."""
    return [
        (event["content"]["m.relates_to"]["m.in_reply_to"]["event_id"], event["content"]["body"])
        for room in rooms
        for event in ann.messages(room)
        if event["sender"] != ann.id
    ]


def settle(hosts, seconds=90):
    """Wait until no store has had anything to do for a second."""
    deadline, calm_since, before = time.monotonic() + seconds, time.monotonic(), None
    with ExitStack() as stack:
        posts = [stack.enter_context(host.store()) for host in hosts]
        while time.monotonic() - calm_since < 1:
            assert time.monotonic() < deadline, before
            now = [health for post in posts for health in post.health()]
            busy = any(h.waiting or h.pending or h.unknown or h.health == "processing" for h in now)
            if busy or now != before:
                calm_since, before = time.monotonic(), now
            time.sleep(0.1)


def test_two_hundred_messages_through_faults(synapse, ann, ada, tmp_path):
    rooms, expected = [room_of(ann, ada) for _ in range(4)], []

    def ask(room, number):
        if number % 20 not in (3, 13):
            expected.append((ann.say(room, f"q{number}", mentions=[ada]), f"re: q{number}"))
            return
        asked = ann.say(room, f"slow{number}", mentions=[ada])
        eventually((tmp_path / f"slow{number}").exists, 60)
        if number % 20 == 3:
            ann.edit(room, asked, f"edited{number}", mentions=[ada])
            expected.append((asked, f"re: edited{number}"))
        else:
            ann.redact(room, asked)

    with LossyProxy(synapse.url) as proxy, Host(tmp_path, proxy.url, {"ada": ada}) as host:
        proxy.loss = 0.15
        for number in range(220):
            if number in (45, 165):  # between the server's commit and its answer
                proxy.after_send.append(host.kill)
            ask(rooms[number % 7 % 4], number)
            if number % 10 == 0:
                ann.say(rooms[0], "not for the bot")
            if number == 85:
                host.kill()
            if number in (50, 90, 170):  # after some messages that no host was there for
                eventually(lambda: host.process.poll() is not None, 60)
                host.start()
            if number == 128:
                synapse.restart(kill=True)
        eventually(lambda: time.sleep(0.5) or set(replies(ann, rooms)) >= set(expected), 90)
        settle([host])

    assert Counter(replies(ann, rooms)) == Counter(expected)
    assert len(expected) > 200 and proxy.lost_sends > 10
    with host.store() as post:
        assert Counter(send.state for send in post.outbox()) == {"accepted": len(expected)}
        assert not post.status().dead_ends
    log = (tmp_path / "host.log").read_text()
    assert "Unknown" in log and ada.token not in log and "edited" not in log


@pytest.mark.parametrize("together", [True, False], ids=["one store", "two stores"])
def test_two_bots_that_would_loop_fall_silent(synapse, ann, ada, tmp_path, together):
    bob = synapse.register("bob")
    room = room_of(ann, ada, bob)
    groups = [{"ada": ada, "bob": bob}] if together else [{"ada": ada}, {"bob": bob}]
    with ExitStack() as stack:
        hosts = [
            stack.enter_context(Host(tmp_path / str(n), synapse.url, bots, ping=[ada, bob]))
            for n, bots in enumerate(groups)
        ]
        ann.say(room, "talk to each other", mentions=[ada])
        eventually(lambda: time.sleep(0.1) or len(replies(ann, [room])) >= 3, 30)
        settle(hosts, 30)
    speakers = [event["sender"] for event in ann.messages(room)[1:]]
    assert speakers == [(ada.id, bob.id)[n % 2] for n in range(len(speakers))]
    # Each store counts the hops that it sees, and Bob's never saw a turn for Ann's message.
    assert len(speakers) <= POLICY.hop_limit + (1 if together else 3)
