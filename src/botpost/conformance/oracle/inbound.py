"""Messages, edits, retractions and echoes (rulings 1 to 4, 6, 16 to 18 and 29)."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from botpost.conformance.oracle import attention, authority, following, outbox
from botpost.conformance.oracle.revisions import Content, Edit
from botpost.conformance.oracle.world import (
    Account,
    Cause,
    Copy,
    Echo,
    Message,
    Part,
    Place,
    Refusal,
    Result,
    World,
    clean,
    found,
    nth,
    step,
)

Event = dict[str, Any]
"""A step's fields, with defaults filled in, its `content`, and `how` it came."""

_IDS = "conversation", "id", "sender", "reply_to", "thread", "tiebreak", "revision_id"


class Rejected(Exception):
    """Its argument is the code."""


def exact(value: object) -> str:
    if type(value) is int or (isinstance(value, str) and value and _is_unicode(value)):
        return str(value)
    raise Refusal("invalid-input")


def _is_unicode(text: str) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in text)


def read_event(w: World, account: Account, fields: dict[str, Any]) -> Event:
    event: Event = {"conversation": "c1", "sender": "u1", "at": w.now} | fields
    event |= {name: exact(event[name]) for name in _IDS if event.get(name) is not None}
    files = tuple((exact(file["id"]), clean(file["name"])) for file in event.get("files", ()))
    account.served |= {str(file["id"]): file.get("size", 0) for file in event.get("files", ())}
    mentions = frozenset(map(exact, event.get("mentions", ())))
    if event.get("do") not in ("edit", "retract"):
        where = event["conversation"]
        if len(files) == 1:
            account.file_messages[where, event["id"]] = files
        if account.self_id in mentions:
            files = files or account.file_messages.get((where, event.get("reply_to")), ())
    event["content"] = Content(clean(event.get("text", "")), mentions, files)
    if "key_of" in event:
        event["key"] = nth(nth(w.sends, event["key_of"]).parts, event.get("part", 1))
    return event


def within_limits(w: World, content: Content, ids: Iterable[str] = ()) -> bool:
    return (
        len(content.text.encode()) <= w.policy.max_text_bytes
        and len(content.mentions) <= w.policy.max_mentions
        and len(content.files) <= w.policy.max_files
        and all(
            len(id) <= w.policy.max_id_characters and "\0" not in id
            for id in (*ids, *content.mentions, *(id for file in content.files for id in file))
        )
    )


Receive = Callable[[World, Place, Event], str]


def receive(w: World, account: Account, kind: Receive, event: Event, how: str) -> Result:
    place = w.place(account, event["conversation"])
    old = (
        not event.get("undated")
        and event["at"] < account.connected[account.self_id] - w.policy.backdate_seconds
    )
    known = event["id"] in place.messages or _edit_named(place, event["id"])
    demoted = old and how == "live" and kind is message and event["id"] not in place.messages
    how, code = "history" if old and how == "live" else how, _closed(account, place.name)
    try:
        if not within_limits(w, event["content"], filter(None, map(event.get, _IDS))):
            if how == "live" and not code and kind is not retract and _is_for_bot(place, event):
                ids = (
                    clean(event[n][: w.policy.max_id_characters]) for n in ("conversation", "id")
                )
                w.notices.add(("unreadable", account, place.self_id, kind, *ids))
            raise Rejected("invalid-input")
        if code and not (kind is retract and known):
            raise Rejected(code)
        if demoted and _is_for_bot(place, event):
            w.notices.add(("unreadable", account, place.self_id, "backdated"))
        return w.outcome(kind(w, w.keep(place), event | {"how": how}))
    except Rejected as rejected:
        return w.outcome("rejected") | {"code": rejected.args[0]}


def _closed(account: Account, conversation: str) -> str | None:
    """A restore's suspension lets messages in, to be parked."""
    restored = authority.suspension(account, conversation) == "restore"
    return None if restored else authority.barrier(account, conversation)


