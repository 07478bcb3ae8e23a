"""What an operator's calls return. Times are Unix seconds."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Purged:
    """What a purge erased, or what a dry run would."""

    messages: int
    sends: int
    fragments: int
    """Differing copies and other senders' edits, of messages that are kept."""
    in_flight: tuple[int, ...]
    """Sends that were left, because an attempt is under way. Purge again once it has ended."""
    scrubbed: bool
    """Whether the database's own files are now free of the content."""
    backups: tuple[Path, ...]
    """Automatic backups, which a purge does not change."""


@dataclass(frozen=True, slots=True)
class Remedy:
    does: str
    command: tuple[str, ...]
    """The arguments of `botpost`, unquoted."""


@dataclass(frozen=True, slots=True)
class DeadEnd:
    """Something that stays as it is until an operator decides."""

    kind: str
    """`parked`, `hop-limit`, `conflict`, `unresolved-edit`, `fetch-failing`, `paused`,
    `suspended`, `cut-off`, `unreadable`, `handler-failed`, or the state of a send: `unknown`,
    `failed`, `expired` or `grant-revoked`."""
    reason: str
    remedies: tuple[Remedy, ...]
    id: int | None = None
    """The message or the send."""
    account: str | None = None
    conversation: str | None = None
    bot: str | None = None
    at: float | None = None
    notice: int | None = None
    """What `clear` takes, for the kinds `cut-off`, `unreadable` and `handler-failed`."""


@dataclass(frozen=True, slots=True)
class Health:
    account: str
    bot: str
    connection: str
    """`ready`, or what stops the account: `disabled`, `bot-inactive`, `suspended`, `revoked`,
    `no-grant`, `cut-off` or `no-consumer`."""
    health: str
    """What became of the latest live message: `idle`, `not_addressed`, `context_only_captured`,
    `awaiting_turn`, `processing`, `reply_delivery_pending`, `replied_and_acknowledged`,
    `left_unanswered`, `withdrawn` or `processing_failed`."""
    latest: int | None
    """That message."""
    received_at: float | None
    attempted_at: float | None
    """When a send last began to leave."""
    waiting: int
    """Conversations and threads that wait for a turn."""
    waiting_since: float | None
    pending: int
    """Sends that are pending or in flight."""
    pending_since: float | None
    unknown: int


@dataclass(frozen=True, slots=True)
class Status:
    at: float
    paused: bool
    accounts: tuple[Health, ...]
    dead_ends: tuple[DeadEnd, ...]
    more: tuple[str, ...]
    """The kinds of dead end that were cut off at the limit."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing that happened, and the rule that decided it."""

    at: float
    about: str
    """An event's kind, or `admission`, `attention`, `turn`, `send`, `attempt`, `rejection`,
    or `authority`."""
    id: int | None
    """The event, turn or send."""
    detail: str = ""
    rule: str | None = None
    clauses: tuple[str, ...] = ()
    why: str = ""
    bot: str | None = None
    operator: str | None = None
    text: str | None = None


@dataclass(frozen=True, slots=True)
class Story:
    """All that the store knows of one message."""

    id: int | None
    """None if it was rejected, and so never stored."""
    native_id: str | None
    account: str | None
    conversation: str
    state: str
    """Its chain's state, a send's, `unmatched` or `expired` for a stray echo, or `rejected`."""
    verdicts: tuple[str, ...]
    """In a sentence for each bot: whether it replied, and if not, why."""
    entries: tuple[Entry, ...]
    dead_ends: tuple[DeadEnd, ...] = ()


@dataclass(frozen=True, slots=True)
class Line:
    id: int
    at: float
    sender: str
    state: str
    """Its chain's state, or its send's until that is accepted."""
    text: str | None
    """None if it is retracted, purged or in conflict."""
    files: tuple[str, ...]
    edited: bool
    native_id: str | None
    thread: str | None


@dataclass(frozen=True, slots=True)
class LogPage:
    lines: tuple[Line, ...]
    """Oldest first."""
    before: int | None
    """Pass it as `before` for the earlier page. None if there is none."""
    after: int
    """Pass it as `after` to read on."""


@dataclass(frozen=True, slots=True)
class Grant:
    kind: str
    """`receive`, which includes replying, or `post`."""
    conversation: str
    state: str


@dataclass(frozen=True, slots=True)
class Place:
    account: str | None
    """None for a Channel."""
    conversation: str
