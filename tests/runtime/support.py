import asyncio
from queue import Empty, SimpleQueue

import pytest

import botpost
from botpost.testing import ScriptedProvider

QUICK = botpost.Policy(turn_retry_seconds=0.01, backoff_seconds=0.01)


def message(id="m1", text="hello", conversation="C1", **fields):
    fields = {"sender": "U7", "direct": True} | fields
    return botpost.Message(conversation=conversation, id=id, text=text, **fields)


def edit(text, id="m1", version=1):
    return botpost.Edit(conversation="C1", id=id, sender="U7", text=text, version=version)


def recall(id="m1"):
    return botpost.Retraction(conversation="C1", id=id)


def echo(turn):
    turn.reply(" ".join(source.text for source in turn.messages))


def texts(provider):
    return [outgoing.text for outgoing in provider.sent]


def states(post):
    return [send.state for send in post.outbox()]


def rules(post):
    """The name of each rule that fires from now on."""
    fired = []
    post.listen(lambda commit: fired.extend(step.rule for step in commit.steps))
    return fired


def as_async(handler):
    async def run(turn):
        assert isinstance(turn, botpost.aio.Turn)
        return await asyncio.to_thread(handler, turn.sync)

    return run


either_kind = pytest.mark.parametrize("kind", [lambda h: h, as_async], ids=["plain", "async"])


class Polled(ScriptedProvider):
    """An exclusive account. `listen` delivers, or raises, what is put in `incoming`."""

    def __init__(self, name="acme"):
        super().__init__(name, capabilities=botpost.Capabilities(exclusive=True))
        self.incoming = SimpleQueue()
        self.listens = self.listening = 0

    def listen(self, intake, stop):
        self.listens += 1
        self.listening += 1
        try:
            while not stop.is_set():
                try:
                    event = self.incoming.get(timeout=0.01)
                except Empty:
                    continue
                if isinstance(event, Exception):
                    raise event
                intake.ingest_many([event])
        finally:
            self.listening -= 1
