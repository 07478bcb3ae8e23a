"""Deliveries that look alike: the same ids, texts and keys, again or somewhere else.

They come in runs and around changes of authority, which is where a cache can go wrong.
"""

from collections.abc import Sequence

from botpost.conformance.fuzz.generator import Generator, Line, Lines, move
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.fuzz.situation import Situation


def _elsewhere(p: Generator, line: Line) -> Line:
    account, conversation = {"account": p.account().name}, {"conversation": p.any(*p.conversations)}
    return line | p.any(account, account, conversation, {"conversation": "other"})


def _variants(p: Generator, line: Line) -> list[Line]:
    """The same message, with each of some values in one field."""
    self_id, now = p.world.account(line["account"]).self_id, p.world.now
    values: dict[str, Sequence[object]] = {
        "text": ("one", "two", p.text()), "sender": ("u1", "u2", "bot", p.account().self_id),
        "thread": (None, "t1", "t2"), "reply_to": (None, "t1", providers.output_id(p)),
        "mentions": ([], [self_id], ["u2"]), "files": ([], [{"id": "f1", "name": p.secret()}]),
        "at": (now - 400, now - 1, now), "version": (None, 1, 2),
        "direct": (False, True), "from_bot": (False, True), "undated": (False, True),
    }  # fmt: skip
    field = p.any(*values)
    return [line | {field: value} for value in values[field]]


def _messages(p: Generator) -> Lines:
    """Makes sure that some have been delivered."""
    if not any(line["do"] == "message" for line in p.delivered[-3:]):
        yield from providers.message(p)


def _latest(p: Generator) -> Line:
    return p.recent([line for line in p.delivered[-6:] if line["do"] == "message"])


@move("repeats", 0.4)
def same_ids_elsewhere(p: Generator) -> Lines:
    """A message, a revision or an echo with its key, on another account or in another place."""
    if p.delivered:
        line = p.recent(p.delivered)
        moved = _elsewhere(p, line)
        if line.get("sender") == p.world.account(line["account"]).self_id and p.chance(0.7):
            moved["sender"] = p.world.account(moved["account"]).self_id
        yield from providers.deliver(p, moved)


@move("repeats", 0.4)
def replay(p: Generator) -> Lines:
    """Repeats, and among them messages that only look like one."""
    yield from _messages(p)
    line = _latest(p)
    other = p.any(_elsewhere(p, line), p.any(*_variants(p, line)))
    if other["account"] != line["account"]:  # so that its account is in a run of repeats too
        yield from providers.deliver(p, line := other | {"id": p.new_id()})
    yield from p.some([line], 0.3)
    yield from p.some([{"do": "restart"}], 0.7)  # so that the store answers, and not the memory
    yield line | {"at": p.world.now + 0.5}
    yield from providers.deliver(p, other)


@move("repeats", 0.5)
def lookalikes(p: Generator) -> Lines:
    """New messages that differ in little but their ids."""
    line = providers.original(p, account := p.account())
    variants = _variants(p, line)
    lines = [
        each | {"id": p.new_id()} for each in (line, *p.random.sample(variants, len(variants)))
    ]
    lines[-1] |= p.any({}, {"conversation": p.any(*p.conversations)})
    if p.chance(0.3):
        p.delivered += lines
        yield from providers.lease(p, account)
        for _ in range(p.any(1, 2)):
            yield from providers.deliver_together(p, account, lines)
    else:
        for each in lines:
            yield from providers.deliver(p, each)


@move("repeats", 0.3)
def repeat_across_change(p: Generator) -> Lines:
    """A delivery comes again, with one like it, after something that changes the answer."""
    yield from _messages(p)
    line = _latest(p)
    d, account = Situation(p), p.world.account(line["account"])
    d.account, d.bot, d.via = account, {"bot": account.bot.name}, {"account": account.name}
    d.about = {name: line[name] for name in ("account", "conversation", "id")}

    def again() -> Lines:
        for each in p.some([line, line | {"id": p.new_id()}], 0.8):
            yield from providers.deliver(p, each)
        yield from providers.deliver_together(p, account, [line]) if p.chance(0.3) else ()

    yield from again()
    yield from p.any(d.barred(again), d.barred(again), d.purge(), p.play("operator"))
    yield from again()


@move("repeats", 0.15)
def same_key(p: Generator) -> Lines:
    """Speakers use one key in several Channels, for the same words or for others."""
    speakers: list[Line] = [{"do": "say", "human": "hal"}, {"do": "say", "system": "cron"}]
    speakers += [{"do": "speak", "bot": bot} for bot in p.bots]
    for _ in range(4 * bool(p.channels)):
        words = {"text": p.any("one", "one", "two"), "mentions": p.bots[:1], "key": "k1"}
        yield p.any(speakers[0], *speakers) | {"channel": p.any(*p.channels), **words}


@move("repeats", 0.2)
def same_calls(p: Generator) -> Lines:
    """Each bot's turn makes calls that differ in one argument, and a retry makes them again."""
    d = Situation(p)
    post: Line = {"do": "post", "by": "turn", **d.place, "text": "news"}
    families: list[list[Line]] = [
        [post, post | {"thread": "t1"}, post | {"thread": "t2"}, _elsewhere(p, post)],
        [{"do": "send", "channel": channel, "text": "news"} for channel in p.channels * 2],
        [{"do": "once", "args": args} for args in ([], [1], [2], ["1"])],
        [{"do": "assign"}, {"do": "report", "text": "found", "key": "k1"}] * 2,
    ]
    calls, bots = p.any(*families), [d.account.bot.name]
    yield from ({"do": "grant", "account": a.name, "service": True} for a in p.world.declared)
    if p.channels and p.chance(0.6):
        bots = p.bots
        yield {"do": "say", "human": "hal", "channel": "room", "text": "go", "mentions": bots}
    else:
        yield from d.arrive()
    for bot in bots * p.any(1, 2):
        lines = {"do": "turn"}, *p.some(calls, 0.8), {"do": "release"}
        yield from (line | {"bot": bot} for line in lines)


@move("repeats", 0.25)
def same_trouble(p: Generator) -> Lines:
    """Every account reports the same thing, perhaps while one is barred, and it ends on one."""
    cut_off: Line = {"do": "cut_off", "conversation": p.any(None, *p.conversations)}
    line = p.any(cut_off, providers.original(p, p.account()) | {"sender": "x" * 513})
    each = [line | {"account": account.name} for account in p.world.declared]
    yield from Situation(p).barred(lambda: iter(each)) if p.chance(0.5) else each
    yield cut_off | {"account": p.account().name, "over": True}
