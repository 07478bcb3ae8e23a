"""What providers and Humans say: new, again, out of order, edited, recalled and echoed."""

from botpost.conformance.fuzz.generator import Generator, Line, Lines, move
from botpost.conformance.oracle import authority
from botpost.conformance.oracle.world import Account, Message

_FILES = {"id": "f1", "name": "a.txt", "size": 5}, {"id": "f2", "name": "../b", "size": 20}


def where(message: Message) -> Line:
    account = message.place.owner.name if message.place.owner else None
    return {"account": account, "conversation": message.place.name, "id": message.id}


def lease(p: Generator, account: Account) -> Lines:
    if account.can.get("exclusive") and not authority.consumer(p.world, account) and p.chance(0.85):
        yield {"do": "consume", "account": account.name}


def deliver(p: Generator, line: Line) -> Lines:
    yield from lease(p, p.world.account(line["account"]))
    p.delivered.append(line)
    yield line | ({"history": True} if p.often("history") and p.chance(0.5) else {})


def original(p: Generator, account: Account) -> Line:
    line: Line = {"do": "message", "account": account.name, "id": p.new_id(), "text": p.text()}
    line |= {"conversation": p.any(*p.conversations), "at": p.world.now}
    if not p.often("unaddressed"):
        line |= p.any({"direct": True}, {"mentions": [account.self_id]})
    habits: Line = {"thread": p.any("t1", "t2"), "from_bot": True, "sender": "u2"}
    habits |= {"files": p.some(_FILES, 0.7), "at": p.world.now - p.any(1, 5, 400)}
    habits |= {"undated": True}
    return line | {name: value for name, value in habits.items() if p.often(name)}


@move("provider", 1)
def message(p: Generator) -> Lines:
    yield from deliver(p, original(p, p.account()))


@move("provider")
def chatter(p: Generator) -> Lines:
    line = original(p, p.account())
    yield from deliver(p, {k: v for k, v in line.items() if k not in ("direct", "mentions")})


def target(p: Generator) -> Line:
    """A message to revise: one that a turn or send depends on, another, or one still to come."""
    w = p.world
    known = [m for place in w.places.values() if place.account for m in place.messages.values()]
    known = sorted((m for m in known if m.kind in ("inbound", "output")), key=lambda m: m.number)
    known = [m for m in known if not m.id.startswith("rev ")]
    in_use = [m for send in w.sends[-2:] for m in send.sources if m in known]
    in_use += [m for turn in w.turns[-1:] for m in (*turn.context, *turn.sources) if m in known]
    if p.delayed and p.chance(0.3):
        line = p.delayed[-1]
    elif known and not (p.often("early") and p.chance(0.5)):
        chosen = p.recent(in_use if in_use and p.chance(0.6) else known)
        return where(chosen) | {"sender": chosen.chain.author or "u1"}
    else:
        p.delayed.append(line := original(p, p.account()))
    return {k: line.get(k, "u1") for k in ("account", "conversation", "id", "sender")}


def edit_of(p: Generator, about: Line) -> Line:
    account, marker = p.world.account(about["account"]), p.any(1, 1, 2, 2, 3, 4)
    line = {"do": "edit", **about, "text": p.text(), "version": marker, "at": marker}
    habits: Line = {"mentions": [account.self_id], "tiebreak": p.any("a", "b"), "files": _FILES[:1]}
    habits |= {"sender": "u3", "version": None, "at": p.any(-400, 0, 9), "text": "one"}
    line |= {k: v for k, v in habits.items() if p.often(f"edit {k}") and p.chance(0.6)}
    if p.often("revision ids"):
        line["revision_id"] = f"rev {len(p.delivered)}"
    return line


@move("provider", 0.6)
def edit(p: Generator) -> Lines:
    yield from deliver(p, edit_of(p, target(p)))


