"""Moves through handles that have been overtaken: an earlier claim, attempt or consumer."""

from functools import partial

from botpost.conformance.fuzz.generator import ANSWERS, Generator, Line, Lines, move
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.fuzz.situation import Situation


def _calls(p: Generator, bot: str, earlier: int) -> Lines:
    """Some of all that a turn's handle can do."""
    channel = {"channel": p.any(*p.channels or ["nowhere"])}
    post = {"account": p.account().name, "conversation": p.any(*p.conversations), "text": p.text()}
    calls: list[Line] = [{"do": name} for name in ("observe", "renew", "release", "once", "assign")]
    calls += [
        {"do": "reply", "text": p.text()}, {"do": "reply", "text": "on it", "slot": "note"},
        {"do": "finish"}, {"do": "finish", "failed": True}, {"do": "defer", "seconds": 5},
        {"do": "send", **channel, "text": p.text()}, {"do": "post", "by": "turn", **post},
        {"do": "read", "by": "turn", **channel}, {"do": "inbox", "by": "turn"},
        {"do": "import", "path": "r1", "size": 4}, {"do": "save", "file": "f1"},
    ]  # fmt: skip
    for call in p.random.sample(calls, p.any(2, 4, 8)):
        yield call | {"bot": bot, "earlier": earlier}


@move("bot", 0.3)
def earlier_claim(p: Generator) -> Lines:
    """Its turn may be over, claimed again, or still running in another conversation."""
    for bot, claims in p.some([*p.world.claims.items()], 0.7):
        if claims[1:]:
            yield from _calls(p, bot, p.any(1, p.random.randrange(1, len(claims))))


@move("bot", 0.25)
def overtaken_handler(p: Generator) -> Lines:
    """A handler goes on after its turn has been handed to another."""
    d = Situation(p, files=[{"id": "f1", "name": "a.txt", "size": 5}])
    yield from d.run([d.arrive_in_company], [d.claim])
    lapse: Line = {"do": "wait", "seconds": p.world.policy.turn_lease_seconds, "sweep": False}
    ends: list[Line] = [{"do": "finish", "failed": True}, {"do": "defer", "seconds": 5}]
    yield p.any(lapse, lapse, *(end | d.bot for end in (*ends, {"do": "release"})))
    yield from d.wait(p.world.policy.turn_retry_seconds)
    yield from d.run([d.nothing, d.nothing, d.edit], [d.claim], [d.nothing, d.reply])
    yield from _calls(p, d.account.bot.name, 1)


@move("outbox", 0.2)
def earlier_attempt(p: Generator) -> Lines:
    """Any attempt is recorded, however old, and whether or not it has been."""
    if p.world.begun:
        nth = p.random.randint(1, len(p.world.begun))
        answer = {"provider": p.any(*ANSWERS[:-1]), "id": providers.output_id(p)}
        yield {"do": "record", "attempt": nth, **answer}


@move("outbox", 0.1)
def overtaken_upload(p: Generator) -> Lines:
    """An upload takes so long that its send is given up, and perhaps attempted by another."""
    d = Situation(p)
    yield from d.run([d.arrive], [d.answer])
    meanwhile: list[Line] = [{"do": "wait", "seconds": p.world.policy.attempt_seconds}]
    meanwhile += [{"do": "resolve", "intent": d.nth, "as": "resend"}, {"do": "begin", **d.via}]
    yield {"do": "dispatch", "preparing": meanwhile[: p.any(2, 3, 3)]}


@move("provider", 0.25)
def earlier_consumer(p: Generator) -> Lines:
    """A consumer goes on after its lease has lapsed, and perhaps passed to another."""
    d = Situation(p)
    yield from d.able(exclusive=True)
    yield from providers.lease(p, d.account)
    yield from d.run([d.nothing, partial(d.run, [d.arrive], [d.answer])])
    yield from d.wait(p.world.policy.consumer_lease_seconds - p.any(0, 0, 1))
    yield from p.some([{"do": "consume", **d.via, "rival": p.chance(0.3)}], 0.7)
    lease: Line = {"do": "lease", **d.via}
    calls = [lease, lease | {"release": True}, d.original, providers.original(p, d.account)]
    for call in p.random.choices(calls, k=3):
        yield call | {"consumer": max(len(d.account.consumers) - p.any(0, 1, 1, 2), 1)}
    yield from (providers.original(p, d.account), {"do": "dispatch"})
