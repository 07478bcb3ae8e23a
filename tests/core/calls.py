"""Every writing call, as a function that arranges a `World` for it and returns the call."""

from functools import partial
from itertools import count

from tests.core.kit import ask, chatter, connect, edit, recall, turn_on

import botpost
from botpost.provider import Accepted, NotSent, Rejected, TextLimit, Unknown
from botpost.testing import VirtualClock


class World:
    """A store with a Channel, and an account that is bridged to it."""

    def __init__(self, path):
        self.path, self.clock, self.tokens = path, VirtualClock(), count()
        self.post = botpost.open(path, clock=self.clock, tokens=lambda: f"k{next(self.tokens)}")
        self.post.add_bot("bob")
        self.post.add_channel("team", humans=["hal"], bots=["ada", "bob"])
        self.post.subscribe("team", "bob", "all")
        can = {"post": "supported", "fetch": "supported", "text": TextLimit(size=16)}
        self.acme, self.provider = connect(self.post, context=True, channel="team", **can)
        self.post.grant_service("acme", conversations="*")

    def close(self):
        self.post.close()

    def turn(self):
        return turn_on(self.post, self.acme, chatter("n1"), ask("m1"), ask("m2"))

    def queued(self):
        turn = self.turn()
        send = turn.reply("done").id
        turn.finish()
        return send

    def attempt(self):
        self.queued()
        return self.acme.next_attempt()

    def unknown(self):
        self.acme.record(attempt := self.attempt(), Unknown("timeout"))
        return attempt

    def parked(self):
        self.post.stop_turn((turn := self.turn()).id)
        return turn.messages[0].id

    def conflict(self):
        self.acme.ingest_many([ask("m1"), edit("m1", "left"), edit("m1", "right")])
        return self.acme.show("c1", "m1").heads[0].revision

    def changed_remotely(self):
        self.queued()
        self.provider.present["c1", "m1"] = [ask("m1", "changed", version=1)]

    def edited_turn(self):
        turn = self.turn()
        self.acme.ingest(edit("m1", "changed"))
        return turn

    def later(self, _arranged=None):
        self.clock.advance(2 * 86_400)
        return self.post

    def after(self, _arranged):
        return self


def own(**fields):
    return chatter("o1", "done", sender="U_ADA", **fields)


