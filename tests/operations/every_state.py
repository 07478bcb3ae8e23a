"""Builds a store with a row in every state: `python -m tests.operations.every_state`.

That writes the fixture of the current format. Once a format is released its fixture is never
rebuilt, and every later release must open it. All text begins with `secret`, so that tests can
look for it in logs and files.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from botpost.conformance.stage import Stage
from botpost.conformance.steps import parse
from botpost.store import migrate

FIXTURES = Path(__file__).with_name("fixtures")
DAY = 86_400
FILE = {"id": "F1", "name": "secret.txt", "size": 3}


def player(stage):
    def do(step, /, **fields):
        result = parse({"do": step, **fields}).run(stage)
        assert result.get("outcome") != "refused", (step, fields, result)
        return result

    return do


class Script:
    """Each case has a conversation and a message of its own, both named after it."""

    def __init__(self, stage):
        self.do = player(stage)

    def message(self, case, **fields):
        fields = {"id": case, "text": f"secret {case}", "direct": True} | fields
        self.do("message", conversation=case, **fields)

    def edit(self, case, text, **fields):
        self.do("edit", conversation=case, id=case, text=f"secret {text}", **fields)

    def turn(self, case, **fields):
        self.message(case, **fields)
        assert self.do("turn")["texts"] == [f"secret {case}"]

    def reply(self, case, provider=None, **fields):
        self.turn(case, **fields)
        self.do("reply", text=f"secret reply to {case}")
        self.do("finish")
        if provider:
            assert self.do("dispatch", provider=provider, id=f"sent-{case}")["sent"]

    def cast(self):
        do = self.do
        do("policy", policy={"hop_limit": 2})
        for bot in ("ada", "bob", "cy"):
            do("bot", bot=bot)
        do("account", account="acme", context=True, self="U_ADA")
        silent = {"fetch": "supported", "edits": "unsupported"}
        do("account", account="silent", capabilities=silent, self="U_SILENT")
        do("channel", channel="team", humans=["hana"], bots=["ada", "bob", "cy"])

    def yesterday(self):
        self.reply("expired")
        self.message("echo-expired", sender="U_ADA")
        self.do("wait", seconds=DAY + 1)

    def sends(self):
        do = self.do
        self.message("accepted", id="settled", direct=False)
        self.reply("accepted", "accepted")
        self.message("accepted", id="sent-accepted", sender="U_ADA")
        self.reply("amended", "accepted")
        self.edit("amended", "too late", version=1)
        self.reply("failed", "rejected")
        self.reply("unknown", "timeout")
        self.reply("abandoned")
        do("resolve", intent=len(do("outbox")["states"]), **{"as": "abandon"})
        self.reply("source-revised")
        do("retract", conversation="source-revised", id="source-revised")
        self.reply("grant-revoked")
        do("grant", conversation="grant-revoked")
        do("revoke", conversation="grant-revoked")
        do("dispatch")
        self.message("grant-revoked", id="rejected")

    def revisions(self):
        self.message("conflict")
        self.edit("conflict", "one", version=1)
        self.edit("conflict", "other", version=1)
        self.message("conflict", text="secret evidence")
        self.edit("unresolved", "early", version=1, mentions=["U_ADA"])
        self.do("retract", conversation="tombstone", id="tombstone")
        self.message("purged")
        self.do("purge", conversation="purged", id="purged")
        self.message("echo-unmatched", sender="U_ADA")
        self.message("context", direct=False)
        self.message("discarded", direct=False, at=-30 * DAY)

    def causation(self):
        do = self.do
        do("say", human="hana", channel="team", text="secret question", mentions=["ada"])
        for bot, to in (("ada", "bob"), ("bob", "cy"), ("cy", "ada")):
            do("turn", bot=bot)
            do("send", bot=bot, channel="team", text=f"secret for {to}", mentions=[to])
            do("finish", bot=bot)

    def turns(self):
        do = self.do
        self.turn("parked")
        for _ in range(2):
            do("finish", failed=True)
            do("wait", seconds=50)
            do("turn")
        do("finish", failed=True)
        self.turn("stopped")
        do("stop")
        self.turn("spent")
        do("retract", conversation="spent", id="spent")
        do("finish", failed=True)
        do("wake_policy", policy={"direct": "never"})
        self.message("filed")
        do("wake_policy", policy={})

    def grants(self):
        do = self.do
        do("revoke", conversation="barred")
        do("revoke", conversation="lifted")
        do("restore", conversation="lifted")
        do("account", account="moved", self="U_OLD")
        do("account", account="moved", self="U_NEW")
        do("workspace", bot="bob", write=False)
        do("workspace", bot="cy")
        do("workspace", bot="cy", **{"as": "revoke"})

    def open_work(self):
        do = self.do
        do("present", account="silent", conversation="held", id="held", text="secret held")
        self.reply("held", account="silent")
        do("present", account="silent", conversation="held", id="held", fetch="fails")
        do("dispatch")
        self.reply("in-flight")
        do("begin")
        self.turn("retrying")
        do("finish", failed=True)
        self.turn("running", files=[FILE, FILE | {"id": "F2"}])
        do("save", file="F1")
        do("save", file="F2", provider="crash")
        self.message("waiting")
        do("pause", conversation="waiting")


def populate(stage):
    script = Script(stage)
    script.cast()
    script.yesterday()
    script.sends()
    script.revisions()
    script.causation()
    script.turns()
    script.grants()
    script.open_work()


def build(path):
    path.unlink(missing_ok=True)
    with closing(Stage(path)) as stage:
        populate(stage)
    with closing(sqlite3.connect(path)) as raw:
        # The stage's temporary folders mean nothing on another machine.
        raw.executescript(
            "UPDATE store SET files = NULL; UPDATE workspace SET folder = '/srv/bots/' || bot;"
            "UPDATE journal SET detail = 'workspace' WHERE detail LIKE '%/workspace-%'; VACUUM"
        )


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    build(FIXTURES / f"format-{migrate.revisions()[-1]}.sqlite")
