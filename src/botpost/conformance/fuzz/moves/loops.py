"""Moves in which bots keep each other going, for longer than any limit allows."""

from botpost.conformance.fuzz.generator import Generator, Line, Lines, move
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.fuzz.situation import Situation


def _rounds(p: Generator) -> range:
    return range(min(p.world.policy.wakes_per_chain, 4) + 2)


def _from_quiet(p: Generator) -> Lines:
    """With no recent turn or send, the bound on the turns that follow is at its tightest."""
    yield from p.some([{"do": "wait", "seconds": p.world.policy.inference_seconds + 1}], 0.7)


@move("bot", 0.2)
def foreign_bot(p: Generator) -> Lines:
    """It answers everything: at once or late, by reply or in a thread, amid other talk."""
    d = Situation(p)
    style, delay = p.any("follows", "replies", "replies", "thread"), p.any(0, 0, 601)
    talk: Line = p.any({}, {}, {}, {"mentions": ["bot"]}, {"direct": True})
    yield from _from_quiet(p)
    for _ in _rounds(p):
        yield from d.run([d.arrive], [d.sent])
        sent, root = d.send and d.send.parts[0].id, {"reply_to": "root", "thread": "root"}
        yield from p.some([{"do": "wait", "seconds": delay}], bool(delay))
        if p.often("nearby talk"):
            said = {"do": "message", **d.place, "id": p.new_id(), "sender": "u2"}
            yield from providers.deliver(p, said | talk)
        d.follow()
        d.original |= {"from_bot": True, "sender": "bot"}
        d.original |= (
            root if style == "thread" else {"reply_to": sent} if style == "replies" else {}
        )
    yield from d.run([d.arrive], [d.nothing, d.nothing, *d.changes()], [d.decide])


@move("bot", 0.15)
def editing_bot(p: Generator) -> Lines:
    d = Situation(p, from_bot=True)
    yield from d.arrive()
    for _ in _rounds(p):
        yield from d.run([d.claim], [d.edit])
    yield from d.run([d.claim], [d.decide], [d.claim])


@move("bot", 0.15)
def reports(p: Generator) -> Lines:
    d = Situation(p)
    yield from _from_quiet(p)
    yield from d.run([d.arrive], [d.claim])
    for _ in _rounds(p):
        yield from ({"do": step, **d.bot} for step in ("assign", "finish"))
        yield from [{"do": "report", **d.bot, "text": "again"}] * p.any(1, 1, 2)
        yield {"do": "turn", **d.bot}


@move("bot", 0.2)
def outside_turns(p: Generator) -> Lines:
    """Each bot finishes its turn first, and speaks afterwards: there, or in another Channel."""
    if not (p.channels and p.bots[1:]):
        return
    yield from _from_quiet(p)
    yield {"do": "say", "human": "hal", "channel": p.channels[0], "text": "go", "mentions": ["ada"]}
    for _ in _rounds(p):
        for bot, other in (("ada", "bob"), ("bob", "ada")):
            yield from ({"do": step, "bot": bot} for step in ("turn", "finish"))
            channel = p.any(*p.channels) if p.often("another Channel") else p.channels[0]
            yield {"do": "speak", "bot": bot, "channel": channel, "text": "so", "mentions": [other]}


@move("bot", 0.1)
def post_after_turn(p: Generator) -> Lines:
    """Another of our accounts sees the post."""
    d = Situation(p)
    yield {"do": "grant", **d.via, "service": True}
    yield from d.run([d.arrive], [d.claim])
    yield from ({"do": "finish", **d.bot}, {"do": "post", **d.bot, **d.place, "text": "news"})
    yield from d.attempt("accepted")
    for other in p.world.declared:
        seen = {"account": other.name, "id": (d.send and d.send.parts[0].id) or d.out}
        yield d.original | seen | {"sender": d.account.self_id}
