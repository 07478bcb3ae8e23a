"""Moves that walk one message into a rare situation, and then let random troubles meet there.

A rule that needs five particular steps in a row is out of reach of independent moves. A drill
only steers: whatever it plays, the judge decides what should have happened.
"""

from collections.abc import Callable

from botpost.conformance.fuzz.moves import providers
from botpost.conformance.fuzz.player import ANSWERS, Line, Lines, Player, move
from botpost.conformance.oracle.world import Send

_LONG = "several words, and " * 2 + "more"


class Drill:
    def __init__(self, p: Player, **fields: object) -> None:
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

    def run(self, *stages: list[Callable[[], Lines]]) -> Lines:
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

    def edit(self, rise: int = 1, **fields: object) -> Lines:
        self.version += rise
        marker = {"version": self.version, "at": self.version, "text": f"v{len(self.p.delivered)}"}
        yield from providers.deliver(self.p, {"do": "edit", **self.about, **marker, **fields})

    def conflict(self) -> Lines:
        yield from self.edit()
        yield from self.edit(0)

    def converge(self) -> Lines:
        """An edit that nothing orders is met by an equal, which outranks their rival."""
        yield from self.edit(text="same", tiebreak=None)
        yield from self.edit(0, tiebreak="a")
        yield from self.edit(0, text="same", tiebreak="b")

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

    def changes(self) -> list[Callable[[], Lines]]:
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

    def resolve(self, decision: str) -> Lines:
        yield {"do": "resolve", "intent": self.nth, "as": decision}

    def echo(self) -> Lines:
        key = {"key_of": self.nth, "part": self.send.done + 1 if self.send else 1}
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


@move("outbox", 0.45)
def troubled_send(p: Player) -> Lines:
    d, past = Drill(p), p.any("clean", "retried", "doubtful", "resent", "partial")
    needs: Line = {"idempotency_seconds": p.any(0, 600, 600)} if past == "doubtful" else {}
    needs |= {"text": {"size": 16}} if past == "partial" or p.chance(0.2) else {}
    yield from d.able(edits="supported", **needs)
    yield from d.arrive()
    yield from d.answer(_LONG if "text" in needs else "done")
    if past != "clean":
        yield from d.attempt({"retried": "not-sent", "partial": "accepted"}.get(past, "timeout"))
    if past == "resent":
        yield from d.resolve("resend")

    def exhaust() -> Lines:
        for _ in range(p.world.policy.send_tries):
            yield from d.attempt("not-sent")

    def in_flight() -> Lines:
        yield from d.attempt(step="begin")
        attempt, stage = len(p.world.begun), [*d.changes(), d.echo, overtake]
        yield from d.run(stage)
        yield {
            "do": "record",
            "attempt": attempt or 1,
            "provider": p.any(*ANSWERS[2:5], "accepted"),
        }

    def overtake() -> Lines:
        yield from d.wait(p.world.policy.attempt_seconds)
        yield from d.resolve("resend")
        yield from d.attempt(step="begin")

    def barred() -> Lines:
        yield from p.some([{"do": "wait", "seconds": 1}])
        yield from d.barred(lambda: d.run([d.nothing, d.edit], [lambda: d.attempt(step="begin")]))

    def changed_unleased() -> Lines:
        yield from d.able(exclusive=True)
        yield from d.wait(p.world.policy.consumer_lease_seconds)
        yield from d.run([d.edit, d.conflict])

    def doubt_and_change() -> Lines:
        yield from d.attempt(step="begin")
        yield from d.run(d.changes())
        yield {"do": "record", "provider": p.any("not-sent", "rejected")}

    def expire() -> Lines:
        yield from d.wait(p.world.policy.send_expiry_seconds)

    def abandon() -> Lines:
        return d.resolve("abandon")

    def resend() -> Lines:
        return d.resolve("resend")

    def answer_anew() -> Lines:
        yield from d.edit()
        yield from d.answer()
        yield from resend()

    troubles = [*d.changes(), d.attempt, d.attempt, exhaust, in_flight, in_flight, barred, barred]
    sequels = [
        d.echo,
        d.echo,
        d.attempt,
        resend,
        answer_anew,
        lambda: d.resolve("confirm"),
        abandon,
    ]
    yield from d.run(
        [*troubles, expire, abandon, changed_unleased, doubt_and_change],
        sequels,
        [d.nothing, *troubles, d.echo],
    )


@move("provider", 0.4)
def troubled_message(p: Player) -> Lines:
    d = Drill(p, **p.any({}, {}, {"direct": False}))

    def park() -> Lines:
        yield from d.claim()
        yield {"do": "stop", **d.bot}

    def restored() -> Lines:
        yield from ({"do": "restore_backup"}, {"do": "pause", "on": False})
        yield from ({"do": "restore", "account": account.name} for account in p.world.declared)

    def file_it() -> Lines:
        policy = {"do": "wake_policy", **d.bot}
        quiet = policy | {"policy": dict.fromkeys(("direct", "mention"), p.any("never", "digest"))}
        yield from d.meanwhile(quiet, policy | {"policy": {}}, lambda: d.run([d.arrive, mention]))

    def mention() -> Lines:
        return d.edit(mentions=[d.account.self_id])

    def sent() -> Lines:
        yield from d.answer()
        yield from d.attempt("accepted")

    def next_turn() -> Lines:
        other = Drill(p)
        other.account, other.bot, other.via, other.place = d.account, d.bot, d.via, d.place
        other.about = d.place | {"id": other.about["id"]}
        other.original |= other.about
        yield from other.arrive()
        yield from other.answer()
        yield from other.run(
            [other.nothing, other.nothing, d.edit], [lambda: other.attempt("accepted")]
        )

    def age() -> Lines:
        yield from d.wait(p.world.policy.context_kept_seconds + 1)
        yield from next_turn()

    def parked_in_conflict() -> Lines:
        yield from d.run([d.conflict], [restored], [d.decide])

    def withdraw() -> Lines:
        yield from d.conflict()
        yield from d.edit(revision_id=(name := f"rev {p.new_id()}"))
        yield {"do": "retract", **d.place, "id": name}

    changes = [*d.changes(), parked_in_conflict, withdraw, d.conflict, d.converge, mention, d.purge]
    sequels = [d.decide, d.decide, d.reply, d.arrive, d.refresh, d.refresh, file_it, next_turn]
    yield from d.run([d.arrive, d.arrive, file_it], [d.nothing, d.claim, park, sent], changes)
    yield from d.run([*sequels, age, restored, *changes], sequels)


