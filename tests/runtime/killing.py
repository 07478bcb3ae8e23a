"""Real host processes on one store, killed at random, and judged by the platform's own log.

    python -m tests.runtime.killing STORE --hosts 4 --messages 5000 --kills 200

STORE is the path of a new file, or the postgresql:// URL of an empty database.
"""

import argparse
import json
import logging
import multiprocessing
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.runtime.chat_platform import ACCOUNTS, Adapter, Platform

import botpost

POISON = "poison"


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    """How the messages ended, and how many hosts were killed."""
    faults: list[str] = field(default_factory=list)


def policy(lease_seconds):
    leases = ("consumer_lease_seconds", "turn_lease_seconds", "attempt_seconds")
    waits = {"turn_retry_seconds": 0.02, "backoff_seconds": 0.02}
    return botpost.Policy(**dict.fromkeys(leases, lease_seconds), **waits)


def host(store, log, lease_seconds, awaited, ready):
    logging.basicConfig(filename=Path(log).with_suffix(".log"), format="%(process)d %(message)s")
    platform = Platform(log)

    def body(turn):
        if any(source.text == POISON for source in turn.messages) or random.random() < 0.02:
            raise RuntimeError
        time.sleep(random.uniform(0, 0.03))
        read = {source.native_id: source.text for source in turn.messages}
        return json.dumps({"read": read, "mark": platform.mark()})

    async def answer_awaited(turn):
        await turn.reply(body(turn))

    with botpost.open(store, policy=policy(lease_seconds)) as post:
        post.add_bot("ada")
        post.connect(Adapter(platform, "polled"), bot="ada", conversations="*")
        account = post.connect(pushed := Adapter(platform, "pushed"), bot="ada", conversations="*")
        threading.Thread(target=pushed.push, args=(account,), daemon=True).start()
        ready.send(True)
        post.serve(
            answer_awaited if awaited else lambda turn: turn.reply(body(turn)), concurrency=8
        )


class Hosts:
    """They fork from a server that has botpost imported, so that a restart is quick."""

    def __init__(self, count, *arguments):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["botpost", "botpost.store.migrate"])
        self._arguments, self._pipes = arguments, {}
        self.running = [self._start(number) for number in range(count)]

    def _start(self, number):
        self._pipes[number], ready = self._context.Pipe(duplex=False)
        process = self._context.Process(target=host, args=(*self._arguments, number % 2, ready))
        with ready:
            process.start()
        return process

    def serving(self):
        for process in self.running:
            assert process.is_alive(), f"host {process.pid} died by itself: {process.exitcode}"
        return [number for number, pipe in self._pipes.items() if pipe.poll()]

    def replace(self, number):
        self.running[number].kill()
        self.running[number].join()
        self._pipes[number].close()
        self.running[number] = self._start(number)

    def close(self):
        for process in self.running:
            process.terminate()
        for process in self.running:
            process.join(30)
            process.kill()


def speak(platform, rng, number, conversations, said):
    """Publish a new message, and sometimes edit or recall a recent one."""
    place = rng.choice(ACCOUNTS), f"C{rng.randrange(conversations)}"
    poisoned = number % 100 == 50
    said.append((place[0], "poisoned" if poisoned else place[1], f"m{number}"))
    platform.publish(*said[-1], "message", POISON if poisoned else f"text {number}")
    if (roll := rng.random()) < 0.25 and not poisoned:
        platform.publish(*rng.choice(said[-4:]), "edit", f"edit {number}", version=number + 1)
    elif roll > 0.93:
        platform.publish(*rng.choice(said[-4:]), "recall")


