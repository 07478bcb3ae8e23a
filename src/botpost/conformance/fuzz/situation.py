"""One message, with all that can befall it, for moves that steer it into a rare situation.

A rule that needs five particular steps in a row is out of reach of independent moves. A drill
only steers: whatever it plays, the judge decides what should have happened.
"""

from collections.abc import Callable
from functools import partial

from botpost.conformance.fuzz.generator import ANSWERS, Generator, Line, Lines
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.oracle.world import Send

Stage = list[Callable[[], Lines]]


class Situation:
    def __init__(self, p: Generator, **fields: object) -> None:
        self.p, self.w, self.account = p, p.world, p.account()
        self.bot, self.via = {"bot": self.account.bot.name}, {"account": self.account.name}
        self.place = self.via | {
            "conversation": p.new_id() if p.chance(0.8) else p.conversations[0]
        }
        self.about = self.place | {"id": p.new_id()}
        self.original: Line = {
            "do": "message",
            **self.about,
            "text": "one",
            "direct": True,
            **fields,
        }
        self.version, self.nth, self.out = 0, len(self.w.sends) + 1, f"out {p.new_id()}"

    @property
    def send(self) -> Send | None:
        return self.w.sends[self.nth - 1] if self.w.sends[self.nth - 1 :] else None

    def run(self, *stages: Stage) -> Lines:
        """One random choice from each stage."""
        for choices in stages:
            yield from self.p.any(*choices)()

    def able(self, **capabilities: object) -> Lines:
        line = self.p.declared[self.account.name]
        if any(self.account.can.get(name) != value for name, value in capabilities.items()):
            yield line | {"capabilities": self.account.can | capabilities}

    def wait(self, seconds: float) -> Lines:
        yield {"do": "wait", "seconds": max(seconds, 0)}

    def nothing(self) -> Lines:
        yield from ()

    # The message.

    def arrive(self) -> Lines:
        yield from providers.deliver(self.p, self.original)

    def arrive_in_company(self) -> Lines:
        """So that one reply answers two sources."""
        yield from self.arrive()
        yield from self.p.some([self.original | {"id": self.p.new_id(), "text": "and this"}], 0.4)

    def edit(self, rise: int = 1, **fields: object) -> Lines:
        self.version += rise
        marker = {"version": self.version, "at": self.version, "text": f"v{len(self.p.delivered)}"}
        line: Line = {"do": "edit", **self.about, **marker}
        if not self.original["direct"]:  # only the first live one of these admits it
            line |= {"mentions": [self.account.self_id], "history": self.p.chance(0.6)}
        yield from providers.deliver(self.p, line | fields)

    def conflict(self) -> Lines:
        yield from self.edit()
        yield from self.edit(0)

    def converge(self) -> Lines:
        """An edit that nothing orders is met by an equal, which outranks their rival."""
        yield from self.edit(text="same", tiebreak=None)
        yield from self.edit(0, tiebreak="a")
        yield from self.edit(0, text="same", tiebreak="b")

    def restate(self) -> Lines:
        yield from self.edit(text="same")
        yield from self.edit(self.p.any(-1, 0, 1), text="same", tiebreak="z")

    def retract(self) -> Lines:
        yield from providers.deliver(self.p, {"do": "retract", **self.about})

    def purge(self) -> Lines:
        yield {"do": "purge", **self.about}

    def refresh(self) -> Lines:
        yield from self.able(fetch="supported")
        marker = self.p.any(None, 0, self.version, self.version + 1)
        copy = {"text": self.p.any("one", "two"), "version": marker, "edited_at": marker}
        yield self.original | {"do": "present"} | copy
        yield {"do": "refresh", **self.about}

    def withdraw(self) -> Lines:
        """An edit comes and goes. It may have clashed, cleared a conflict or changed nothing."""
        name = f"rev {len(self.p.delivered)}"
        yield from self.edit(self.p.any(0, 1), revision_id=name, **self.p.any({}, {"text": "one"}))
        yield from self.run([self.nothing, self.nothing, self.claim])
        yield from providers.deliver(self.p, {"do": "retract", **self.place, "id": name})

    def mention(self) -> Lines:
        return self.edit(mentions=[self.account.self_id])

    def mention_from_history(self) -> Lines:
        yield from self.edit(mentions=[self.account.self_id], history=True)
        yield {name: value for name, value in self.p.delivered[-1].items() if name != "history"}

    def choose(self) -> Lines:
        text = self.p.any("other", self.p.delivered[-1].get("text", "one"))
        yield {"do": "resolve", **self.about, "text": text}

    def changes(self) -> Stage:
        return [self.edit, self.conflict, self.retract]

    # Its turn.

    def claim(self) -> Lines:
        for _ in range(3):
            turn = self.w.latest.get(self.account.bot.name)
            if turn and turn.state == "running" and self.w.now < turn.due:
                if any(source.id == self.about["id"] for source in turn.sources):
                    return
                yield {"do": "finish", **self.bot}
            yield {"do": "turn", **self.bot}

    def reply(self, text: str = "done") -> Lines:
        yield from providers.lease(self.p, self.account)
        yield {"do": "reply", **self.bot, "text": text}

    def answer(self, text: str = "done") -> Lines:
        yield from self.claim()
        yield from self.reply(text)
        yield {"do": "finish", **self.bot}

    def follow(self) -> None:
        """Go on with a new message of the same conversation."""
        self.about, self.nth = self.place | {"id": self.p.new_id()}, len(self.w.sends) + 1
        self.original = self.original | self.about | {"direct": True}

    def park(self) -> Lines:
        yield from self.claim()
        yield {"do": "stop", **self.bot}

    def file_away(self) -> Lines:
        policy = {"do": "wake_policy", **self.bot}
        quiet = self.p.any(["direct"], ["direct", "mention"])
        yield policy | {"policy": dict.fromkeys(quiet, self.p.any("never", "digest"))}
        yield from self.run([self.arrive], [self.nothing, self.mention])
        yield policy | {"policy": {}}

    def restore_backup(self) -> Lines:
        yield from ({"do": "restore_backup"}, {"do": "pause", "on": False})
        yield from ({"do": "restore", "account": account.name} for account in self.w.declared)

    def decide(self) -> Lines:
        yield {"do": self.p.any("requeue", "dismiss", "new_root"), **self.about}

    # Its reply.

    def attempt(self, provider: str | None = None, step: str = "dispatch") -> Lines:
        line: Line = {"do": step, **self.via} if step == "begin" else {"do": step}
        answer = {
            "provider": provider or self.p.any(*ANSWERS[:-1]),
            "id": f"{self.out} {self.w.now}",
        }
        before = self.send and (self.send.attempts, self.send.state)
        if self.send and self.send.due and self.send.due > self.w.now:
            yield from self.wait(self.send.due - self.w.now)
        for _ in range(3):
            if (
                self.send
                and self.send.due is not None
                and before == (self.send.attempts, self.send.state)
            ):
                yield from providers.lease(self.p, self.account)
                yield line | (answer if step == "dispatch" else {})

    def begin(self) -> Lines:
        return self.attempt(step="begin")

    def sent(self) -> Lines:
        yield from self.answer()
        yield from self.attempt("accepted")

    def exhaust(self) -> Lines:
        for _ in range(min(self.w.policy.send_tries or 3, 8)):
            yield from self.attempt("not-sent")

    def expire(self) -> Lines:
        return self.wait(self.w.policy.send_expiry_seconds)

    def overtake(self) -> Lines:
        yield from self.wait(self.w.policy.attempt_seconds)
        yield from self.run([partial(self.resolve, "resend")], [self.begin])

    def in_flight(self, meanwhile: Callable[[], Lines]) -> Lines:
        yield from self.begin()
        attempt = len(self.w.begun) or 1
        yield from meanwhile()
        yield {
            "do": "record",
            "attempt": attempt,
            "provider": self.p.any("accepted", *ANSWERS[2:5] * 2),
        }

    def interrupt(self) -> Lines:
        """Authority ends, and is back before the next attempt."""
        declared = self.p.declared[self.account.name]
        named = self.p.any(self.via, self.place)
        revoke: list[Line] = [{"do": "revoke", **named}, {"do": "restore", **named}]
        moved = declared | {"capabilities": dict(self.account.can)}
        suspend: list[Line] = [
            moved | {"self": declared["self"] + "x"},
            moved,
            {"do": "restore", **self.via},
        ]
        yield from suspend if self.p.chance(0.3) else revoke
        yield from self.attempt()

    def lose_lease(self) -> Lines:
        yield from self.able(exclusive=True)
        yield from self.wait(self.w.policy.consumer_lease_seconds)
        yield {"do": "begin", **self.via}

    def resolve(self, decision: str) -> Lines:
        yield {"do": "resolve", "intent": self.nth, "as": decision}

    def echo(self, part: int | None = None) -> Lines:
        key = {"key_of": self.nth, "part": part or (self.send.done + 1 if self.send else 1)}
        line = {"do": "message", **self.place, "id": self.out, "sender": self.account.self_id}
        yield from providers.deliver(self.p, line | key)

    def meanwhile(self, off: Line, on: Line, action: Callable[[], Lines]) -> Lines:
        yield off
        yield from action()
        yield on

    def barred(self, action: Callable[[], Lines]) -> Lines:
        """The action meets a revoked Grant, a deactivated bot or a lost capability."""
        declared, switch = self.p.declared[self.account.name], {"do": "switch", "what": "bot"}
        able = declared | {"capabilities": dict(self.account.can)}
        lost = dict.fromkeys(("reply", "files"), "permission-missing")
        pairs: tuple[tuple[Line, Line], ...] = (
            ({"do": "revoke", **self.via}, {"do": "restore", **self.via}),
            (switch | self.bot | {"on": False}, switch | self.bot | {"on": True}),
            (able | {"capabilities": self.account.can | lost}, able),
            (able | {"capabilities": self.account.can | {"exclusive": True}}, able),
        )
        yield from self.meanwhile(*self.p.any(*pairs), action)
