"""How `serve` runs handlers, and what it makes of each way in which one can end."""

import asyncio
import contextvars
import itertools
import logging
import sqlite3
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from tests.providers.loopback import eventually
from tests.runtime.support import (
    QUICK,
    echo,
    edit,
    either_kind,
    message,
    recall,
    rules,
    states,
    texts,
)

import botpost
from botpost.runtime import serving as runtime
from botpost.store.engines.sqlite import SqliteConnection
from botpost.testing import ScriptedProvider


@either_kind
def test_a_message_is_answered_and_a_return_value_is_not_sent(post, acme, provider, kind):
    fired = rules(post)

    def answer(turn):
        if turn.conversation == "C1":
            echo(turn)
        return "never sent"

    acme.ingest(message(text="before serving"))
    with post.serving(kind(answer)):
        acme.ingest(message(conversation="C2"))
        eventually(lambda: fired.count("turn.finish.succeeds") == 2)
    assert texts(provider) == ["before serving"]
    assert states(post) == ["accepted"]


def test_a_local_commit_wakes_it_without_a_tick(post, acme, provider, monkeypatch):
    monkeypatch.setattr(runtime, "_TICK_SECONDS", 3_600)
    fired = rules(post)
    ticks = []
    monkeypatch.setattr(runtime.Serving, "_tick", lambda self, now: ticks.append(now))

    def talk(conversation):
        for number in range(25):
            acme.ingest(message(f"m{number}", f"{conversation}:{number}", conversation))
            time.sleep(0.001 * (number % 3))

    with post.serving(echo, concurrency=2, send_concurrency=2):
        talkers = [threading.Thread(target=talk, args=(f"C{n}",)) for n in range(4)]
        for talker in talkers:
            talker.start()
        eventually(lambda: len(" ".join(texts(provider)).split()) == 100)
        assert len(ticks) == 1
    assert fired.count("turn.start.starts") == len(provider.sent)
    for name in ("C0", "C1", "C2", "C3"):
        heard = [word for word in " ".join(texts(provider)).split() if word.startswith(name)]
        assert heard == [f"{name}:{number}" for number in range(25)]


def test_another_connection_s_commit_is_noticed(post, path, acme, provider):
    with post.serving(echo), botpost.open(path) as other:
        other.account("acme").ingest(message())
        eventually(lambda: provider.sent)


@either_kind
def test_concurrency_is_bounded_and_a_conversation_has_one_turn(post, acme, provider, kind):
    running, seen, gate = [], [], threading.Event()

    def answer(turn):
        running.append(turn.conversation)
        seen.append(list(running))
        gate.wait(10)
        echo(turn)
        running.remove(turn.conversation)

    acme.ingest_many(message(f"m{t}", "x", f"C{c}", thread=t) for c in range(5) for t in "abc")
    with post.serving(kind(answer), concurrency=3):
        eventually(lambda: len(running) == 3)
        time.sleep(0.15)
        gate.set()
        eventually(lambda: len(provider.sent) == 15)
    assert max(map(len, seen)) == 3
    assert all(len(set(together)) == len(together) for together in seen)


@either_kind
def test_a_failing_turn_is_retried_and_parked(post, acme, provider, kind, caplog):
    fired, tries, told = rules(post), [], []

    def breaks_on_poison(turn):
        if "poison" in turn.messages[0].text:
            tries.append(turn.tries)
            raise KeyError(turn.messages[0].text)
        echo(turn)

    caplog.set_level(logging.DEBUG, "botpost")
    parked = acme.ingest(message(text="poison s3cret"))
    with post.serving(kind(breaks_on_poison), on_error=lambda turn, error: told.append(error)):
        eventually(lambda: "turn.fail.parks" in fired and len(told) == 3)
        acme.ingest(message("m2", "later"))
        eventually(lambda: provider.sent)
    assert (tries, texts(provider)) == ([1, 2, 3], ["later"])
    assert told[0].args == ("poison s3cret",)
    assert "s3cret" not in caplog.text
    assert "KeyError" in caplog.text and "in breaks_on_poison" in caplog.text
    assert post.requeue(parked.id) == ("ada",)


@either_kind
def test_edits_cost_no_try(post, acme, provider, kind, caplog):
    tries = []

    def answer(turn):
        tries.append(turn.tries)
        if len(tries) < 6:
            acme.ingest(edit(f"v{len(tries)}", version=len(tries)))
        echo(turn)

    acme.ingest(message())
    with post.serving(kind(answer)):
        eventually(lambda: provider.sent)
    assert (tries, texts(provider), caplog.text) == ([1] * 6, ["v5"], "")


@pytest.mark.parametrize("slot", ["default", "progress"])
def test_a_recall_does_not_lose_the_turn_s_other_message(post, acme, provider, slot):
    tries = []

    def answer(turn):
        tries.append(turn.tries)
        if len(turn.messages) == 2:
            acme.ingest(recall("m1"))
            turn.reply("stale", slot=slot)
        echo(turn)

    acme.ingest_many([message("m1", "one"), message("m2", "two")])
    with post.serving(answer):
        eventually(lambda: provider.sent)
    assert (tries, texts(provider)) == ([1, 1], ["two"])


