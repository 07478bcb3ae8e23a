"""What bots do, in turns and outside them."""

from botpost.conformance.fuzz.generator import Generator, Line, Lines, move
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.oracle.world import Turn


def _running(p: Generator) -> list[Turn]:
    w = p.world
    return [turn for turn in w.latest.values() if turn.state == "running" and w.now < turn.due]


@move("bot", 1)
def claim(p: Generator) -> Lines:
    w = p.world
    ready = [inbox.bot.name for inbox in w.alarms] + [t.inbox.bot.name for t in w.turns if t.live]
    yield {"do": "turn", "bot": p.any(*ready or p.bots)}


def in_turn(p: Generator, step: str, /, **fields: object) -> Lines:
    """Mostly in a turn that is running, which is started first if need be."""
    if not _running(p) and p.chance(0.9):
        if not p.world.alarms:
            yield from providers.message(p)
        yield from claim(p)
    if step:
        yield {"do": step, "bot": _bot(p), **fields}


def _bot(p: Generator) -> str:
    return p.any(*[turn.inbox.bot.name for turn in _running(p)] or p.bots)


@move("bot", 1)
def reply(p: Generator) -> Lines:
    yield from in_turn(p, "")
    line: Line = {"do": "reply", "bot": _bot(p), "text": p.text()}
    if turn := p.world.latest.get(line["bot"]):
        yield from providers.stay_unchanged(p, [*turn.sources])
        if turn.inbox.place.account:
            yield from providers.lease(p, turn.inbox.place.account)
        habits: Line = {"to": p.any(*filter(None, turn.names), "absent"), "slot": "note"}
        habits |= {"mentions": [p.any(*p.bots)], "text": "several words, and " * 2 + "more"}
        line |= {name: value for name, value in habits.items() if p.often(f"reply {name}")}
    yield line
    if p.chance(0.6):
        yield {"do": "finish", "bot": line["bot"]}


@move("bot", 0.7)
def finish(p: Generator) -> Lines:
    yield {"do": "finish", "bot": _bot(p)}


@move("bot")
def fail(p: Generator) -> Lines:
    yield from in_turn(p, "finish", failed=True)
    if p.chance(0.6):
        yield {"do": "wait", "seconds": p.any(4, 5, 5, 50)}
        yield from claim(p)


@move("bot", 0.3)
def raise_error(p: Generator) -> Lines:
    yield from in_turn(p, "")
    who = {"bot": _bot(p)}
    for _ in range(p.any(0, 0, 0, 0, 7, 8)):
        yield from ({"do": "release", **who}, {"do": "turn", **who})
    errors: list[Line] = [
        {},
        {"passing": True},
        {"code": "source-revised"},
        {"code": "stale-route"},
    ]
    line, turn = {"do": "raise", **who, **p.any(*errors)}, p.world.latest.get(_bot(p))
    if turn and (name := p.any(*filter(None, turn.names), "absent")):
        answer = {"do": "reply", **who, "text": "done", "to": name}
        received = [source for source in turn.sources if source.kind == "inbound"]
        recalls = [{"do": "retract", **providers.where(source)} for source in received]
        yield from p.any([], [], [answer], recalls)
        line |= {"to": name} if p.chance(0.5) else {}
    yield line


@move("bot", 0.25)
def defer(p: Generator) -> Lines:
    yield from p.some([{"do": "reply", "bot": _bot(p), "text": "done"}], 0.15)
    seconds = p.any(1, 1, 30, 700, 90_000)
    yield from in_turn(p, "defer", seconds=seconds)
    sequels: list[Line] = [{"do": "finish", "bot": _bot(p)}, {"do": "wait", "seconds": seconds}]
    yield from p.some(sequels)


@move("bot", 0.3)
def once(p: Generator) -> Lines:
    yield from in_turn(p, "")
    line: Line = {"do": "once", "bot": _bot(p), "args": p.any([], [], [1])}
    if turn := p.world.latest.get(line["bot"]):
        yield from providers.stay_unchanged(p, [*turn.sources])
        line |= {"to": p.any(*filter(None, turn.names), "absent")} if p.often("once to") else {}
        for source in p.some([s for s in turn.sources if s.kind == "inbound"][:1], 0.25):
            purge: Line = {"do": "purge", **providers.where(source)}
            if source.place.account:
                yield from [line | {"during": [purge]}] if p.chance(0.5) else [line, purge]
                yield {"do": "observe", "bot": line["bot"]}
    yield from [line] * p.any(1, 2)


@move("bot")
def observe(p: Generator) -> Lines:
    yield {"do": "observe", "bot": _bot(p)}


@move("bot", 0.25)
def interrupt(p: Generator) -> Lines:
    yield from in_turn(p, p.any("renew", "release", "stop"))


