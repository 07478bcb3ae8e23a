"""What Humans and bots may say and read, and the cause that it inherits (rulings 23 and 27)."""

from collections.abc import Iterable
from typing import Any

from botpost.conformance.oracle import (
    attention,
    authority,
    fetching,
    files,
    following,
    inbound,
    outbox,
    turns,
)
from botpost.conformance.oracle.revisions import Chain, Content
from botpost.conformance.oracle.world import (
    Assignment,
    Cause,
    Copy,
    InboxKey,
    Message,
    Part,
    Place,
    Refusal,
    Result,
    Selection,
    Send,
    Turn,
    Unmodelled,
    World,
    clean,
    found,
    step,
)


def _sayable(w: World, content: Content) -> bool:
    return bool(content.text.strip()) and inbound.within_limits(w, content)


def _said(w: World, text: str, mentions: Iterable[str] = ()) -> Content:
    content = Content(clean(text), frozenset(mentions))
    if not _sayable(w, content):
        raise Refusal("invalid-input")
    return content


def _session(w: World, bot: str | None, by: str) -> Turn | None:
    """An Orchestrator, and its turn if it speaks in one. An Assignment has no voice."""
    if by == "assignment":
        found(w.assignments.get(w.bot(bot).name))
        raise Refusal("not-permitted")
    return turns.held(w, bot) if by == "turn" else None


def _key(turn: Turn, target: object) -> object:
    return turn.keys, target, turn.steps[turn.keys, target]


def _joined(w: World, channel: str, actor: str) -> Place:
    place = w.channel(channel)
    if place is None or actor not in place.members:
        raise Refusal("not-a-member")
    return place


def _write(w: World, place: Place, author: str, content: Content, number: int) -> Message:
    local = sum(m.kind in ("local", "report") for m in place.messages.values())
    message = Message(place, f"@{local + 1}", Chain(author, content), number, "local", at=w.now)
    message.bot, message.mentioned = author if author in w.bots else None, content.mentions
    message.cause, message.first = Cause(number), Copy(author, w.now)
    place.messages[message.id] = message
    return message


def _published(w: World, message: Message, *, new: bool = True) -> Result:
    suppressed = attention.admit(w, message) if new else {}
    w.said.append(message)
    reach = {"hop": message.cause.hop, "suppressed": suppressed}
    return w.outcome("accepted" if new else "duplicate") | reach


@step("say")
def say(
    w: World, channel: str, text: str, mentions: Any = (), key: str | None = None, **who: str
) -> Result:
    ((kind, name),) = who.items()
    authority.add_person(w, name, kind)
    place, content = _joined(w, channel, name), _said(w, text, mentions)
    if repeat := _repeat(w, place, (name, key), content):
        return repeat
    message = _write(w, place, name, content, w.number())
    place.keys[name, key or object()] = message
    return _published(w, message)


def _repeat(w: World, place: Place, key: object, content: Content) -> Result | None:
    """A key is one speaker's, in one place, and stands for one text."""
    if (earlier := place.keys.get(key)) is None:
        return None
    if earlier.chain.original != content and not earlier.chain.purged:
        raise Refusal("request-conflict")
    return _published(w, earlier, new=False)


@step("speak")
def speak(w: World, channel: str, text: str, mentions: Any = (), **who: str) -> Result:
    bot, turn = w.bot(who.get("bot")), _session(w, who.get("bot"), who.get("by", ""))
    if turn and not fetching.fetch_sources(w, turn.sources):
        raise Refusal("provider-unavailable")
    if not bot.active:
        raise Refusal("bot-inactive")
    place, content = _joined(w, channel, bot.name), _said(w, text, mentions)
    key = _key(turn, channel) if turn else (bot.name, who.get("key", object()))
    if not turn and (repeat := _repeat(w, place, key, content)):
        return repeat
    if turn and key not in place.keys:
        outbox.fence_at_once(turn.sources, allowed=authority.may_speak(turn.inbox))
    if turn:
        turn.steps[turn.keys, channel] += 1
    if key in place.keys:
        return _published(w, place.keys[key], new=False)
    message = place.keys[key] = _write(w, place, bot.name, content, w.number())
    message.cause = following.own(w, bot, turn, place, message.number, content.mentions)
    return _published(w, message)


@step("send")
def send_in_turn(w: World, **fields: Any) -> Result:
    return speak(w, by="turn", **fields)