@move("provider", 0.2)
def overtaken_receipt(p: Player) -> Lines:
    """Our output is revised, answered or seen elsewhere before or after its receipt comes."""
    d, other = Drill(p), p.account()
    yield from d.arrive()
    yield from d.answer()
    yield from d.attempt(step="begin")
    ours = {"sender": d.account.self_id}
    d.about = d.place | {"id": d.out}
    heard = d.original | d.about
    answer = heard | {"id": p.new_id(), "reply_to": d.out, "direct": False}
    stories: list[list[Line]] = [
        [{"do": "edit", **d.about, **ours, "version": 1, "text": text} for text in ("a", "b")],
        [{"do": "edit", **d.about, **ours, "version": 1}], [{"do": "retract", **d.about}], [heard],
        [heard | ours], [heard | ours | {"account": other.name}], [answer],
        [answer, {"do": "retract", **d.place, "id": answer["id"]}],
    ]  # fmt: skip
    receipt: list[Line] = [{"do": "record", "id": d.out}]
    for story in p.random.sample([receipt, *p.random.sample(stories, 2)], 3):
        yield from story


@move("bot", 0.12)
def ping_pong(p: Player) -> Lines:
    """A foreign bot answers everything, up to the hop limit."""
    d = Drill(p, from_bot=True)
    for _ in range(min(p.world.policy.hop_limit, 8) // 2 + 1):
        yield from d.arrive()
        yield from d.answer()
        yield from d.attempt("accepted")
        d.about, d.nth = d.place | {"id": p.new_id()}, len(p.world.sends) + 1
        d.original = d.original | d.about
    yield from d.arrive()
    yield from d.run([d.nothing, *d.changes()], [d.decide])


@move("bot", 0.3)
def troubled_file(p: Player) -> Lines:
    size = p.any(5, 5, 5, 20)
    d = Drill(p, files=[{"id": "f1", "name": "a.txt", "size": size}])
    file = {**d.place, "of": d.about["id"], "file": "f1"}

    def acquire() -> Lines:
        again = {"do": "download", **file}
        during = p.any([], [], [again], [{"do": "wait", "seconds": 60}, again])
        yield p.any({"do": "save", **d.bot, **file}, again) | {"during": during}

    def send_result() -> Lines:
        yield {"do": "import", **d.bot, "path": "r1", "size": p.any(0, 4, size, size)}
        yield {"do": "reply", **d.bot, "selection": "r1"}

    def change_workspace() -> Lines:
        for action in p.any(["withhold"], ["grant"], ["grant", "revoke"]):
            yield {"do": "workspace", **d.bot, "as": action, "write": p.chance(0.5)}
        for action in p.some(["grant", "restore"], 0.3):
            yield {"do": "workspace", **d.bot, "as": action, "write": p.chance(0.5)}
        yield from p.some([{"do": "save", **d.bot, **file}])

    def tamper() -> Lines:
        yield from acquire()
        yield {"do": "stored"} | p.any({"delete": True}, {"resize": 3})

    uses = [acquire, send_result]
    troubles = [d.conflict, d.retract, d.purge, lambda: d.edit(files=[]), d.edit, tamper]
    troubles += [change_workspace] * 3 + [lambda: d.barred(lambda: d.run(uses))] * 3
    yield from d.run([d.arrive], [d.claim], troubles, uses, [d.nothing, acquire, d.attempt])


@move("bot", 0.15)
def overstep(p: Player) -> Lines:
    """A Session tries everything, with or without the right to."""
    d = Drill(p)
    yield from d.run([d.arrive], [d.claim])
    yield {"do": "assign", **d.bot, "reads": p.some(p.channels)}

    def call() -> Lines:
        room, by = {"channel": "room"}, p.any("assignment", "assignment", "turn", "orchestrator")
        calls: list[Line] = [{"do": "read", **room}, {"do": "speak", **room, "text": "hi"}]
        yield from (c | d.bot | {"by": by} for c in p.some([*calls, {"do": "inbox"}]))
        yield {
            "do": "report",
            **d.bot,
            "text": "found",
            "by": p.any("assignment", by.replace("turn", "assignment")),
        }

    def lapse() -> Lines:
        yield {"do": "wait", "seconds": p.world.policy.turn_lease_seconds, "sweep": False}

    yield from d.run([d.nothing, d.retract, lapse], [call, lambda: d.barred(call)], [d.answer])
    yield from d.run([d.nothing, d.answer], [d.attempt])
