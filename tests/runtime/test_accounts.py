"""Consumers and the dispatcher under `serve`."""

import threading
import time
from contextlib import suppress

import pytest
from tests.providers.loopback import eventually
from tests.runtime.support import QUICK, Polled, echo, message, states, texts

import botpost
from botpost.provider import NotSent, ProviderError
from botpost.testing import Crash, ScriptedProvider


def test_one_host_listens_and_the_other_takes_over(post, path):
    first, second = Polled(), Polled()
    post.connect(first, bot="ada", conversations="*")
    with botpost.open(path) as other:
        other.connect(second, bot="ada", conversations="*")
        with post.serving(echo):
            eventually(lambda: first.listening)
            other.serving(echo)
            first.incoming.put(message("m1", "one"))
            eventually(lambda: first.sent)
            assert second.listens == 0
        second.incoming.put(message("m2", "two"))
        eventually(lambda: second.sent)
    assert (texts(first), texts(second)) == (["one"], ["two"])
    eventually(lambda: first.listening == second.listening == 0)


def test_a_waiting_message_is_claimed_only_once_the_lease_is_held(post, caplog):
    provider = Polled()
    with post.connect(provider, bot="ada", conversations="*").consume() as consumer:
        consumer.ingest(message())
    with post.serving(echo):
        eventually(lambda: provider.sent)
    assert caplog.text == ""


def test_the_lease_is_renewed(path):
    with botpost.open(path, policy=botpost.Policy(consumer_lease_seconds=0.6)) as post:
        post.add_bot("ada")
        account = post.connect(provider := Polled(), bot="ada", conversations="*")
        with post.serving(echo):
            eventually(lambda: provider.listening)
            time.sleep(0.9)
            with pytest.raises(botpost.Refused, match="consumer-unavailable"):
                account.consume()
        assert provider.listens == 1


def test_a_lost_lease_ends_listening_until_it_is_free_again(path, clock):
    policy = botpost.Policy(consumer_lease_seconds=0.2)
    with botpost.open(path, policy=policy, clock=clock) as post:
        post.add_bot("ada")
        post.connect(provider := Polled(), bot="ada", conversations="*")

        def take_over():
            clock.advance(1)
            with suppress(botpost.Refused):
                return other.account("acme").consume()

        with post.serving(echo), botpost.open(path, policy=policy, clock=clock) as other:
            eventually(lambda: provider.listening)
            with eventually(take_over):
                eventually(lambda: not provider.listening)
            eventually(lambda: provider.listens == 2)


def test_a_permanent_failure_of_the_only_account_ends_serve(post, caplog):
    post.connect(provider := Polled(), bot="ada", conversations="*")
    provider.incoming.put(ProviderError("token_revoked", permanent=True))
    with pytest.raises(botpost.Refused, match=r"'acme' receives nothing \(token_revoked\)"):
        post.serve(echo)
    assert [(r.levelname, "token_revoked" in r.message) for r in caplog.records] == [
        ("ERROR", True)
    ]


def test_other_accounts_outlive_a_failed_one_and_it_can_be_connected_again(post):
    broken, sound, mended = Polled("broken"), Polled("sound"), Polled("broken")
    for provider in (broken, sound):
        post.connect(provider, bot="ada", conversations="*")
    broken.incoming.put(ProviderError("token_revoked", permanent=True))
    with post.serving(echo) as serving:
        failures = eventually(lambda: serving.failures)
        assert failures["broken"].details["reason"] == "token_revoked"
        post.connect(mended, bot="ada")
        for provider in (sound, mended):
            provider.incoming.put(message())
        eventually(lambda: sound.sent and mended.sent)
        assert serving.failures == {}


def test_a_listen_that_crashes_is_started_again(post, caplog, monkeypatch):
    monkeypatch.setattr("botpost.runtime.consumers._RESTART_SECONDS", (0.01, 60))
    post.connect(provider := Polled(), bot="ada", conversations="*")
    provider.incoming.put(ValueError("s3cret"))
    provider.incoming.put(message())
    with post.serving(echo):
        eventually(lambda: provider.sent)
    assert "ValueError" in caplog.text and "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("answer", "state", "calls"),
    [
        (NotSent("refused"), "accepted", 2),
        (OSError("s3cret"), "unknown", 1),
        (Crash(), "unknown", 1),
    ],
)
def test_only_what_provably_failed_is_sent_again(
    post, acme, provider, answer, state, calls, caplog
):
    provider.answers.append(answer)
    acme.ingest(message())
    with post.serving(echo):
        eventually(lambda: states(post) == [state])
    assert len(provider.sent) == calls
    assert "s3cret" not in caplog.text


def test_slow_sends_are_bounded_and_overlap(post):
    calling, gate = [], threading.Event()

    class Slow(ScriptedProvider):
        def send(self, outgoing, prepared=None):
            calling.append(outgoing)
            gate.wait(10)
            return super().send(outgoing)

    account = post.connect(Slow(), bot="ada", conversations="*")
    account.ingest_many(message(conversation=f"C{n}") for n in range(5))
    with post.serving(echo, send_concurrency=2):
        eventually(lambda: len(post.outbox()) == 5 and len(calling) == 2)
        assert sorted(states(post)) == ["in-flight"] * 2 + ["pending"] * 3
        gate.set()
    assert states(post) == ["accepted"] * 5


def test_a_source_is_fetched_before_its_reply_leaves(post):
    can = botpost.Capabilities(edits="unsupported", fetch="supported")
    provider = ScriptedProvider(capabilities=can)
    post.connect(provider, bot="ada", conversations="*").ingest(message(text="old"))
    echo(turn := post.claim())  # the fetch fails, so the reply waits
    turn.finish()
    provider.present["C1", "m1"] = [message(text="new", version=1)]
    with post.serving(echo):
        eventually(lambda: provider.sent)
    assert texts(provider) == ["new"]


def test_it_sweeps_and_recovers(path, clock):
    provider = ScriptedProvider(capabilities=botpost.Capabilities(fetch="supported"))
    with botpost.open(path, policy=QUICK, clock=clock) as post:
        post.add_bot("ada")
        account = post.connect(provider, bot="ada", conversations="*")
        account.ingest(message())
        echo(post.claim())
        account.next_attempt()  # and its owner is never heard from again
        account.ingest(botpost.Edit(conversation="C2", id="m9", sender="U7", text="x", version=1))
        with post.serving(echo):
            clock.advance(61)
            eventually(lambda: states(post) == ["unknown"] and provider.fetches)
    assert provider.sent == []
