"""The rows that the core reads and changes, as plain objects.

A new record's `__dict__` holds only the columns that were set, so it binds no NULLs, which the
sqlite3 module binds slowly. Its class holds the defaults. `store/schema.py` explains the columns.
"""

import json
from collections.abc import Callable
from operator import itemgetter
from typing import Any, ClassVar, Self

from botpost.statemachines.causes import Cause
from botpost.statemachines.content import Content
from botpost.statemachines.sending import Progress

Values = dict[str, Any]
"""A row's columns by name. Once it has been stored or loaded, nobody changes it."""

Key = tuple[Any, ...]
KINDS: list[type["Record"]] = []


class Record:
    __slots__ = ("__dict__", "saved")
    table: ClassVar[str]
    identity: ClassVar[tuple[str, ...]]
    """The columns that tell one row from another."""
    locked: ClassVar[bool]
    """Whether it may be read and changed only under the lock of its `conversation`."""
    key_of: ClassVar[Callable[[Values], Key]]
    saved: Values | None
    """The row as it is stored."""

    def __init_subclass__(cls, table: str = "", key: str = "id", locked: bool = False) -> None:
        cls.table, cls.identity, cls.locked = table, tuple(key.split()), locked
        cls.key_of = staticmethod(itemgetter(*key.split()) if " " in key else lambda r: (r[key],))
        if table:
            KINDS.append(cls)

    def __init__(self, **columns: Any) -> None:
        self.__dict__ = columns
        self.saved = None

    @classmethod
    def of(cls, row: Values) -> Self:
        record = cls.__new__(cls)
        record.saved, record.__dict__ = row, row.copy()
        return record

    def put(self, **columns: Any) -> None:
        """Set those of the columns that have a value."""
        for name, value in columns.items():
            if value is not None:
                self.__dict__[name] = value


class Stateful(Record):
    """One machine. It is stored from the first rule that acts on it."""

    state: str
    rule: int

    @property
    def known(self) -> bool:
        return "rule" in self.__dict__


# Authority. The core reads most of it through the `Directory`.


class StoreRow(Record, table="store"):
    epoch: int
    paused: int
    policy: str | None
    restored_at: float | None
    replaying: int
    retired: str | None


class AccountRow(Record, table="account"):
    id: int
    fingerprint: str
    cursor: str | None
    consumer: str | None
    consumer_until: float
    lease_seconds: float


class BindingRow(Record, table="binding"):
    suspension: str | None


class GrantRow(Stateful, table="binding_grant", key="binding kind conversation"):
    binding: int
    kind: str
    conversation: str
    revision: int = 0


class SessionRow(Record, table="session", key="name"):
    name: str
    bot: int
    role: str
    channels: str | None = None
    turn: int | None = None
    source: int | None = None


# Messages.


class Conversation(Record, table="conversation"):
    id: int
    account: int
    name: str
    paused: int = 0


class EventRow(Record, table="event"):
    id: int
    conversation: int
    native_id: str | None = None
    kind: str
    provenance: str
    rule: int
    received_at: float
    sent_at: float | None = None
    sender: str
    actor: int | None = None
    from_bot: int | None = None
    direct: int | None = None
    reply_to: str | None = None
    thread: str | None = None
    root: int | None = None
    hop: int | None = None
    parent: int | None = None
    version: int | None = None
    edited_at: float | None = None
    tiebreak: str | None = None
    revision_id: str | None = None
    digest: str | None = None
    mentions: str | None = None
    keeps_files: int | None = None
    files: str | None = None
    text: str | None = None

    @property
    def content(self) -> Content:
        return Content(self.text or "", self.mentions, self.files)

    @property
    def at(self) -> float:
        return self.received_at if self.sent_at is None else self.sent_at

    @property
    def marked(self) -> bool:
        """Whether it carries an edit marker."""
        return self.version is not None or self.edited_at is not None


class Chain(Stateful, table="chain", key="conversation native_id", locked=True):
    """A message's revisions."""

    conversation: int
    native_id: str
    message: int | None = None
    live: int | None = None
    root: int | None = None
    hop: int | None = None
    link: str | None = None
    recover_at: float | None = None
    heads: str | None = None

    @property
    def cause(self) -> Cause:
        return Cause(self.root, self.hop or 0, None, self.link or "root")

    def set_cause(self, cause: Cause) -> None:
        if cause.link != (self.link or "root") or cause.hop or self.hop:
            self.root, self.hop, self.link = cause.root, cause.hop, cause.link


