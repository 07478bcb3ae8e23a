"""Finding conversations, chains and events. Within a transaction each has one object."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

from botpost.events import File
from botpost.results import Source
from botpost.statemachines.content import Content
from botpost.statemachines.files import attachments
from botpost.statemachines.revisions import Head, Heads
from botpost.store import schema
from botpost.store.directory import not_found
from botpost.store.records import Chain, EventRow
from botpost.store.statements import param
from botpost.store.transaction import Tx

_CACHED_CONVERSATIONS = 50_000

Key = tuple[int, str]
"""A chain's conversation and native id."""


def find_conversation(tx: Tx, account: int, name: str) -> int | None:
    known = tx.cache.conversations
    found = known.get((account, name))
    if found is None and (row := tx.peek(schema.conversation, account=account, name=name)):
        if len(known) >= _CACHED_CONVERSATIONS:
            known.clear()
        found = known[account, name] = row.id
    return found


def conversation(tx: Tx, account: int, name: str) -> int:
    found = find_conversation(tx, account, name)
    return found or tx.insert(schema.conversation, account=account, name=name)


class Place(NamedTuple):
    """What never changes of a conversation."""

    id: int
    account: int
    name: str


def place(tx: Tx, conversation: int) -> Place:
    known = tx.cache.places
    if conversation not in known:
        if len(known) >= _CACHED_CONVERSATIONS:
            known.clear()
        row = tx.one(schema.conversation, id=conversation)
        known[conversation] = Place(row.id, row.account, row.name)
    found: Place = known[conversation]
    return found


def preload_conversations(tx: Tx, account: int, names: Sequence[str]) -> None:
    """Find or make many conversations at once."""
    if not names:
        return
    known, columns = tx.cache.conversations, ("account", "name")
    keys = [(account, name) for name in names]
    if len(known) >= _CACHED_CONVERSATIONS:
        known.clear()
    for row in filter(None, tx.peek_each(schema.conversation, columns, keys)):
        known[account, row.name] = row.id
    new = [key for key in keys if key not in known]
    known.update(zip(new, tx.insert_each(schema.conversation, columns, new), strict=True))


def preload(tx: Tx, keys: Sequence[Key]) -> None:
    """Look up many chains at once."""
    known = tx.chains
    if not tx.unread.isdisjoint(keys):
        tx.flush()
    wanted = [key for key in keys if key not in known]
    rows = tx.peek_each(schema.chain, ("conversation", "native_id"), wanted)
    for key, row in zip(wanted, rows, strict=True):
        known[key] = row and Chain.of(row)


def is_absent(tx: Tx, key: Key) -> bool:
    if key not in tx.chains:
        preload(tx, (key,))
    return tx.chains[key] is None


def buffered(tx: Tx, key: Key) -> None:
    """An absent chain's row has been buffered, with no object to stand for it."""
    del tx.chains[key]
    tx.unread.add(key)


def preload_events(tx: Tx, ids: Sequence[int]) -> None:
    wanted = [(event_id,) for event_id in ids if event_id not in tx.events]
    for row in filter(None, tx.peek_each(schema.event, ("id",), wanted) if wanted else ()):
        tx.events[row.id] = EventRow.of(row)


def load(tx: Tx, conversation: int, native_id: str) -> Chain:
    """The stored chain, or an unsaved one in the machine's initial state."""
    key = conversation, native_id
    if is_absent(tx, key):
        state = tx.initial("revision")
        tx.chains[key] = Chain(conversation=conversation, native_id=native_id, state=state)
    return cast(Chain, tx.chains[key])


def save(tx: Tx, chain: Chain) -> None:
    tx.later(_save_all, chain)


def _save_all(tx: Tx, chains: list[Chain]) -> None:
    for chain in chains:
        tx.save(chain)


def heads(chain: Chain) -> Heads:
    return tuple(Head(*head) for head in json.loads(chain.heads)) if chain.heads else ()


def set_heads(chain: Chain, heads: Heads) -> None:
    chain.heads = json.dumps(heads, separators=(",", ":")) if heads else None


def event(tx: Tx, event_id: int) -> EventRow:
    found = tx.events.get(event_id) or tx.load(EventRow, id=event_id)
    if found is None:
        raise not_found("message", event_id)
    tx.events[event_id] = found
    return found


def _beside_chain() -> Any:
    column = schema.event.c
    return sa.select(column.id).where(
        column.conversation == param("conversation"),
        column.native_id == param("native_id"),
        schema.BESIDE_CHAIN,
    )


def beside(tx: Tx, conversation: int, native_id: str) -> list[int]:
    """The events of a chain other than its original, oldest first."""
    rows = tx.all(_beside_chain, conversation=conversation, native_id=native_id)
    return sorted(row.id for row in rows)


def _last_event() -> Any:
    return sa.select(sa.func.max(schema.event.c.id).label("id"))


def last_event(tx: Tx) -> int:
    return tx.all(_last_event)[0].id or 0


def append(tx: Tx, row: EventRow, rule: int) -> int:
    """Give an event the server's id and time, and store it."""
    row.id, row.received_at, row.rule = tx.connection.next_event_id(), tx.now, rule
    tx.add(schema.event, vars(row))
    tx.events[row.id] = row
    return row.id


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


def linked(tx: Tx, message: int) -> Linked:
    """Any event of a linked chain leads to it."""
    row = event(tx, message)
    native_id = row.native_id or tx.one(schema.part, id=message).native_id
    chain = load(tx, row.conversation, native_id) if native_id else None
    if chain is None or chain.message is None:
        raise not_found("message", message)
    return Linked(event(tx, chain.message), chain)
