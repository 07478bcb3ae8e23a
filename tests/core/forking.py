"""A host that forks with its store open. Run as a program, so that each child really exits."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import count

import botpost
from botpost.testing import ScriptedProvider


def message(id):
    return botpost.Message(conversation="c1", id=str(id), sender="u1", text="hi")


def code_of(call):
    try:
        call()
    except botpost.Refused as refusal:
        return refusal.code
    return None


def fork(child):
    if pid := os.fork():
        return lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    signal.alarm(30)
    child()
    gc.collect()
    sys.exit()


def open_host(store, **options):
    post = botpost.open(store, synchronous="NORMAL", **options)
    post.add_bot("ada")
    provider = ScriptedProvider("acme")
    return post, post.connect(provider, bot="ada", conversations="*", context=True), provider


def is_stored(store, ids):
    post, acme, _ = open_host(store)
    with post:
        return {result.outcome for result in acme.ingest_many(map(message, ids))} == {"duplicate"}


def inherited_handles_are_refused(store):
    post, acme, provider = open_host(store)
    acme.ingest(message("m1"))
    serving = post.serving(lambda turn: None)

    async def warm_up():
        awaited = await botpost.aio.open(store)
        return awaited, await awaited.account("acme")

    awaited, awaited_acme = asyncio.run(warm_up())

    def child():
        calls = [
            lambda: acme.ingest(message("m1")),
            lambda: acme.ingest(message("m2")),
            lambda: post.serve(lambda turn: None),
            lambda: post.backup(f"{store}.backup"),
            lambda: asyncio.run(awaited_acme.ingest(message("m2"))),
            lambda: asyncio.run(awaited.status()),
            post.status,
            post.damage,
            serving.wait,
        ]
        assert [code_of(call) for call in calls] == ["forked"] * len(calls)
        provider.close = os.abort
        post.close()
        asyncio.run(awaited.close())

    sessions = post._db._writer[0].session
    assert fork(child)() == fork(lambda: None)() == 0
    assert acme.ingest(message("m2")).outcome == "accepted"
    assert post._db._writer[0].session == sessions
    asyncio.run(awaited.close())
    post.close()


def a_child_of_a_handler_can_be_terminated(store):
    post, acme, _ = open_host(store)
    stop, exits = threading.Event(), []

    def handler(_turn):
        exits.append(fork(lambda: (signal.raise_signal(signal.SIGTERM), os._exit(0)))())
        stop.set()

    acme.ingest(botpost.Message(conversation="c2", id="m", sender="u1", text="hi", direct=True))
    with post:
        post.serve(handler, stop=stop)
    assert exits == [-signal.SIGTERM]


def a_child_opens_it_afresh_and_outlives_the_parents_close(store):
    post, acme, _ = open_host(store)
    acme.ingest(message("m3"))
    opened, closed = os.pipe(), os.pipe()

    def child():
        _post, acme, _ = open_host(store)
        os.write(opened[1], b".")
        os.read(closed[0], 1)
        acme.ingest(message("m4"))
        os._exit(0)

    wait = fork(child)
    os.close(opened[1])
    os.read(opened[0], 1)
    post.close()
    os.write(closed[1], b".")
    assert wait() == 0
    assert is_stored(store, ["m3", "m4"])


def children_are_forked_while_threads_work(store):
    post, acme, _ = open_host(store)
    stop, numbers, acknowledged = threading.Event(), count(), []

    def work():
        while not stop.wait(0.001):
            acme.ingest(message(number := next(numbers)))
            acknowledged.append(number)
            acme.cursor()

    def child(id):
        open_host(store)[1].ingest(message(id))

    threads = [threading.Thread(target=work, daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    assert [fork(lambda id=id: child(id))() for id in "abc"] == [0] * 3
    assert all(thread.is_alive() for thread in threads)
    stop.set()
    for thread in threads:
        thread.join()
    assert post.damage() == []
    post.close()
    assert is_stored(store, [*"abc", *acknowledged])


def a_child_forked_inside_a_transaction_may_not_use_sqlite(store):
    def child():
        os._exit(code_of(lambda: botpost.open(store)) != "forked")

    def clock():
        if exits == []:
            exits.append(fork(child)())
        return time.time()

    exits = None
    post, acme, _ = open_host(store, clock=clock)
    exits = []
    acme.ingest(message("m5"))
    post.close()
    assert exits == [0] and is_stored(store, ["m5"])


def check(store):
    done = subprocess.run([sys.executable, __file__, store], capture_output=True, timeout=100)
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False), done.stderr.decode()


if __name__ == "__main__":
    inherited_handles_are_refused(sys.argv[1])
    a_child_of_a_handler_can_be_terminated(sys.argv[1])
    a_child_opens_it_afresh_and_outlives_the_parents_close(sys.argv[1])
    children_are_forked_while_threads_work(sys.argv[1])
    if "://" not in sys.argv[1]:
        a_child_forked_inside_a_transaction_may_not_use_sqlite(sys.argv[1])