MIXED = [ask("m1"), chatter("n1"), edit("m1", "new"), ask("x" * 513), recall("n1"), own()]
CALLS = {
    "message": lambda w: partial(w.acme.ingest, ask("m1")),
    "batch": lambda w: partial(w.acme.ingest_many, MIXED, cursor="one"),
    "history": lambda w: partial(w.acme.ingest, ask("m1"), history=True),
    "early edit": lambda w: partial(w.acme.ingest, edit("m1", "new")),
    "late original": lambda w: partial(
        w.after(w.acme.ingest(edit("m1", "new"))).acme.ingest, ask("m1")
    ),
    "evidence": lambda w: partial(w.after(w.turn()).acme.ingest, ask("m1", "other")),
    "edit of a source": lambda w: partial(w.after(w.queued()).acme.ingest, edit("m1", "new")),
    "retraction": lambda w: partial(w.after(w.queued()).acme.ingest, recall("m1")),
    "echo": lambda w: partial(w.acme.ingest, own(key=w.unknown().outgoing.key)),
    "refresh": lambda w: partial(w.after(w.changed_remotely()).acme.refresh, "c1", "m1"),
    "consume": lambda w: w.acme.consume,
    "release lease": lambda w: w.acme.consume().release,
    "claim": lambda w: w.after(w.acme.ingest_many([chatter("n1"), ask("m1")])).post.claim,
    "claim again": lambda w: partial(w.later(w.turn()).claim, "ada"),
    "reply": lambda w: partial(w.turn().reply, "a reply that takes three parts to send"),
    "channel reply": lambda w: partial(w.after(w.turn()).post.claim("bob").reply, "done"),
    "send": lambda w: partial(w.turn().send, "team", "hi"),
    "post": lambda w: partial(w.turn().post, "acme", "news", "hi"),
    "assign": lambda w: partial(w.turn().assign, reads=["team"]),
    "report": lambda w: partial(w.turn().assign().report, "found"),
    "observe": lambda w: w.edited_turn().observe,
    "renew": lambda w: (w.turn().renew, w.clock.advance(1))[0],
    "finish": lambda w: w.turn().finish,
    "fail": lambda w: w.turn().fail,
    "release": lambda w: w.turn().release,
    "say": lambda w: partial(w.post.human("hal").send, "team", "hi", mentions=["ada"]),
    "attempt": lambda w: w.after(w.queued()).acme.next_attempt,
    "accepted": lambda w: partial(w.acme.record, w.attempt(), Accepted("o1")),
    "not sent": lambda w: partial(w.acme.record, w.attempt(), NotSent("down")),
    "rejected": lambda w: partial(w.acme.record, w.attempt(), Rejected("no")),
    "unknown": lambda w: partial(w.acme.record, w.attempt(), Unknown("timeout")),
    "sweep": lambda w: w.later((w.attempt(), w.acme.ingest(own()), w.post.claim("bob"))).sweep,
    "confirm": lambda w: partial(w.post.confirm, w.unknown().send),
    "resend": lambda w: partial(w.post.resend, w.unknown().send),
    "abandon": lambda w: partial(w.post.abandon, w.unknown().send),
    "choose head": lambda w: partial(w.post.choose_head, w.conflict()),
    "requeue": lambda w: partial(w.post.requeue, w.parked(), bot="ada"),
    "dismiss": lambda w: partial(w.post.dismiss, w.parked(), bot="ada"),
    "new root": lambda w: partial(w.post.new_root, w.turn().send("team", "hi").id),
    "stop turn": lambda w: partial(w.post.stop_turn, w.turn().id),
    "grant": lambda w: partial(w.post.grant, "acme", conversations=["c1", "c2"]),
    "grant service": lambda w: partial(w.post.grant_service, "acme", conversations=["c1"]),
    "revoke": lambda w: partial(w.after(w.queued()).post.revoke, "acme"),
    "restore": lambda w: partial(w.after(w.post.revoke("acme")).post.restore, "acme"),
    "deactivate": lambda w: partial(w.post.deactivate_bot, "ada"),
    "activate": lambda w: partial(w.after(w.post.deactivate_bot("ada")).post.activate_bot, "ada"),
    "disable": lambda w: partial(w.post.disable_account, "acme"),
    "enable": lambda w: partial(
        w.after(w.post.disable_account("acme")).post.enable_account, "acme"
    ),
    "pause": lambda w: partial(w.post.pause, "acme", "c1"),
    "resume": lambda w: w.after(w.post.pause()).post.resume,
    "bot": lambda w: partial(w.post.add_bot, "cy"),
    "human": lambda w: partial(w.post.human, "eve"),
    "account": lambda w: partial(
        w.after(w.post.disconnect("acme")).post.add_account, "acme", bot="ada", self_id="U_NEW"
    ),
    "defer": lambda w: partial(w.turn().defer, 30),
    "fail after answer": lambda w: (turn := w.turn(), turn.reply("done"))[0].fail,
    "claim changed": lambda w: partial(w.later(w.edited_turn()).claim, "ada"),
    "cut off": lambda w: partial(w.acme.ingest, botpost.CutOff(code="kicked")),
    "clear": lambda w: partial(w.after(w.acme.ingest(ask("x" * 513))).post.clear, 1),
    "end replay": lambda w: w.after(w.post.assume_restored()).post.end_replay,
    "map sender": lambda w: partial(w.post.map_sender, "acme", "u1", human="eve"),
    "channel": lambda w: partial(w.post.add_channel, "new", humans=["eve"], bots=["ada"]),
    "leave": lambda w: partial(w.post.leave, "team", "bob"),
    "join": lambda w: partial(w.after(w.post.human("eve")).post.join, "team", "eve"),
    "subscribe": lambda w: partial(w.post.subscribe, "team", "ada", "all"),
    "wake policy": lambda w: partial(w.post.set_wake_policy, "ada", botpost.WakePolicy()),
    "trigger": lambda w: partial(w.post.add_trigger, "ada", botpost.Trigger(name="t")),
    "remove trigger": lambda w: partial(
        w.after(w.post.add_trigger("ada", botpost.Trigger(name="t"))).post.remove_trigger,
        "ada",
        "t",
    ),
    "purge": lambda w: partial(w.post.purge, w.turn().messages[0].id),
}