@step("assign")
def assign(w: World, bot: str | None = None, reads: Any = ()) -> Result:
    turn = turns.held(w, bot)
    names = tuple(_joined(w, channel, turn.inbox.bot.name).name for channel in reads)
    source = found(following.deepest(turn.sources))
    turn.steps["assign"] += 1
    name = turn, turn.steps["assign"]
    w.assignments[turn.inbox.bot.name] = Assignment(turn.inbox, source, names, name)
    return {"outcome": "assigned"}


@step("report")
def report(
    w: World, text: str, bot: str | None = None, by: str = "assignment", key: str | None = None
) -> Result:
    if by != "assignment":
        raise Refusal("not-permitted")
    inbox, source, _, name = found(w.assignments.get(w.bot(bot).name))
    if not inbox.bot.active:
        raise Refusal("bot-inactive")
    if repeat := _repeat(w, inbox.place, (name, key), content := _said(w, text)):
        return repeat
    message = _write(w, inbox.place, inbox.bot.name, content, w.number())
    inbox.place.keys[name, key or object()] = message
    message.kind, message.about, message.thread = "report", source, inbox.thread
    message.cause = source.cause._replace(link="report")
    return _published(w, message)


@step("read")
def read(w: World, channel: str, bot: str | None = None, by: str = "", **page: int) -> Result:
    if by != "assignment":
        _session(w, bot, by)
    elif channel not in found(w.assignments.get(w.bot(bot).name)).reads:
        raise Refusal("not-a-member")
    place, limit = _joined(w, channel, w.bot(bot).name), page.get("limit", 50)
    start = place.read if page.get("onward") else max(len(place.shown) - limit, 0)
    listed = place.shown[start : start + limit]
    place.read = start + len(listed)
    return {"texts": [message.chain.text for message in listed if message.chain.content]}


@step("inbox")
def inbox(w: World, bot: str | None = None, by: str = "") -> Result:
    _session(w, bot, by)
    mine = [item for item in w.attention if item.inbox.bot is w.bot(bot)]
    waiting = [item for item in mine if item.state == "waiting"]
    waiting.sort(key=lambda item: (w.alarms[item.inbox].oldest, item.message.number))
    filed = sorted((i for i in mine if i.state == "filed"), key=lambda i: -i.message.number)
    listed = (i.message.chain for i in waiting[:50] + filed[:50] if authority.may_speak(i.inbox))
    return {"texts": [chain.text for chain in listed if chain.content][:50]}


def _sources(w: World, bot: str | None, to: Any) -> tuple[Turn, dict[Message, Content | None]]:
    names = w.turn(bot).names
    named = [names.get(name) for name in ([to] if isinstance(to, str) else to or ())]
    if None in named:
        raise Refusal("not-a-source")
    turn = turns.held(w, bot)
    sources = {s: seen for s, seen in turn.sources.items() if not named or s in named}
    if named and set(named) != sources.keys():
        raise Refusal("not-a-source")
    return turn, sources


@step("reply")
def reply(w: World, bot: str | None = None, to: Any = None, **fields: Any) -> Result:
    if not fields.keys() & {"text", "file", "selection"}:
        raise Unmodelled("a reply with nothing in it")
    file = w.selections.get(fields.get("selection", ""))
    if "file" in fields:
        w.turn(bot)
        file = files.select(w, w.bot(bot), found(w.bot(bot).copies.get(fields["file"])))
    try:
        turn, sources = _sources(w, bot, to)
    except Refusal as refusal:  # nothing says which of two faults is named
        bad_text = "text" in fields and not _sayable(w, Content(clean(fields["text"])))
        return {"outcome": "refused", "code": {refusal.args[0], *["invalid-input"] * bad_text}}
    if not fetching.fetch_sources(w, sources) and "text" in fields and not turn.inbox.place.owner:
        raise Refusal("provider-unavailable")
    if "text" not in fields and file not in turn.selected:
        raise Refusal("not-selected")
    if file and turn.inbox.place.owner is None:
        raise Refusal("capability-unavailable")
    content = Content(file.name) if file else _said(w, fields["text"], fields.get("mentions", ()))
    send = Send(turn.inbox, turn, sources, fields.get("slot", "default"), file or content, w.now)
    note = send.slot != "default"
    holders = {outbox.holder(w, send, source) for source in (turn.sources if note else sources)}
    if holders == {None}:
        return _queue(w, send, content)
    if note or (len(holders) == 1 and found(holders.pop()).payload == send.payload):
        return {"outcome": "duplicate"}
    raise Refusal("reply-exists")


