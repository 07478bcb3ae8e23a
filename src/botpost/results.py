"""What calls return. Ids of type `int` are botpost's own; a provider's ids are strings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from botpost.provider import Outgoing


class Ingested(NamedTuple):
    outcome: str
    """`accepted`, `duplicate`, `conflicting-evidence`, `revised`, `unchanged`, `superseded`,
    `conflict`, `retracted`, `unresolved`, `echo`, `rejected` or (a `CutOff`) `noted`."""
    id: int | None
    """The message's Source Event, once its original is known."""
    rule: str
    woke: tuple[str, ...] = ()
    """The bots for which it created waking attention, sorted."""
    code: str | None = None
    reason: str | None = None
    """With `code`, why it was `rejected`."""


@dataclass(frozen=True, slots=True)
class Published:
    """A Channel message or a report: `accepted`, or `duplicate` if its key was used before."""

    outcome: str
    id: int
    hop: int
    woke: tuple[str, ...]
    suppressed: Mapping[str, str]
    """Each bot that was kept from waking: `hop-limit`, `wake-limit` or `already-delivered`."""


@dataclass(frozen=True, slots=True)
class Queued:
    """A reply or a Service Action: `queued`, or `duplicate` if this very one was."""

    outcome: str
    id: int
    state: str


@dataclass(frozen=True, slots=True)
class Attachment:
    """A source's file. It has no type or size until somebody asks for its bytes."""

    id: str
    """Opaque. It selects this file of this source, and holds none of the provider's ids."""
    name: str
    """As the sender wrote it: text, and not yet a safe path."""


@dataclass(frozen=True, slots=True)
class Saved:
    """An independent copy of a source's file."""

    path: Path
    size: int

    @property
    def name(self) -> str:
        return self.path.name


@dataclass(frozen=True, slots=True)
class Selection:
    """A result's bytes as they were when a turn imported them. Only that turn can send them."""

    id: str
    name: str
    size: int


@dataclass(frozen=True, slots=True)
class Source:
    """A message with its current content."""

    id: int
    revision: int
    """The event that holds this content."""
    text: str
    sender: str
    """The provider's id for the sender, or a local actor's name."""
    author: str | None
    """The local actor behind the sender, where one is mapped."""
    from_bot: bool
    at: float
    native_id: str | None
    thread: str | None
    mentions: tuple[str, ...]
    files: tuple[Attachment, ...]
    hop: int
    reasons: tuple[str, ...] = ()
    """Why it was admitted, in a turn or an Inbox."""

    @property
    def edited(self) -> bool:
        return self.revision != self.id


@dataclass(frozen=True, slots=True)
class ContextItem:
    """Something that the bot may know. It is no command, and it authorizes nothing."""

    id: int
    text: str
    sender: str
    at: float
    truncated: bool
    provenance: str
    """`live`, `history`, `fetch` or `local`."""
    addressed: tuple[str, ...]
    """How it addressed the bot when it was written, if it did."""
    label: Literal["context-only"] = "context-only"


@dataclass(frozen=True, slots=True)
class Shown:
    """Where a message stands: `current`, `unresolved`, `conflict`, `retracted` or `purged`."""

    state: str
    id: int | None
    message: Source | None = None
    """Only while it is `current`."""
    heads: tuple[Source, ...] = ()
    """The rivals, while it is in `conflict`."""

    @property
    def text(self) -> str | None:
        return self.message.text if self.message else None


@dataclass(frozen=True, slots=True)
class Detail:
    account: str | None
    """None in a Channel, or if the account's name has another fingerprint now."""
    conversation: str
    shown: Shown


@dataclass(frozen=True, slots=True)
class ChannelPage:
    messages: tuple[Source, ...]
    """Oldest first. Retracted messages and those in conflict are left out."""
    cursor: int
    """Pass it as `after` to read on."""


@dataclass(frozen=True, slots=True)
class InboxItem:
    state: str
    account: str | None
    """None in a Channel."""
    conversation: str
    message: Source


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof that the provider took one part. It proves neither delivery nor reading."""

    kind: Literal["native", "client-acknowledgement"]
    id: str
    server_id: str | None = None


@dataclass(frozen=True, slots=True)
class Send:
    """An Outbox Intent."""

    id: int
    state: str
    rule: str
    reason: str | None
    bot: str
    account: str | None
    conversation: str
    sources: tuple[int, ...]
    slot: str | None
    text: str
    keys: tuple[str, ...]
    """One for each part."""
    attempts: int
    receipts: tuple[Receipt, ...]


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt that is committed, and may now be made."""

    send: int
    number: int
    account: str
    outgoing: Outgoing
    lease_seconds: float = 60
    """It is `unknown` if its end has not been recorded by then."""


@dataclass(frozen=True, slots=True)
class Dispatched:
    attempt: Attempt
    state: str
    """The send's state once the provider's answer was recorded."""
