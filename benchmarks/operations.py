"""The operations that must not slow down as a store grows.

Each is a generator, given a `Host` on a store from `stores` and a count. It does the untimed work
and yields the calls to time. It is then sent their results, to check them and to tidy up.
"""

from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from secrets import token_hex

from benchmarks import stores

import botpost
from botpost.provider import Accepted
from botpost.testing import ScriptedProvider

FAN_OUT_BOTS = 100


class _Provider(ScriptedProvider):
    def send(self, outgoing, prepared=None):
        return Accepted(token_hex(16))


class Host:
    def __init__(self, post, size):
        self.post = post
        self.account = stores.connect(post, _Provider(stores.ACCOUNT, self_id=stores.SELF_ID))
        post.sweep()  # the first one after opening checks every open timer against the clock
        self.traffic = stores.traffic(token_hex())
        self.backlog = islice(stores.stored(), stores.answered(size), size)

    def text(self):
        return next(self.traffic)["text"]

    def message(self, **fields):
        return botpost.Message(**next(self.traffic) | fields)

    def hold_backlog(self, held):
        for conversation in stores.CONVERSATIONS:
            (self.post.pause if held else self.post.resume)(stores.ACCOUNT, conversation)

    def ask(self, count):
        """One new message in each of `count` conversations, behind the whole backlog."""
        self.hold_backlog(True)
        self.account.ingest_many([self.message(conversation=f"D{n}") for n in range(count)])

    def turns(self, count):
        self.ask(count)
        return [self.post.claim(stores.BOT) for _ in range(count)]

    def queue_replies(self, count):
        for turn in self.turns(count):
            turn.reply(self.text())
            turn.finish()

    def drain(self):
        return list(iter(self.post.dispatch, None))

    def ingest(self, kind, **fields):
        return self.account.ingest(kind(**fields))

    def edit_fields(self, message, version):
        names = "conversation", "id", "sender"
        return {name: message[name] for name in names} | {"text": self.text(), "version": version}


def _all_are(outcome, results):
    assert {result.outcome for result in results} == {outcome}


def first_edit(host, count):
    edits = [host.edit_fields(message, 1) for message in islice(host.backlog, count)]
    _all_are("revised", (yield [partial(host.ingest, botpost.Edit, **edit) for edit in edits]))


def later_edit(host, count, revisions=1_000):
    message = next(host.traffic)
    host.ingest(botpost.Message, **message)
    edits = [host.edit_fields(message, version) for version in range(1, revisions + count)]
    host.account.ingest_many(botpost.Edit(**edit) for edit in edits[:-count])
    calls = [partial(host.ingest, botpost.Edit, **edit) for edit in edits[-count:]]
    _all_are("revised", (yield calls))


def echo(host, count):
    host.queue_replies(count)
    sends = [host.post.show_send(sent.attempt.send) for sent in host.drain()]
    own = partial(host.ingest, botpost.Message, sender=stores.SELF_ID)
    calls = [
        partial(own, conversation=s.conversation, id=s.receipts[0].id, text=s.text) for s in sends
    ]
    assert len(calls) == count
    _all_are("echo", (yield calls))


def reply(host, count):
    turns = host.turns(count)
    _all_are("queued", (yield [partial(turn.reply, host.text()) for turn in turns]))
    for turn in turns:
        turn.finish()
    assert len(host.drain()) == count


def dispatch(host, count):
    host.queue_replies(count)
    sent = yield [host.post.dispatch] * count
    assert [each.state for each in sent] == ["accepted"] * count


def claim_behind_backlog(host, count):
    host.ask(count)
    for turn in (yield [partial(host.post.claim, stores.BOT)] * count):
        assert len(turn.messages) == 1
        turn.finish()


def claim_from_backlog(host, count):
    """Every conversation is topped up first, so that each turn chooses from a full share."""
    share = botpost.Policy().turn_sources
    host.hold_backlog(False)
    host.account.ingest_many(
        host.message(conversation=name) for name in stores.CONVERSATIONS for _ in range(share)
    )
    for turn in (yield [partial(host.post.claim, stores.BOT)] * count):
        assert len({message.sender for message in turn.messages}) == 1
        turn.finish()


def fan_out(host, count):
    bots = [f"listener-{number}" for number in range(FAN_OUT_BOTS)]
    for bot in bots:
        host.post.add_bot(bot)
    host.post.add_channel("hall", humans=["host"], bots=bots)
    for bot in bots:
        host.post.subscribe("hall", bot, "all")
    human = host.post.human("host")
    for published in (yield [partial(human.send, "hall", host.text()) for _ in range(count)]):
        assert len(published.woke) == FAN_OUT_BOTS


OPERATIONS = {
    first_edit: "Edit, on a chain of 1",
    later_edit: "Edit, on a chain of 1,000",
    echo: "Echo",
    reply: "Fenced reply",
    dispatch: "Dispatch",
    claim_behind_backlog: "Claim 1 message behind the backlog",
    claim_from_backlog: "Claim 100 messages of the backlog",
    fan_out: "Channel message to 100 bots",
}


@contextmanager
def entrant(operation, path, size):
    rounds = []

    def check():
        for steps, results in rounds:
            with suppress(StopIteration):
                steps.send(results)
        rounds.clear()

    def prepare(count):
        check()
        steps, results = operation(host, count), []
        calls = next(steps)
        rounds.append((steps, results))
        return lambda: results.extend(call() for call in calls)

    with botpost.open(path) as post:
        host = Host(post, size)
        yield prepare
        check()