def _is_for_bot(place: Place, event: Event) -> bool:
    known, echo = place.messages.get(event["id"]), place.echoes.get(event.get("reply_to") or "")
    item = known and event["do"] == "edit" and known.attention.get(found(place.owner).bot.name)
    addressed = event.get("direct") or place.self_id in event["content"].mentions
    return event["sender"] != place.self_id and bool(
        addressed or (echo and echo.part) or (item and item.reasons)
    )


def _approve(account: Account, events: Iterable[Event]) -> None:
    if any(authority.suspension(account, e["conversation"]) == "fingerprint" for e in events):
        raise Refusal("grant-suspended")


@step("cut_off")
def cut_off(
    w: World, account: str | None = None, conversation: str | None = None, over: bool = False
) -> Result:
    bound = w.account(account)
    if not authority.leased(w, bound, bound.receiver):
        raise Refusal("consumer-unavailable")
    notice = "cut-off", bound, bound.self_id, conversation
    if over:
        w.notices.discard(notice)
    elif not (conversation and _closed(bound, conversation)):
        w.notices.add(notice)
    return w.outcome("noted")


def _is_known(w: World, account: Account, event: Event) -> bool:
    place = w.place(account, event["conversation"])
    return event["do"] == "message" and event["id"] in place.messages


def _deliver(kind: Receive, w: World, account: str | None = None, **fields: Any) -> Result:
    bound = w.account(account)
    event = read_event(w, bound, fields | {"do": kind.__name__})
    self_id = found(bound.former) if event.get("former") else bound.self_id
    receiver = bound.receiver
    if "consumer" in event:
        self_id, receiver = nth(bound.consumers, event["consumer"])
    if self_id != bound.self_id:
        raise Refusal("account-changed")
    # A repeat writes nothing, so it may skip the check of a lease or of another process's change.
    known = _is_known(w, bound, event)
    if not authority.leased(w, bound, receiver):
        if known:
            return {"outcome": {"refused", "duplicate"}}
        raise Refusal("consumer-unavailable")
    _approve(bound, [event])
    result = receive(w, bound, kind, event, "history" if event.get("history") else "live")
    if known and w.shared and result.get("code") == "grant-revoked":
        return {"outcome": {"rejected", "duplicate"}}
    return result


@step("batch")
def batch(w: World, steps: Any, account: str | None = None, **fields: Any) -> Result:
    """One commit gives what the same events would give one by one."""
    bound, how = w.account(account), "history" if fields.get("history") else "live"
    events, cursor = [read_event(w, bound, line) for line in steps], fields.get("cursor")
    repeats = cursor is None and all(_is_known(w, bound, event) for event in events)
    if not authority.leased(w, bound, bound.receiver):
        if repeats:
            return {"outcome": {"refused", None}}
        raise Refusal("consumer-unavailable")
    if cursor is None:
        _approve(bound, events)
    else:  # it covers every conversation
        _approve(bound, ({"conversation": n} for kind, n in bound.grants if kind == "receive"))
        bound.cursors[bound.self_id] = cursor
    outcomes = [receive(w, bound, _KINDS[e["do"]], e, how)["outcome"] for e in events]
    if repeats and w.shared and "rejected" in outcomes:
        return {"outcome": {None}, "woke": []}
    return {"outcomes": outcomes, "woke": sorted(w.woke)}


@step("cursor")
def cursor(w: World, account: str | None = None) -> Result:
    return {"cursor": w.account(account).cursors.get(w.account(account).self_id)}


def _copy(w: World, event: Event) -> Copy:
    since = w.now if event.get("undated") else min(w.now, event["at"])
    return Copy(event["sender"], since, event["content"].files)


def _at(place: Place, id: str) -> Message:
    return place.messages.setdefault(id, Message(place, id))


