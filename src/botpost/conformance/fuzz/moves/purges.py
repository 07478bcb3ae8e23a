"""Purges of one message or send, and of all that meet some conditions."""

from functools import partial

from botpost.conformance.fuzz.generator import Generator, Line, Lines, move
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.fuzz.situation import Situation, Stage


@move("operator", 0.15)
def purge(p: Generator) -> Lines:
    w = p.world
    about = {k: v for k, v in providers.target(p).items() if k != "sender"}
    targets: list[Line] = [about] * 3
    targets += [{"intent": p.recent(range(len(w.sends))) + 1}] if w.sends else []
    targets += [{"nth": len(w.said)}] if w.said else []
    yield {"do": "purge", **p.any(*targets)} | ({"dry_run": True} if p.chance(0.1) else {})


def _near_misses(p: Generator) -> Lines:
    """Messages that one condition each can tell apart, some of them bridged into a Channel."""
    account = p.account()
    if p.channels and p.chance(0.4):
        yield p.declared[account.name] | {"channel": "room", "capabilities": dict(account.can)}
    line = providers.original(p, account)
    changes: list[Line] = [{"account": other.name} for other in p.world.declared]
    changes += [{"conversation": "other"}, {"sender": "u3", "id": p.new_id()}]
    changes += [{"at": p.world.now + offset, "id": p.new_id()} for offset in (-100, 100)]
    for change in p.some(changes, 0.7):
        yield from providers.deliver(p, line | change)
    yield from p.some([{"do": "wait", "seconds": p.any(1, 5)}])


@move("operator", 0.35)
def purge_by_conditions(p: Generator) -> Lines:
    yield from _near_misses(p) if p.chance(0.6) else ()
    about, account = providers.target(p), p.account()
    conditions: Line = {
        "account": p.any(about["account"], account.name),
        "conversation": about["conversation"],
        "sender": p.any(about["sender"], "u1", "u2", "u3", "hal", "ada", account.self_id),
        "older_than": p.any(0, 1, 5, 60, 600),
        "channel": p.any(*p.channels or ["nowhere"]),
    }
    line = {"do": "purge", **dict(p.random.sample([*conditions.items()], p.any(1, 1, 1, 2, 3)))}
    yield from p.some([line | {"dry_run": True}], 0.2)
    yield line
    for again in p.some(p.delivered[-3:], 0.3):
        yield from providers.deliver(p, again)


@move("operator", 0.3)
def purge_every_trace(p: Generator) -> Lines:
    """Content gets into as many rows as it can, and is then purged."""

    def content() -> Line:
        files = [{"id": "f1", "name": p.secret(), "size": 5}]
        return {"text": p.secret(), "mentions": [p.secret()], "files": files}

    d = Situation(p, **content())

    def differ() -> Lines:
        yield from providers.deliver(p, d.original | content() | {"sender": p.any("u1", "u3")})

    def send_file() -> Lines:
        yield {"do": "import", **d.bot, "path": (name := p.secret()), "size": 4}
        yield {"do": "reply", **d.bot, "selection": name}

    def send_text() -> Lines:
        yield from d.able(text={"size": 16}) if p.chance(0.5) else ()
        text = f"{p.secret()} {p.secret()}"
        yield {"do": "reply", **d.bot, "text": text, "mentions": [p.secret()]}

    def act() -> Lines:
        save: Line = {"do": "save", "file": "f1"}
        yield from (line | d.bot for line in p.some([save, {"do": "once", "args": [p.secret()]}]))

    def revise() -> Lines:
        return d.edit(p.any(0, 1), **content() | {"sender": p.any("u1", "u1", "u3")})

    sequels: Stage = [d.nothing, partial(d.attempt, "accepted"), d.attempt, d.begin, d.echo]
    yield from d.run([d.nothing, d.nothing, revise], [d.arrive], [d.claim], [act])
    yield from d.run(
        [send_text, send_file], sequels, [differ, revise], [d.nothing, revise, d.retract]
    )
    purges: list[Line] = [d.about, {"intent": d.nth}, d.place, d.place | {"sender": "u3"}]
    yield from ({"do": "purge", **each} for each in p.random.sample(purges, 2))
    yield from d.run([d.arrive, differ, revise, d.echo, d.attempt])


@move("bot", 0.15)
def purge_shared_result(p: Generator) -> Lines:
    """A side effect ran for two sources, and is asked for again after one is purged."""
    d = Situation(p)
    other, once = d.original | {"id": p.new_id()}, {"do": "once", **d.bot}
    yield from d.run([d.arrive], [partial(providers.deliver, p, other)], [d.claim])
    yield from (once, {"do": "purge", **d.about}, {"do": "observe", **d.bot}, once)
