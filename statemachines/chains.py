"""Finding conversations, messages and their revision chains."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from botpost.events import File
from botpost.results import Source
from botpost.statemachines import indexes
from botpost.statemachines.content import Content
from botpost.statemachines.directory import not_found
from botpost.statemachines.files import attachments
from botpost.statemachines.heads import Head, Heads
from botpost.statemachines.records import Chain, Conversation, Echo, EventRow, Part
from botpost.statemachines.run import Place, Tx

_CACHED_CONVERSATIONS = 50_000


def remember(tx: Tx, row: Conversation) -> Place:
    found, cache = Place(row.id, row.account, row.name), tx.cache
    if row.saved:  # a new one may yet be discarded
        if len(cache.places) >= _CACHED_CONVERSATIONS:
            cache.places.clear()
            cache.conversations.clear()
        cache.places[row.id], cache.conversations[row.account, row.name] = found, row.id
    return found


def find_conversation(tx: Tx, account: int, name: str) -> int | None:
    if found := tx.cache.conversations.get((account, name)):
        return found
    rows = tx.find(indexes.CONVERSATION_NAMED, account, name)
    return remember(tx, rows[0]).id if rows else None


def conversation(tx: Tx, account: int, name: str) -> int:
    """Its id. It is made if it is new."""
    return find_conversation(tx, account, name) or (
        tx.add(Conversation(id=tx.stored.next_id(Conversation), account=account, name=name)).id
    )


def place(tx: Tx, conversation: int) -> Place:
    return tx.cache.places.get(conversation) or remember(tx, tx.require(Conversation, conversation))


def load(tx: Tx, conversation: int, native_id: str) -> Chain:
    return tx.load(Chain, "revision", conversation, native_id)


def heads(chain: Chain) -> Heads:
    return tuple(Head(*head) for head in json.loads(chain.heads)) if chain.heads else ()


def set_heads(chain: Chain, heads: Heads) -> None:
    chain.heads = json.dumps(heads, separators=(",", ":")) if heads else None


def event(tx: Tx, event_id: int) -> EventRow:
    found = tx.get(EventRow, event_id)
    if found is None:
        raise not_found("message", event_id)
    return found


def output_named(tx: Tx, conversation: int, native_id: str | None) -> int | None:
    """The part of ours that a receipt or an echo has given this id."""
    echo = tx.get(Echo, conversation, native_id) if native_id else None
    return echo.part if echo else None


def beside(tx: Tx, conversation: int, native_id: str) -> list[EventRow]:
    """The events of a chain other than its original, oldest first."""
    return tx.find(indexes.BESIDE_CHAIN, conversation, native_id)


def standing_events(tx: Tx, chain: Chain, author: str, *kinds: str) -> list[EventRow]:
    """The author's events of these kinds beside a chain, without edits that were withdrawn."""
    rows = beside(tx, chain.conversation, chain.native_id)
    rows = [row for row in rows if row.kind in kinds and row.sender == author]
    named = [(row.conversation, row.revision_id) for row in rows if row.revision_id]
    about = (row for found in tx.peek_each(indexes.BESIDE_CHAIN, named) for row in found)
    withdrawn = {row["native_id"] for row in about if row["kind"] == "retraction"}
    return [row for row in rows if row.revision_id not in withdrawn]


def append(tx: Tx, row: EventRow, rule: int) -> int:
    """Give an event the server's id and time, and store it."""
    row.id, row.received_at, row.rule = tx.stored.next_id(EventRow), tx.now, rule
    return tx.add(row).id


def content(original: EventRow, revision: EventRow) -> Content:
    """An edit that states no files has the original's."""
    said = revision.content
    return said._replace(files=original.files) if revision.keeps_files else said


def standing(chain: Chain) -> str:
    """The `source` fact of attention."""
    return chain.state if chain.state in ("current", "conflict") else "retracted"


class Linked(NamedTuple):
    """An original and its chain."""

    original: EventRow
    chain: Chain

    @property
    def head(self) -> int:
        return heads(self.chain)[-1].event if self.chain.heads else self.original.id

    @property
    def standing(self) -> str:
        return standing(self.chain)

    def content(self, revision: EventRow) -> Content:
        return content(self.original, revision)

    def files(self, revision: EventRow) -> tuple[File, ...]:
        return self.content(revision).descriptors()

    def change_since(self, tx: Tx, observed: int) -> str:
        """`same`, `revised`, `conflict` or `retracted`."""
        if self.standing != "current":
            return self.standing
        head = self.head
        same = head == observed or self.content(event(tx, head)) == self.content(
            event(tx, observed)
        )
        return "same" if same else "revised"

    def source(self, tx: Tx, revision: int | None = None, **extra: Any) -> Source:
        original, shown = self.original, event(tx, revision or self.head)
        said = self.content(shown)
        return Source(
            id=original.id,
            revision=shown.id,
            text=said.text,
            sender=original.sender,
            author=tx.directory.actors[original.actor].name if original.actor else None,
            from_bot=bool(original.from_bot),
            at=original.at,
            native_id=None if original.provenance == "local" else original.native_id,
            thread=original.thread,
            mentions=said.mentioned(),
            files=attachments(original.id, said.descriptors()) if said.files else (),
            hop=self.chain.hop or 0,
            **extra,
        )


def linked_each(tx: Tx, messages: Sequence[int]) -> list[Linked]:
    """`linked`, with a few round trips however many there are."""
    if len(messages) > 1:
        tx.stored.preload(EventRow, [(message,) for message in messages])
        rows = (event(tx, message) for message in messages)
        tx.stored.preload(Chain, [(r.conversation, r.native_id) for r in rows if r.native_id])
    found = [linked(tx, message) for message in messages]
    tx.stored.preload(EventRow, [(one.head,) for one in found if one.chain.heads])
    return found


def linked(tx: Tx, message: int) -> Linked:
    """Any event of a linked chain leads to it."""
    row = event(tx, message)
    native_id = row.native_id or tx.require(Part, message).native_id
    chain = load(tx, row.conversation, native_id) if native_id else None
    if chain is None or chain.message is None:
        raise not_found("message", message)
    return Linked(event(tx, chain.message), chain)