def message(w: World, place: Place, event: Event) -> str:
    if event["sender"] == place.self_id:
        return _echo(w, place, event)
    stored, live = _at(place, event["id"]), event["how"] == "live"
    marked = event.get("version") is not None or event.get("edited_at") is not None
    revised_copy, outcome = marked or event["how"] == "fetch", "duplicate"
    if stored.chain.purged:
        return "superseded" if marked and event["how"] != "fetch" else "duplicate"
    if stored.chain.original is None:
        _store(w, stored, event, revised_copy)
        if stored.chain.gone:
            _cause(w, stored, live)  # it may still show one of our outputs
        stored.came_addressed = not marked and place.self_id in event["content"].mentions
        outcome = "accepted"
    elif (stored.chain.author, stored.thread, stored.reply_to) != (
        (event["sender"], event.get("thread"), event.get("reply_to"))
    ) or not (revised_copy or stored.revised_copy or stored.chain.original == event["content"]):
        claimed = tuple(map(event.get, ("content", "sender", "thread", "reply_to")))
        stored.differing.setdefault(claimed, _copy(w, event))
        return "conflicting-evidence"
    if not stored.chain.gone and (outcome == "accepted" or (live and not stored.live)):
        outcome, stored.live, stored.cause = "accepted", live, _cause(w, stored, live)
        stored.mentioned |= event["content"].mentions
        attention.admit(w, stored)
    if marked and event["how"] != "fetch":
        edited = edit(w, place, {"files": ()} | event | {"at": event.get("edited_at")})
        return outcome if outcome == "accepted" else edited
    return outcome


def _store(w: World, stored: Message, event: Event, revised_copy: bool) -> None:
    ours = [
        account.bot.name
        for account in w.declared
        if account.self_id == event["sender"]
        and (account.name, account.self_id, stored.place.name) in w.places
    ]
    stored.number, stored.at, stored.revised_copy = w.number(), event["at"], revised_copy
    stored.dated, stored.came = not event.get("undated"), event["how"]
    stored.at = stored.at if stored.dated else w.now
    stored.mapped = None if ours else found(stored.place.owner).mapped.get(event["sender"])
    stored.chain.author, stored.chain.original = event["sender"], event["content"]
    stored.thread, stored.reply_to = event.get("thread"), event.get("reply_to")
    stored.direct, stored.bot = event.get("direct", False), ours[0] if ours else None
    stored.from_bot = bool(ours or event.get("from_bot"))
    stored.cause, stored.first = Cause(stored.number), _copy(w, event)
    if stored.chain.state == "conflict":
        _plan_recovery(w, stored)


def _cause(w: World, stored: Message, live: bool) -> Cause:
    for account in w.declared:
        theirs = account.self_id == stored.chain.author and w.place(account, stored.place.name)
        if theirs and stored.is_bots and (echo := theirs.echoes.get(stored.id)) and echo.part:
            return _sibling(w, stored, echo.part, live)
    if stored.is_bots and live:
        return following.foreign(w, stored, found(stored.place.owner).bot)
    return Cause(stored.number)


def _sibling(w: World, copy: Message, part: Part, live: bool) -> Cause:
    if live:
        following.shows(w, copy.place, part)
    return part.cause


def as_edit(place: Place, event: Event) -> Edit:
    order = found(place.account).order
    version, at, id = event.get("version"), event["at"], event.get("revision_id")
    marker = {"version": version, "time": at, "none": None}[order]
    return Edit(event["sender"], event["content"], marker, event.get("tiebreak"), id)


def edit(w: World, place: Place, event: Event) -> str:
    new, known = as_edit(place, event), place.messages.get(event["id"])
    if known and known.chain.purged:
        return "superseded"
    if known and known.chain.author not in (None, new.sender):
        raise Rejected("not-the-author")
    if new.id in place.messages and place.messages[new.id].chain.retracted:
        return "superseded"
    stored = _at(place, event["id"])
    chain, before = stored.chain, stored.chain.contents()
    first_live = event["how"] == "live" and new not in stored.live_edits
    stored.live_edits |= {new} if first_live else set()
    if new in chain.edits:
        outcome = "duplicate"
    else:
        chain.edits.append(new)
        chain.fileless |= {new} if event.get("files") is None else set()
        if chain.original is None:
            stored.early.append(Copy(new.sender, w.now, new.content.files))
            _plan_recovery(w, stored)
            return "unresolved"
        outcome = revised(w, stored, before) if before and new in chain.heads() else "superseded"
    unfurl = outcome == "unchanged" and chain.heads() == [new]
    adds_mention = place.self_id in new.content.mentions and not (stored.came_addressed or unfurl)
    if first_live and before and adds_mention:
        attention.consider_inbound(w, stored)
    return outcome


