"""Two hosts. The first is held inside its transaction until the second waits for it, or ends."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from tests.postgres.hosts import Holder, connect, eventually, message, together, waiting_for_locks

import botpost
from botpost import Capabilities, Edit, Retraction
from botpost.conformance.invariants import check_store
from botpost.provider import Accepted
from botpost.store.engines import postgres
from botpost.testing import ScriptedProvider

pytestmark = pytest.mark.postgres


class Host:
    def __init__(self, open, url, **capabilities):
        self.clock = Holder(url)
        self.post = open(clock=self.clock)
        can = Capabilities(post="supported", **capabilities)
        self.provider = ScriptedProvider("acme", self_id="U_ADA", capabilities=can)
        self.acme = connect(self.post, self.provider)


@pytest.fixture
def a(host, url):
    a = Host(host, url)
    yield a
    assert check_store(a.post) == []


@pytest.fixture
def b(host, url):
    return Host(host, url)


@pytest.fixture
def behind(url):
    """Run `second` while `first` holds its locks, and demand that it has to wait."""

    def run(host, first, second, after=0):
        with ThreadPoolExecutor(1) as pool:
            with host.clock.holding(first, after=after) as held:
                late = pool.submit(second)
                eventually(lambda: late.done() or waiting_for_locks(url))
                assert not late.done(), late.result()
            return held.result(), late.result()

    return run


def edit(id="m1", conversation="C1", version=1):
    return Edit(conversation=conversation, id=id, sender="U7", text=f"v{version}", version=version)


def queue_reply(host, id="m1", conversation="C1"):
    host.acme.ingest(message(id, conversation))
    turn = host.post.claim()
    queued = turn.reply("an answer")
    turn.finish()
    return queued.id


def state(host, send):
    return host.post.show_send(send).state


def test_the_same_message_on_two_hosts(a, b, behind):
    hello = message("m1")
    first, second = behind(a, partial(a.acme.ingest, hello), partial(b.acme.ingest, hello))
    assert (first.outcome, second.outcome, second.id) == ("accepted", "duplicate", first.id)


def test_an_edit_before_a_dispatch_stops_it(a, b, behind):
    send = queue_reply(a)
    _, dispatched = behind(a, partial(a.acme.ingest, edit()), b.post.dispatch)
    assert (dispatched, b.provider.sent, state(a, send)) == (None, [], "source-revised")


def test_an_edit_behind_a_dispatch_lets_it_leave_once(a, b, behind):
    send = queue_reply(a)
    behind(a, a.post.dispatch, partial(b.acme.ingest, edit()))
    assert (len(a.provider.sent), state(a, send), b.post.dispatch()) == (1, "accepted", None)


def test_two_dispatches_send_once(a, b, behind):
    queue_reply(a)
    _, second = behind(a, a.post.dispatch, b.post.dispatch)
    assert (len(a.provider.sent), second, b.provider.sent) == (1, None, [])


@pytest.mark.parametrize("first", ["echo", "receipt"])
def test_an_echo_against_its_receipt(a, b, behind, first):
    send = queue_reply(a)
    attempt = a.acme.next_attempt()
    calls = {
        "echo": partial(a.acme.ingest, message("out", sender="U_ADA")),
        "receipt": partial(b.acme.record, attempt, Accepted("out")),
    }
    behind(a if first == "echo" else b, calls.pop(first), *calls.values())
    assert (state(a, send), a.post.claim()) == ("accepted", None)
    assert b.acme.show("C1", "out").text == "an answer"


def test_a_revocation_before_a_send_stops_it(a, b, behind):
    send = queue_reply(a)
    _, dispatched = behind(a, partial(a.post.revoke, "acme"), b.post.dispatch)
    assert (dispatched, b.provider.sent, state(a, send)) == (None, [], "grant-revoked")


def test_a_revocation_waits_for_an_attempt_to_be_committed(a, b, behind):
    send = queue_reply(a)
    behind(a, a.post.dispatch, partial(b.post.revoke, "acme"))
    assert (len(a.provider.sent), state(a, send)) == (1, "accepted")


def test_a_delivery_behind_a_revocation_is_rejected(a, b, behind):
    b.acme.ingest(message("m0"))
    _, late = behind(a, partial(a.post.revoke, "acme"), partial(b.acme.ingest, message("m1")))
    assert late.outcome == "rejected"


def test_a_claim_skips_the_turn_that_another_host_is_taking(a, b):
    a.acme.ingest_many([message("m1", "C1"), message("m2", "C2")])
    with a.clock.holding(a.post.claim) as first:
        assert b.post.claim().conversation == "C2"
        assert b.post.claim() is None
    assert (first.result().conversation, b.post.claim()) == ("C1", None)


def test_a_skipped_turn_is_still_there(a, b):
    a.acme.ingest(message("m1"))
    with a.clock.holding(a.acme.ingest, message("m2")):
        assert b.post.claim() is None
    assert [source.native_id for source in b.post.claim().messages] == ["m1", "m2"]


def test_the_runtime_serves_around_a_locked_conversation(a, b):
    a.acme.ingest_many([message("m1", "C1"), message("m2", "C2")])
    with ExitStack() as stack:
        with a.clock.holding(a.acme.ingest, message("m3", "C1")):
            stack.enter_context(b.post.serving(lambda turn: turn.reply("ok")))
            assert eventually(lambda: b.provider.sent, 5)[0].route.conversation == "C2"
        eventually(lambda: len(b.provider.sent) == 2)


def test_a_frozen_host_loses_its_locks_and_its_commit(host, url, monkeypatch):
    monkeypatch.setattr(
        postgres, "_EVICT_IF_SILENT", postgres._EVICT_IF_SILENT.replace("30s", "2s")
    )
    a, b = Host(host, url), Host(host, url)
    frozen = a.clock.holding(a.acme.ingest, message("m1"))
    with pytest.raises(botpost.Refused, match=r"^store-unavailable"), frozen:
        assert b.acme.ingest(message("m1")).outcome == "accepted"
    assert a.acme.ingest(message("m1")).outcome == "duplicate"


def test_a_whole_exchange_goes_on_beside_a_locked_conversation(a, b):
    b.post.human("h")
    with a.clock.holding(a.acme.ingest, message("m1", "C1")):
        send = queue_reply(b, "m2", "C2")
        assert b.post.dispatch().state == "accepted"
        assert b.acme.ingest(edit("m2", "C2")).outcome == "revised"
        assert b.acme.ingest(message("sent-1", "C2", sender="U_ADA")).id == send
        b.post.human("h")


def test_a_lease_is_renewed_beside_a_command_and_taken_only_after_it(host, url, behind):
    a, b = Host(host, url, exclusive=True), Host(host, url, exclusive=True)
    consumer = a.acme.consume()
    consumer.ingest(message("m1"))
    turn = b.post.claim()
    with b.clock.holding(turn.renew):
        consumer.renew()
        consumer.release()
    behind(b, turn.renew, a.acme.consume)


def test_an_edit_stops_a_post_to_another_conversation(a, b, behind):
    a.post.grant_service("acme", conversations="C2")
    a.acme.ingest(message("m1", "C1"))
    send = a.post.claim().post("acme", "C2", "news").id
    # The edit locks C1, finds the post in C2, and starts again with everything locked.
    behind(a, partial(a.acme.ingest, edit()), b.post.dispatch, after=1)
    assert (b.provider.sent, state(a, send)) == ([], "source-revised")


@pytest.mark.parametrize("event", [message("m2"), Retraction(conversation="C1", id="m1")])
def test_a_handle_that_knows_of_no_channel_still_locks_it(a, b, behind, event):
    b.post.add_bot("bob")
    b.post.add_channel("lab", bots=["ada", "bob"])
    b.post.subscribe("lab", "bob", "all")
    connect(b.post, b.provider, channel="lab").ingest(message("m1"))
    if isinstance(event, Retraction):
        connect(b.post, b.provider)  # m1 stays in the Channel
    behind(b, partial(b.acme.ingest, message("m3", "C9")), partial(a.acme.ingest, event))
    shown = {source.native_id for source in a.post.orchestrator("bob").read("lab").messages}
    assert shown == (set() if isinstance(event, Retraction) else {"m1", "m2", "m3"})


def test_one_chain_wakes_a_bot_once_through_two_conversations(a, b, behind):
    a.post.add_bot("bob")
    a.post.connect(ScriptedProvider("other", self_id="U_BOB"), bot="bob", conversations="*")
    a.post.grant_service("acme", conversations="*")
    a.acme.ingest(message("m1"))
    turn = a.post.claim()
    for conversation in "C2", "C3":
        turn.post("acme", conversation, "ping")
        a.post.dispatch()
    others = a.post.account("other"), b.post.account("other")
    seen = partial(message, sender="U_ADA")
    results = behind(
        a,
        partial(others[0].ingest, seen("sent-1", "C2")),
        partial(others[1].ingest, seen("sent-2", "C3")),
    )
    assert sorted(result.woke for result in results) == [(), ("bob",)]


def test_a_lock_that_is_held_too_long_is_a_retryable_refusal(a, host):
    hasty = connect(host(busy_seconds=0.05))
    with a.clock.holding(a.acme.ingest, message("m1")), pytest.raises(botpost.Refused) as refusal:
        hasty.ingest(message("m2"))
    assert (refusal.value.code, refusal.value.retryable) == ("busy", True)
    assert hasty.ingest(message("m2")).outcome == "accepted"


def test_event_ids_rise_within_a_conversation(a, b):
    a.acme.ingest_many([message("m0"), message("m0"), message("m0")])  # leaves ids unused
    ids = [host.acme.ingest(message(f"m{n}")).id for n, host in enumerate([b, a, b, a], 1)]
    assert ids == sorted(ids)


def test_batches_that_lock_in_opposite_orders_never_deadlock(a, b):
    for round in range(20):
        batch = [message(f"m{round}", f"C{n}") for n in range(40 if round else 400)]
        results = together(
            partial(a.acme.ingest_many, batch), partial(b.acme.ingest_many, batch[::-1])
        )
        outcomes = sorted({result.outcome for result in each}.pop() for each in results)
        assert outcomes == ["accepted", "duplicate"]


def test_four_hosts_at_full_speed_answer_everything_once(host, url):
    hosts = [Host(host, url) for _ in range(4)]
    events = [message(f"m{n}", f"C{n % 5}") for n in range(120)]
    answered = []

    def work(host, number):
        host.provider.answers += (Accepted(f"out-{number}-{n}") for n in range(1_000))
        for n, event in enumerate(events):
            host.acme.ingest(event)
            if n % 4 == number:
                host.acme.ingest(edit(event.id, event.conversation))
            step(host)

    def step(host):
        if turn := host.post.claim():
            try:
                answered.append((turn.reply("ok").id, turn.messages))
            except botpost.Refused as refusal:
                assert refusal.code == "source-revised"
            turn.finish()
        return host.post.dispatch() or turn

    together(*(partial(work, host, number) for number, host in enumerate(hosts)))
    while step(hosts[0]):
        pass
    left = [sources for send, sources in answered if state(hosts[0], send) == "accepted"]
    assert sorted(s.native_id for each in left for s in each) == sorted(e.id for e in events)
    assert sum(len(host.provider.sent) for host in hosts) == len(left)
    assert check_store(hosts[0].post) == []