def test_a_fence_refusal_finishes_the_turn(post, acme):
    fired = rules(post)

    async def answer(turn):
        post.revoke("acme")
        async with asyncio.TaskGroup() as group:
            group.create_task(turn.reply("one"))

    acme.ingest(message())
    with post.serving(answer):
        eventually(lambda: "turn.finish.succeeds" in fired)
    assert fired.count("turn.start.starts") == 1
    assert "attention.park.parks" in fired


def test_a_refused_post_does_not_silently_leave_the_message(post, acme):
    fired = rules(post)
    acme.ingest(message())
    with post.serving(lambda turn: turn.post("acme", "C9", "no Service Grant")):
        eventually(lambda: "attention.park.parks" in fired)
    assert "attention.leave.leaves" not in fired


def test_a_passing_refusal_costs_no_try(post, acme, provider, monkeypatch):
    monkeypatch.setattr("botpost.runtime.turns._PAUSE_SECONDS", 0)
    tries = []

    def answer(turn):
        tries.append(turn.tries)
        if len(tries) < 4:
            raise botpost.Refused("busy", "Try again.")
        echo(turn)

    acme.ingest(message())
    with post.serving(answer):
        eventually(lambda: provider.sent)
    assert tries == [1] * 4


def test_no_turn_goes_round_for_ever(post, acme):
    fired = rules(post)

    def answer(turn):
        raise botpost.Refused("source-revised", "Of some other turn.")

    acme.ingest(message())
    with post.serving(answer):
        eventually(lambda: "turn.fail.parks" in fired)


def test_leases_are_renewed_under_a_long_turn_and_a_long_send(path):
    policy = botpost.Policy(turn_lease_seconds=0.8, attempt_seconds=0.8)

    class Slow(ScriptedProvider):
        def send(self, outgoing, prepared=None):
            time.sleep(1.5)
            return super().send(outgoing)

    def answer(turn):
        echo(turn)
        time.sleep(1.5)

    with botpost.open(path, policy=policy, synchronous="NORMAL") as post:
        post.add_bot("ada")
        post.connect(Slow(), bot="ada", conversations="*").ingest(message())
        fired = rules(post)
        with post.serving(answer):
            eventually(lambda: "turn.finish.succeeds" in fired)
        assert states(post) == ["accepted"]
    assert not [rule for rule in fired if ".lapse." in rule or ".timeout." in rule]


def test_stopping_a_turn_from_elsewhere_cancels_its_handler(post, path, acme, provider):
    started, cancelled = [], threading.Event()

    async def answer(turn):
        if turn.messages[0].text == "hang":
            started.append(turn.id)
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()
        await turn.reply("next")

    acme.ingest(message(text="hang"))
    with post.serving(answer, concurrency=1), botpost.open(path) as other:
        other.stop_turn(eventually(lambda: started)[0])
        assert cancelled.wait(10)
        acme.ingest(message("m2"))
        eventually(lambda: provider.sent)
    assert (len(started), texts(provider)) == (1, ["next"])


def test_a_stopped_plain_handler_frees_its_conversation_and_cannot_reply(post, acme, provider):
    started, refused, gate = [], [], threading.Event()

    def answer(turn):
        if turn.messages[0].text == "hang":
            started.append(turn.id)
            gate.wait(10)
        try:
            echo(turn)
        except botpost.Refused as refusal:
            refused.append(refusal.code)

    acme.ingest(message(text="hang"))
    with post.serving(answer):
        post.stop_turn(eventually(lambda: started)[0])
        acme.ingest(message("m2", "next"))
        eventually(lambda: provider.sent)
        gate.set()
        eventually(lambda: refused)
    assert (refused, texts(provider)) == (["turn-expired"], ["next"])


def test_a_pause_holds_one_conversation(post, acme, provider):
    acme.ingest(message(text="held"))
    post.pause("acme", "C1")
    with post.serving(echo):
        acme.ingest(message(text="free", conversation="C2"))
        eventually(lambda: provider.sent)
        assert texts(provider) == ["free"]
        post.resume("acme", "C1")
        eventually(lambda: texts(provider) == ["free", "held"])


def test_a_quiet_window_groups_a_burst(post, acme, provider):
    post.set_wake_policy("ada", botpost.WakePolicy(quiet_seconds=0.2))
    with post.serving(echo):
        acme.ingest_many([message("m1", "one"), message("m2", "two")])
        eventually(lambda: texts(provider) == ["one two"])