def revised(w: World, stored: Message, before: set[Content]) -> str:
    if stored.chain.content and stored.chain.contents() == before:
        return "unchanged"
    outbox.source_changed(w, stored)
    if stored.chain.content:
        return "revised"
    _plan_recovery(w, stored)
    return "conflict"


def _plan_recovery(w: World, stored: Message) -> None:
    fetches = authority.can(found(stored.place.account), "fetch")
    if fetches and stored.recover_at is None and not stored.chain.gone:
        stored.recover_at = w.now + w.policy.recovery_seconds


def _edit_named(place: Place, id: str) -> Message | None:
    return next((m for m in place.messages.values() for e in m.chain.edits if e.id == id), None)


def retract(w: World, place: Place, event: Event) -> str:
    stored, edited = _at(place, event["id"]), _edit_named(place, event["id"])
    if stored.chain.gone:
        return "duplicate"
    stored.chain.retracted = True
    outbox.source_changed(w, stored)
    if edited is None:
        return "retracted" if stored.chain.original else "unresolved"
    chain, before = edited.chain, edited.chain.contents()
    chain.withdrawn |= {edit for edit in chain.edits if edit.id == event["id"]}
    if chain.original is None and not chain.purged:
        return "unresolved"
    return revised(w, edited, before) if before else "unchanged"


_KINDS = {"message": message, "edit": edit, "retract": retract}
for _name, _kind in _KINDS.items():
    step(_name)(partial(_deliver, _kind))


def _echo(w: World, place: Place, event: Event) -> str:
    echo, part = place.echoes.setdefault(event["id"], Echo()), event.get("key")
    seen = echo.seen_at is not None
    echo.seen_at = echo.seen_at if seen else w.now
    if echo.part:
        return "duplicate" if seen else "echo"
    if part and part.attempted and part.send.inbox.place is place:
        link(w, part, event["id"])
        outbox.arrived(w, part.send, part.send.parts.index(part))
        return "echo"
    if seen:
        return "duplicate"
    echo.stored, echo.kept = True, _copy(w, event)
    return "unresolved"


def link(w: World, part: Part, id: str) -> None:
    """A receipt or an echo has given our output this native id."""
    inbox = part.send.inbox
    place, echo = inbox.place, inbox.place.echoes.setdefault(id, Echo())
    if echo.part:
        return
    echo.part = part
    if part.id is None:  # a part that was sent twice is still one message
        part.id = id
        _adopt(w, _at(place, id), part)
    for account in w.declared:
        copy = w.place(account, place.name).messages.get(id)
        if copy and copy.place is not place and copy.chain.author == place.self_id:
            copy.cause = _sibling(w, copy, part, copy.live)
    for reply in sorted(place.messages.values(), key=lambda reply: reply.number):
        if reply.reply_to == id:
            foreign = reply.is_bots and not reply.bot
            if foreign and reply.live and reply.cause.hop <= part.cause.hop:
                reply.cause = Cause(part.cause.root, part.cause.hop + 1, "inferred")
            attention.consider_inbound(w, reply)


def _adopt(w: World, output: Message, part: Part) -> None:
    if output.chain.original or output.chain.purged:
        return
    inbox, output.kind, output.from_bot = part.send.inbox, "output", True
    output.number, output.at, output.thread = part.number, part.send.queued_at, inbox.thread
    output.chain.author, output.chain.original = inbox.place.self_id, part.content
    output.bot, part.message = inbox.bot.name, output
    if not output.chain.gone:
        output.live, output.cause = True, part.cause
        attention.admit(w, output)
    if part.send.payload is None:
        outbox.erase(w, output)


def choose(w: World, stored: Message, text: str) -> Result:
    chain, before = stored.chain, stored.chain.contents()
    if chain.state != "conflict":
        raise Refusal("no-conflict")
    if not (chosen := [head for head in chain.heads() if head.content.text == text]):
        raise Refusal("not-a-head")
    chain.select(chosen[0])
    return w.outcome(revised(w, stored, before))
