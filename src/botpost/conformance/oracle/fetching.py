"""Bounded reads of one message from its provider (ADR-0036, and rulings 2, 9 and 24)."""

from collections.abc import Iterable
from typing import Any

from botpost.conformance.oracle import authority, inbound
from botpost.conformance.oracle.world import Message, Refusal, Result, World, step


@step("present")
def present(w: World, account: str | None = None, fetch: str = "found", **fields: Any) -> None:
    event = inbound.read_event(w, w.account(account), fields | {"gone": fetch == "gone"})
    answer = None if fetch == "fails" else event
    w.account(account).present[event["conversation"], event["id"]] = answer


@step("past")
def past(w: World, account: str | None = None, fails: bool = False, **fields: Any) -> None:
    event, pages = inbound.read_event(w, w.account(account), fields), w.account(account).past
    before = pages.get(event["conversation"]) or []
    pages[event["conversation"]] = None if fails else [*before, event]


@step("refresh")
def refresh(w: World, id: str, account: str | None = None, conversation: str = "c1") -> Result:
    bound, id, conversation = w.account(account), inbound.exact(id), inbound.exact(conversation)
    if not authority.can(bound, "fetch"):
        raise Refusal("capability-unavailable")
    if authority.barrier(bound, conversation):
        raise Refusal("grant-revoked")
    known = w.place(bound, conversation).messages.get(id)
    about = (
        known if known and known.kind == "inbound" else Message(w.place(bound, conversation), id)
    )
    w.fetches.append((bound.name, conversation, id, about.chain.author, about.thread, about.direct))
    if not (event := bound.present.get((conversation, id))):
        raise Refusal("provider-unavailable")
    result = inbound.receive(
        w, bound, inbound.retract if event["gone"] else inbound.message, event, "fetch"
    )
    stored = w.place(bound, conversation).messages.get(id)
    if event["gone"] or result["outcome"] in ("rejected", "conflicting-evidence"):
        return result
    if not stored or stored.chain.author != event["sender"]:
        return result
    outcome = _fetched(w, stored, event)
    return w.outcome("accepted" if result["outcome"] == "accepted" else outcome)


def _fetched(w: World, stored: Message, event: inbound.Event) -> str:
    """A fetch shows the present, unless its own marker, or its lack of one, shows it to lag."""
    chain, before = stored.chain, stored.chain.contents()
    copy = inbound.as_edit(stored.place, event | {"at": event.get("edited_at")})
    unedited = event.get("version") is event.get("edited_at") is None
    lags = any(head.outranks(copy) for head in chain.heads())
    same = before == {copy.content}
    if chain.gone or lags or (unedited and copy.content == chain.original):
        return "unchanged" if same else "superseded"
    if not same or all(copy.outranks(head) for head in chain.heads()):
        chain.select(copy)
        chain.fileless.discard(copy)
    return inbound.revised(w, stored, before)


def fetch_sources(w: World, sources: Iterable[Message]) -> bool:
    """Fetch first where edits come unannounced. False if some source could not be checked."""
    for source in list(sources):
        account, name = source.place.account, source.place.name
        if (
            account
            and source.kind == "inbound"
            and authority.can(account, "fetch")
            and not authority.can(account, "edits")
            and not authority.barrier(account, name)
        ):
            try:
                if refresh(w, source.id, account.name, name)["outcome"] == "rejected":
                    return False
            except Refusal:
                return False
    return True


@step("recover")
def recover(w: World) -> Result:
    """An early edit or a conflict gets one fetch."""
    for account in w.connections:
        due = [
            (m.recover_at, order, m.id, m)
            for order, place in enumerate(w.places.values())
            for m in place.messages.values()
            if place.account is account and m.recover_at is not None and m.recover_at <= w.now
        ]
        if due:
            stored = min(due)[-1]
            stored.recover_at = None
            if stored.chain.state in ("unresolved", "conflict"):
                where = {"account": account.name, "conversation": stored.place.name}
                w.play({"do": "refresh", "id": stored.id, **where})
            return {"outcome": "recovered"}
    return {"outcome": "idle"}