@move("provider")
def rival_edits(p: Generator) -> Lines:
    first = edit_of(p, target(p))
    yield from deliver(p, first)
    rival = {"text": p.text()} | (
        {"revision_id": f"rev {len(p.delivered)}"} if p.chance(0.5) else {}
    )
    yield from deliver(p, {k: v for k, v in first.items() if k != "revision_id"} | rival)


@move("provider", 0.4)
def retract(p: Generator) -> Lines:
    yield from deliver(p, {"do": "retract", **target(p)})


@move("provider")
def withdraw_edit(p: Generator) -> Lines:
    named = [line for line in p.delivered if "revision_id" in line]
    later = None if named and p.chance(0.7) else edit_of(p, target(p))
    line = later | {"revision_id": f"rev {len(p.delivered)}"} if later else p.recent(named)
    place = {"account": line["account"], "conversation": line["conversation"]}
    both = [{"do": "retract", **place, "id": line["revision_id"]}, *[line] * bool(later)]
    for each in p.random.sample(both, len(both)):
        yield from deliver(p, each)


@move("provider", 0.8)
def catch_up(p: Generator) -> Lines:
    if p.delayed:
        yield from deliver(p, p.delayed.pop())


@move("provider", 0.5)
def redeliver(p: Generator) -> Lines:
    if p.delivered:
        line = p.recent(p.delivered)
        changes: list[Line] = [{}] * 5
        if line["do"] == "message":
            changes += [{"text": p.text()}, {"sender": "u3"}, {"thread": "t3"}]
            changes += [{"text": p.text(), "version": 2, "edited_at": 2}]
        yield from deliver(p, line | p.any(*changes))


@move("provider", 0.4)
def batch(p: Generator) -> Lines:
    """New messages, revisions and repeats, in one commit and in any order."""
    account = p.account()
    lines = [original(p, account) for _ in range(p.any(1, 2, 4))]
    lines += [line for line in p.delivered[-4:] if line["account"] == account.name]
    for line in p.some(lines, 0.6):
        about = {name: line[name] for name in ("account", "conversation", "id")}
        if not about["id"].startswith("rev "):
            edit = {k: v for k, v in edit_of(p, about).items() if k != "revision_id"}
            lines.append(p.any(line, edit, edit, {"do": "retract", **about}))
    p.random.shuffle(lines)
    p.delivered += lines
    yield from lease(p, account)
    yield from deliver_together(p, account, lines)


@move("provider", 0.1)
def empty_page(p: Generator) -> Lines:
    yield from deliver_together(p, p.account(), [])


def deliver_together(p: Generator, account: Account, lines: list[Line]) -> Lines:
    line: Line = {"do": "batch", "account": account.name, "steps": lines}
    cursor = {"cursor": p.any("", "p1", "p2", f"p{len(p.delivered)}")} if p.chance(0.5) else {}
    yield line | cursor | {"history": p.chance(0.15)}
    yield from p.some([{"do": "cursor", "account": p.account().name}], 0.2)


@move("provider", 0.15)
def edited_copy_first(p: Generator) -> Lines:
    p.delayed.append(line := original(p, p.account()))
    copy = {"text": p.text(), "version": 1, "edited_at": 1, "history": True}
    yield from deliver(p, line | copy | p.any({}, {"mentions": []}))


@move("provider", 0.15)
def bad_delivery(p: Generator) -> Lines:
    field = p.any("id", "conversation", "sender", "thread")
    value = p.any("", 1.5, "x" * 513, "a\0b", "\ud800", 2**70)
    yield original(p, p.account()) | {field: value}


@move("provider", 0.15)
def cut_off(p: Generator) -> Lines:
    line = {"do": "cut_off", "account": p.account().name, "over": p.chance(0.4)}
    yield line | {"conversation": p.any(None, *p.conversations)}


def output_id(p: Generator) -> str:
    """The native id of one of our sends, whose receipt may be still to come."""
    return f"out{max(1, len(p.world.sends) + p.any(0, 0, 0, -1, 1))}{p.any('', '', 'b')}"


