"""Deliveries that look alike: the same ids, texts and keys, again or somewhere else.

They come in runs and around changes of authority, which is where a cache can go wrong.
"""

from botpost.conformance.fuzz.drill import Drill
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.fuzz.player import Line, Lines, Player, move


def _elsewhere(p: Player, line: Line) -> Line:
    account, conversation = {"account": p.account().name}, {"conversation": p.any(*p.conversations)}
    return line | p.any(account, account, conversation, {"conversation": "other"})


def _variant(p: Player, line: Line) -> Line:
    """The same message, but for one field."""
    self_id = p.world.account(line["account"]).self_id
    changes: Line = {
        "text": p.text(), "sender": p.any("u2", "bot", p.account().self_id),
        "reply_to": providers.output_id(p), "direct": not line.get("direct"), "from_bot": True,
        "mentions": p.any([], [self_id], ["u2"]), "files": [{"id": "f1", "name": p.secret()}],
        "at": p.world.now + p.any(-400, -1, 1), "undated": True, "version": 1,
        "thread": p.any("t1", "t2"),
    }  # fmt: skip
    return line | dict([p.any(*changes.items())])


def _messages(p: Player) -> Lines:
    """Makes sure that some have been delivered."""
    if not any(line["do"] == "message" for line in p.delivered[-3:]):
        yield from providers.message(p)


def _latest(p: Player) -> Line:
    return p.recent([line for line in p.delivered[-6:] if line["do"] == "message"])


@move("repeats", 0.4)
def same_ids_elsewhere(p: Player) -> Lines:
    """A message, a revision or an echo with its key, on another account or in another place."""
    if p.delivered:
        line = p.recent(p.delivered)
        moved = _elsewhere(p, line)
        if line.get("sender") == p.world.account(line["account"]).self_id and p.chance(0.7):
            moved["sender"] = p.world.account(moved["account"]).self_id
        yield from providers.deliver(p, moved)


@move("repeats", 0.4)
def replay(p: Player) -> Lines:
    """Repeats, and among them messages that only look like one."""
    yield from _messages(p)
    line = _latest(p)
    other = p.any(_elsewhere(p, line), _elsewhere(p, line), _variant(p, line))
    if other["account"] != line["account"]:  # so that its account is in a run of repeats too
        yield from providers.deliver(p, line := other | {"id": p.new_id()})
    yield from p.some([line], 0.3)
    yield line | {"at": p.world.now + 0.5}
    yield from providers.deliver(p, other)


@move("repeats", 0.3)
def lookalikes(p: Player) -> Lines:
    """New messages that differ in little but their ids."""
    line = providers.original(p, account := p.account())
    lines = [p.any(line, _variant(p, line)) | {"id": p.new_id()} for _ in range(p.any(3, 4))]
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
def repeat_across_change(p: Player) -> Lines:
    """A delivery comes again, with one like it, after something that changes the answer."""
    yield from _messages(p)
    line = _latest(p)
    d, account = Drill(p), p.world.account(line["account"])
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
def same_key(p: Player) -> Lines:
    """Speakers use one key in several Channels, for the same words or for others."""
    speakers: list[Line] = [{"do": "say", "human": "hal"}, {"do": "say", "system": "cron"}]
    speakers += [{"do": "speak", "bot": bot} for bot in p.bots]
    for _ in range(4 * bool(p.channels)):
        words = {"text": p.any("one", "one", "two"), "mentions": p.bots[:1], "key": "k1"}
        yield p.any(speakers[0], *speakers) | {"channel": p.any(*p.channels), **words}