def test_each_bot_has_its_own_handler_and_other_bots_wait(post):
    for bot in ("bob", "cy"):
        post.add_bot(bot)
    post.add_channel("room", humans=["ann"], bots=["ada", "bob", "cy"])
    ann = post.human("ann")

    class Bob:
        async def __call__(self, words, turn):
            await turn.reply(words)

    with post.serving({"ada": lambda t: t.reply("from ada"), "bob": partial(Bob(), "from bob")}):
        ann.send("room", "all?", mentions=["ada", "bob", "cy"])
        eventually(lambda: len(ann.read("room").messages) == 3)
    said = {(m.sender, m.text) for m in ann.read("room").messages[1:]}
    assert said == {("ada", "from ada"), ("bob", "from bob")}
    assert post.claim().bot == "cy"


def test_history_is_read_before_the_handler(post):
    provider = ScriptedProvider(capabilities=botpost.Capabilities(history="supported"))
    account = post.connect(provider, bot="ada", conversations="*", context=True)
    provider.past = {"C1": [message("m0", "earlier", direct=False)], "C2": None}
    with post.serving(lambda t: t.reply(f"{t.history} {[item.text for item in t.context]}")):
        for name in provider.past:
            account.ingest(message(conversation=name, direct=False, mentions=["U_BOT"]))
        eventually(lambda: len(provider.sent) == 2)
    assert sorted(texts(provider)) == ["synced ['earlier']", "unavailable []"]


@either_kind
def test_a_handler_sees_the_caller_s_context_variables(post, acme, provider, kind):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("blue")
    acme.ingest(message())
    with post.serving(kind(lambda turn: turn.reply(tenant.get()))):
        eventually(lambda: texts(provider) == ["blue"])


def test_a_coroutine_that_a_plain_handler_returns_is_a_failure(post, acme, caplog):
    fired = rules(post)
    acme.ingest(message())
    with post.serving(lambda turn: asyncio.sleep(0)):
        eventually(lambda: "turn.fail.parks" in fired)
    assert "async def" in caplog.text


@pytest.mark.parametrize(
    ("handler", "options", "complaint"),
    [
        ("answer", {}, "handler: must be a function"),
        (lambda: None, {}, "handler: must take one argument"),
        (lambda turn: (yield), {}, "handler: must not yield"),
        ({"nobody": echo}, {}, "no bot 'nobody'"),
        (echo, {"concurrency": 0}, "concurrency"),
        (echo, {"grace": 1}, "grace"),
        (echo, {"stop": True}, "stop"),
    ],
)
def test_bad_arguments_are_refused_at_once(post, handler, options, complaint):
    with pytest.raises(botpost.Refused, match=complaint):
        post.serve(handler, **options)


def test_it_outlasts_a_locked_store(path, provider, caplog):
    with (
        botpost.open(path, policy=QUICK, busy_seconds=0.02) as post,
        closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as rival,
    ):
        post.add_bot("ada")
        account, fired = post.connect(provider, bot="ada", conversations="*"), rules(post)

        def answer(turn):
            echo(turn)
            eventually(lambda: states(post) == ["accepted"])
            caplog.clear()
            rival.execute("BEGIN IMMEDIATE")

        account.ingest(message())
        rival.execute("BEGIN IMMEDIATE")
        with post.serving(answer):
            eventually(lambda: "busy" in caplog.text)  # the claim
            rival.rollback()
            eventually(lambda: provider.sent and rival.in_transaction)  # the finish
            time.sleep(0.2)
            rival.rollback()
            eventually(lambda: "turn.finish.succeeds" in fired)
    assert (fired.count("turn.start.starts"), texts(provider)) == (1, ["hello"])


@either_kind
def test_it_outlasts_a_failing_disk(post, acme, provider, kind, monkeypatch):
    """Every fourth commit and snapshot fails, wherever in the runtime it falls."""
    calls, failing = itertools.count(), threading.Event()

    def flaky(real):
        def call(*args):
            if failing.is_set() and next(calls) % 4 == 0:
                error = sqlite3.OperationalError("disk I/O error")
                error.sqlite_errorcode = sqlite3.SQLITE_IOERR
                raise error
            return real(*args)

        return call

    for name in ("commit", "begin_read"):
        monkeypatch.setattr(SqliteConnection, name, flaky(getattr(SqliteConnection, name)))
    monkeypatch.setattr("botpost.runtime.turns._PAUSE_SECONDS", 0)
    monkeypatch.setattr("botpost.runtime.pool._SHUNNED_SECONDS", 0)
    monkeypatch.setattr(runtime, "_TICK_SECONDS", 0.01)
    with post.serving(kind(echo), concurrency=3, send_concurrency=3):
        post.pause()
        acme.ingest_many(message(text=str(n), conversation=f"C{n}") for n in range(20))
        post.resume()
        failing.set()
        eventually(lambda: len(provider.sent) == 20)
        failing.clear()
    assert sorted(texts(provider), key=int) == [str(n) for n in range(20)]
    assert (states(post), post.claim()) == (["accepted"] * 20, None)
    assert next(calls) > 20