def _our_place(p: Generator) -> tuple[Account, Line]:
    places = [send.inbox.place for send in p.world.sends if send.inbox.place.owner]
    place = p.recent(places) if places else None
    account = place.owner if place and place.owner else p.account()
    conversation = place.name if place else p.any(*p.conversations)
    return account, {"account": account.name, "conversation": conversation}


@move("provider", 0.45)
def echo(p: Generator) -> Lines:
    account, place = _our_place(p)
    line = {"do": "message", **place, "id": output_id(p), "sender": account.self_id, "text": "one"}
    if p.world.sends and p.chance(0.7):
        nth = p.recent(range(len(p.world.sends)))
        send = p.world.sends[nth]
        line |= {"key_of": nth + 1, "part": p.any(send.done + 1, send.done + 1, 1, len(send.parts))}
    yield from deliver(p, line)


@move("provider", 0.2)
def revise_output(p: Generator) -> Lines:
    account, place = _our_place(p)
    about = place | {"id": output_id(p), "sender": account.self_id}
    for _ in range(p.any(1, 2)):
        yield from deliver(p, {"do": "retract", **about} if p.chance(0.2) else edit_of(p, about))


@move("provider")
def answer_output(p: Generator) -> Lines:
    """A reply to our output, a foreign bot that follows it, or its copy on another account."""
    account, place = _our_place(p)
    line, other = original(p, account) | place, p.account()
    seen: Line = {"account": other.name, "id": output_id(p), "sender": account.self_id}
    seen |= {"mentions": [other.self_id]}
    reply = {"reply_to": output_id(p), "direct": False, "mentions": []}
    taken, bot = {"id": output_id(p)}, {"from_bot": True, "sender": "bot"}
    line |= bot if p.often("bots reply") else {}
    yield from deliver(p, line | p.any(reply, reply, bot, seen, seen, taken))


def _as_stored(p: Generator, about: Line) -> Line:
    same = (line for line in p.delivered + p.delayed if line["do"] == "message")
    keys = "account", "conversation", "id"
    line = next((line for line in same if all(line[k] == about[k] for k in keys)), about)
    return {k: v for k, v in line.items() if k not in ("key_of", "part")}


@move("provider", 0.4)
def change_unannounced(p: Generator) -> Lines:
    """What a fetch finds. It is then fetched now, or left for a reply or a recovery to find."""
    about, marker = target(p), p.any(1, 2, 3, 5)
    line = _as_stored(p, about) | {"do": "present"}
    changes: list[Line] = [{}, {"text": p.text()}, {"fetch": p.any("gone", "fails")}]
    changes += [{"text": p.text(), "version": marker, "edited_at": marker}] * 3
    yield line | p.any(*changes)
    for _ in range(p.any(0, 1, 1, 2)):
        yield {"do": "refresh", **{k: v for k, v in about.items() if k != "sender"}}


def stay_unchanged(p: Generator, sources: list[Message]) -> Lines:
    """Let the fetch before a reply succeed."""
    for source in sources:
        account = source.place.account
        silent = account and source.kind == "inbound" and not authority.can(account, "edits")
        if account and silent and (source.place.name, source.id) not in account.present:
            yield _as_stored(p, where(source)) | {"do": "present"}


@move("provider", 0.25)
def miss_message(p: Generator) -> Lines:
    """Only a history read finds it, unless it comes live after all."""
    line = original(p, p.account())
    p.delayed += [line] * p.chance(0.4)
    yield line | {"do": "past"} | ({"fails": True} if p.chance(0.15) else {})


@move("provider", 0.5)
def say(p: Generator) -> Lines:
    if p.channels:
        who = {"system": "cron"} if p.often("systems speak") else {"human": "hal"}
        who = p.any({"human": "eve"}, {"system": "hal"}) if p.chance(0.05) else who
        line: Line = {"do": "say", **who, "channel": p.any(*p.channels), "text": p.text()}
        yield line | {"mentions": p.some(p.bots, 0.7)}