def run(
    store,
    folder,
    *,
    hosts=3,
    messages=150,
    kills=8,
    conversations=8,
    per_second=100,
    lease_seconds=1,
    settle_seconds=60,
    seed=0,
):
    """`folder` takes the platform's file and the hosts' log. `seed` fixes the traffic only."""
    log, rng, said, killed = Path(folder) / "platform.db", random.Random(seed), [], 0
    with (
        closing(Platform(log)) as platform,
        botpost.open(store, policy=policy(lease_seconds)) as post,
    ):
        platform.create()
        with closing(Hosts(hosts, str(store), str(log), lease_seconds)) as fleet:
            _until(lambda: len(fleet.serving()) == hosts, settle_seconds)
            for number in range(messages):
                speak(platform, rng, number, conversations, said)
                time.sleep(rng.uniform(0, 2 / per_second))
                while killed < kills * (number + 1) // messages:
                    serving = _until(fleet.serving, settle_seconds)
                    fleet.replace(serving[int(rng.random() * len(serving))])
                    killed += 1
            _until(lambda: fleet.serving() and _settled(post, platform), settle_seconds)
        report = audit(post, platform)
    report.counts["kills"] = killed
    return report


def _until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


def _settled(post, platform):
    if platform.unacknowledged() or any(h.waiting or h.pending for h in post.health()):
        return False
    return not any(fault.startswith("unaccounted") for fault in audit(post, platform).faults)


def _sends(post):
    after = 0
    while page := post.outbox(after=after):
        yield from page
        after = page[-1].id


def audit(post, platform):
    report, sends = Report(), list(_sends(post))
    posts = platform.run("SELECT * FROM posts")
    answers, deliveries = defaultdict(list), defaultdict(list)
    for row in posts:
        for id, text in json.loads(row["body"])["read"].items():
            answers[row["account"], row["conversation"], id].append((text, row["mark"]))
    for row in platform.run("SELECT * FROM feed LEFT JOIN acks USING (seq) WHERE kind != 'echo'"):
        deliveries[row["account"], row["conversation"], row["id"]].append(row)

    posted = {row["key"] for row in posts}
    for send in sends:
        if send.state != "unknown" and (send.state == "accepted") != (send.keys[0] in posted):
            report.faults.append(f"misrecorded: send {send.id} is {send.state}")
    ends = {source: "unknown" for s in sends if s.state == "unknown" for source in s.sources}
    ends |= {
        end.id: "parked" for end in post.status(limit=10_000).dead_ends if end.kind == "parked"
    }
    accounts = {name: post.account(name) for name in ACCOUNTS}
    for name, rows in deliveries.items():
        shown = _show(accounts[name[0]], *name[1:])
        end = "answered" if answers[name] else ends.get(shown and shown.id)
        end = end or ("withdrawn" if any(row["kind"] == "recall" for row in rows) else None)
        report.counts[end or "unaccounted"] += 1
        report.faults += [f"{fault}: {name}" for fault in _faults(rows, shown, answers[name], end)]
    report.counts["unknown sends"] = sum(send.state == "unknown" for send in sends)
    return report


def _show(account, conversation, id):
    try:
        return account.show(conversation, id)
    except botpost.Refused as refusal:
        if refusal.code != "not-found":
            raise
        return None


def _faults(rows, shown, answers, end):
    if end is None:
        yield "unaccounted"
    if len(answers) > 1:
        yield "answered twice"
    # A recall outranks every edit, and its text is None.
    ranks = {row["text"]: float("inf") if row["text"] is None else row["version"] for row in rows}
    acknowledged = [row for row in rows if row["mark"]]
    newest = max((ranks[row["text"]] for row in acknowledged), default=None)
    if newest is not None and (shown is None or shown.id is None or ranks[shown.text] < newest):
        yield "lost after its acknowledgement"
    for text, mark in answers:
        if any(row["mark"] <= mark and ranks[row["text"]] > ranks[text] for row in acknowledged):
            yield "stale reply"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    for option, default in run.__kwdefaults__.items():
        parser.add_argument(f"--{option.replace('_', '-')}", type=int, default=default)
    with TemporaryDirectory() as scratch:
        result = run(folder=scratch, **vars(parser.parse_args()))
    print(dict(result.counts), *result.faults, sep="\n")
    raise SystemExit(bool(result.faults))