def _words(p: Generator) -> Line:
    channel = p.any(*p.channels) if p.channels and p.chance(0.95) else "nowhere"
    return {"channel": channel, "text": p.text(), "mentions": p.some(p.bots, 0.7)}


@move("bot", 0.4)
def send(p: Generator) -> Lines:
    for _ in range(p.any(1, 1, 2) * bool(p.channels)):
        yield from in_turn(p, "send", **_words(p))


@move("bot", 0.2)
def use_session(p: Generator) -> Lines:
    who = {"bot": p.any(*p.bots), "by": p.any("orchestrator", "turn", "assignment")}
    read = {"do": "read", "channel": _words(p)["channel"]}
    yield p.any({"do": "speak", **_words(p)}, read, {"do": "inbox"}) | who


@move("bot", 0.15)
def read_on(p: Generator) -> Lines:
    for _ in range(3 * bool(p.channels)):
        yield from providers.say(p)
        page = {"limit": p.any(1, 2, 50), "onward": p.chance(0.7)}
        yield {"do": "read", "bot": p.any(*p.bots), "channel": p.any(*p.channels), **page}


@move("bot", 0.2)
def assign(p: Generator) -> Lines:
    if p.world.assignments and p.chance(0.6):
        by = "assignment" if p.chance(0.9) else "orchestrator"
        line: Line = {
            "do": "report",
            "bot": p.any(*p.world.assignments),
            "by": by,
            "text": p.text(),
        }
        yield line | p.any({}, {"key": "k1"})
    else:
        yield from in_turn(p, "assign", reads=p.some(p.channels))


@move("bot", 0.4)
def post(p: Generator) -> Lines:
    account = p.account()
    if ("post", "*") not in account.grants and p.chance(0.9):
        yield {"do": "grant", "account": account.name, "service": True}
    yield from providers.lease(p, account)
    line: Line = {"do": "post", "account": account.name, "conversation": p.any(*p.conversations)}
    line |= {"bot": account.bot.name if p.chance(0.95) else p.any(*p.bots), "text": p.text()}
    habits: Line = {"thread": p.any("t1", "t2"), "mentions": ["u1"]}
    line |= {name: value for name, value in habits.items() if p.often(f"post {name}")}
    yield (line := line | p.any({}, {"key": "k1"}, {"key": "k2"}, {"by": "turn"}))
    changes: list[Line] = [{}, {"text": p.text()}, {"text": p.text()}, {"thread": "t3"}]
    changes += [{"conversation": p.any(*p.conversations)}, {"account": p.account().name}]
    yield from p.some([line | p.any(*changes)], 0.7)


def _acquisition(p: Generator, about: Line, file: str) -> Line:
    line = {"account": about["account"], "conversation": about["conversation"]}
    line |= {"of": about["id"], "file": file}
    again, revoke = {"do": "download", **line}, {"do": "revoke", "account": about["account"]}
    meanwhile = [
        [again], [{"do": "wait", "seconds": 61}, again], [{"do": "retract", **about}],
        [{"do": "purge", **about}], [revoke, revoke | {"do": "restore"}],
        [{"do": "wait", "seconds": 59}, again],
    ]  # fmt: skip
    mishaps: list[Line] = [{"provider": p.any("fails", "crash")}, {"during": p.any(*meanwhile)}]
    return line | (p.any(*mishaps) if p.chance(0.35) else {})


@move("bot", 0.2)
def fetch_file(p: Generator) -> Lines:
    carriers = [line for line in p.delivered if line.get("files") and line["do"] == "message"]
    if not carriers or p.chance(0.25):
        files = [{"id": "f1", "name": "dir/a.txt", "size": p.any(5, 5, 20)}]
        carriers = [providers.original(p, p.account()) | {"files": files}]
        yield from providers.deliver(p, carriers[0])
    carrier = p.recent(carriers)
    about = {name: carrier[name] for name in ("account", "conversation", "id")}
    line = _acquisition(p, about, carrier["files"][0]["id"] if p.chance(0.9) else "f2")
    if p.chance(0.5):
        yield from in_turn(p, "save", **line)
    else:
        yield {"do": "download", **line} | ({"impostor": True} if p.chance(0.1) else {})
    if p.chance(0.15):
        yield {"do": "stored"} | p.any({"delete": True}, {"resize": 3})
    if p.chance(0.15):
        yield from providers.deliver(p, providers.edit_of(p, about) | {"files": []})


@move("bot", 0.2)
def reply_with_file(p: Generator) -> Lines:
    path, sizes = p.any("r1", "r1", "r1", "r2", "../r1"), ({"size": n} for n in (0, 4, 4, 4, 20))
    yield from in_turn(p, "import", path=path, **p.any({}, *sizes))
    chosen: Line = {"file": "f1"} if p.chance(0.15) else {"selection": p.any(path, path, "r2")}
    yield {"do": "reply", "bot": _bot(p), **chosen}