@step("once")
def once(
    w: World, bot: str | None = None, to: Any = None, args: Any = (), during: Any = ()
) -> Result:
    """Ruling 40."""
    turn, sources = _sources(w, bot, to)
    if not fetching.fetch_sources(w, sources):
        raise Refusal("provider-unavailable")
    outbox.fence_at_once(sources, allowed=authority.may_speak(turn.inbox))
    account, key = authority.voice(turn.inbox), (turn.inbox.bot, repr([*args]))
    if account and not authority.leased(w, account, authority.consumer(w, account)):
        raise Refusal("consumer-unavailable")
    known = next((source.effects[key] for source in sources if key in source.effects), None)
    if known == []:
        raise Refusal("result-unavailable")
    w.effects += not known
    result = known or [w.effects]
    outcome = {"outcome": "duplicate" if known else "run", "result": result[0]}
    for line in () if known else during:
        w.play(line)
    for source in sources:
        if source.chain.purged:
            result.clear()
        else:
            source.effects.setdefault(key, result)
    return outcome


@step("post")
def post(w: World, text: str, bot: str | None = None, by: str = "", **to: Any) -> Result:
    turn, account = _session(w, bot, by), w.account(to.get("account"))
    place = w.place(account, inbound.exact(to.get("conversation", "c1")))
    inbox = InboxKey(w.bot(bot), place, to.get("thread"))
    sources = dict(turn.sources) if turn else {}
    fetching.fetch_sources(w, sources)
    content = _said(w, text, to.get("mentions", ()))
    target = account, place.name, inbox.thread
    key = (_key(turn, target), inbox.place.label) if turn else to.get("key")
    send = Send(inbox, turn, sources, None, (target, content), w.now, key)
    earlier = next((s for s in w.sends if key and (s.inbox.bot, s.key) == (inbox.bot, key)), None)
    if earlier and not turn and earlier.payload != send.payload:
        raise Refusal("request-conflict")
    result = {"outcome": "duplicate"} if earlier else _queue(w, send, content)
    if turn:
        turn.steps[turn.keys, target] += 1
    return result


def _request(send: Send, piece: Content) -> dict[str, Any]:
    """A reply goes to the last of its sources, or to whoever asked for what that reports."""
    _, place, thread = send.inbox
    parent = [*send.sources][-1].addressee if send.slot else None
    file = send.payload if isinstance(send.payload, Selection) else None
    return {
        "account": place.owner and place.owner.name,
        "conversation": place.name,
        "thread": parent.thread if parent else thread,
        "parent": parent and parent.id,
        "asker": parent and parent.chain.author,
        "direct": bool(parent and parent.direct),
        "text": "" if file else piece.text,
        "mentions": sorted(piece.mentions),
        "file": file and (file.name, file.size),
    }


def _queue(w: World, send: Send, content: Content) -> Result:
    (bot, place, _), account = send.inbox, authority.voice(send.inbox)
    limit = account.can.get("text") if account and not send.is_file else None
    texts = outbox.split(content.text, limit)
    if limit and not limit.get("split", True) and texts[1:]:
        raise Refusal("too-long")
    w.keep(place)
    if refusal := outbox.fence(w, send):
        if refusal in outbox.CHANGES:
            outbox.offer_again(w, send)
        elif refusal != "consumer-unavailable":
            for item in outbox.answered(send):
                item.state = "parked" if item.state == "claimed" else item.state
        raise Refusal(refusal)
    for text in texts:
        piece, number = Content(text) if send.parts else content._replace(text=text), w.number()
        cause = following.own(w, bot, send.turn, place, number)
        send.parts.append(Part(send, number, piece, cause, _request(send, piece)))
    send.due, send.expires = float("-inf"), w.now + w.policy.send_expiry_seconds
    w.sends.append(send)
    if send.turn and isinstance(send.payload, Selection):
        send.turn.attached.add(send.payload)
    outbox.take_slots(w, send)
    if place.owner is None:
        send.state, send.due = "accepted", None
        message = _write(w, place, bot.name, content, send.parts[0].number)
        message.about, message.cause = [*send.sources][-1], send.parts[0].cause
        send.parts[0].message = message
        attention.admit(w, message)
    return {"outcome": "queued"}