class Placement(Record, table="placement", key="message channel"):
    message: int
    channel: int


class RecentOutput(Record, table="recent_output", key="conversation hop", locked=True):
    conversation: int
    hop: int
    root: int
    message: int
    at: float
    after: int


class HistoryCursor(Record, table="history_cursor", key="conversation thread", locked=True):
    cursor: str


class Rejection(Record, table="rejection", key="native_id account conversation rule"):
    reason: str


class Notice(Record, table="notice", key="key"):
    id: int
    reason: str
    at: float
    open: int


class Delivery(Stateful, table="delivery", key="root bot"):
    root: int
    bot: int
    wakes: int = 0


# Attention and turns.


class Attention(Stateful, table="attention", key="message bot", locked=True):
    message: int
    bot: int
    conversation: int
    thread: str
    decided_by: int | None = None
    reasons: str | None = None
    digest: int | None = None
    at: float | None = None
    doubted: int | None = None

    @property
    def why(self) -> tuple[str, ...]:
        """The reasons for which it was admitted."""
        return tuple(json.loads(self.reasons)) if self.reasons else ()


class ContextMark(Record, table="context_mark", key="conversation bot", locked=True):
    at: float
    message: int


class WakeupRow(Record, table="wakeup", key="conversation bot thread", locked=True):
    conversation: int
    bot: int
    thread: str
    message: int
    due_at: float
    digested: int
    burst_at: float | None


class TurnRow(Stateful, table="turn", locked=True):
    id: int
    bot: int
    conversation: int
    thread: str
    claim: int = 0
    tries: int = 0
    shown: int = 0
    due_at: float | None = None
    lease_seconds: float = 0
    started_at: float = 0
    moved_at: float = 0
    deferrals: int = 0
    relayed: int = 0
    origin: int | None = None
    edition: int = 0


class TurnItem(Record, table="turn_item", key="turn message"):
    turn: int
    message: int
    role: str
    position: int
    observed: int


class OnceResult(Record, table="once_result"):
    id: int
    json: str | None


class OnceSource(Record, table="once", key="message key"):
    key: str
    result: int


# The outbox.


class Intent(Stateful, Progress, table="intent", locked=True):
    id: int
    kind: str
    target: int | None = None
    not_before: float = 0
    bot: int
    conversation: int
    turn: int | None = None
    source: int | None = None
    slot: str | None = None
    request: str | None = None
    digest: str
    file: str | None = None
    epoch: int
    reason: str | None = None
    attempts: int = 0
    attempted_at: float | None = None
    due_at: float | None = None
    deadline: float | None = None
    lease_seconds: float = 0

    @property
    def kept(self) -> bool:
        return "id" in self.__dict__


class ReplySource(Record, table="tie", key="intent message"):
    """A send's dependence on one source, as its turn observed that."""

    intent: int
    message: int
    bot: int
    observed: int
    slot: str | None = None
    """The slot that it holds."""


class Part(Record, table="part"):
    id: int
    intent: int
    number: int
    key: str
    attempted: int = 0
    native_id: str | None = None
    acknowledgement: str | None = None
    server_id: str | None = None
    inferred: int | None = None


class AttemptRow(Record, table="attempt", key="intent number"):
    part: int
    outcome: str | None = None
    reason: str | None = None


class Echo(Stateful, table="echo", key="conversation native_id", locked=True):
    conversation: int
    native_id: str
    part: int | None = None
    deadline: float | None = None


# Files.


class WorkspaceRow(Stateful, table="workspace", key="bot"):
    bot: int
    folder: str = ""


class AttachmentRow(Stateful, table="attachment"):
    id: str
    path: str = ""
    size: int | None = None
    deadline: float | None = None
    lease_seconds: float = 0


class SelectionRow(Record, table="selection"):
    id: str
    turn: int
    name: str
    size: int
    used: int = 0


class FileToDelete(Record, table="litter", key="path"):
    path: str


# Audit.


class RuleName(Record, table="rule", key="code"):
    name: str


class JournalEntry(Record, table="journal"):
    kind: str
    subject: int
    detail: str | None
