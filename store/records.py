"""Rows that commands read, change and save.

A record's `__dict__` holds only the columns that were set, so a new row binds no NULLs, which
the sqlite3 module binds slowly. Its class holds the defaults.
"""

from typing import Any, ClassVar, Self

import sqlalchemy as sa

from botpost.statemachines.causes import Cause
from botpost.statemachines.content import Content
from botpost.statemachines.sending import Progress
from botpost.store import schema
from botpost.store.statements import Row


class Record:
    __slots__ = ("__dict__", "saved")

    table: ClassVar[sa.Table]
    saved: dict[str, Any] | None
    """The row as the database has it."""

    def __init__(self, **columns: Any) -> None:
        self.__dict__ = columns
        self.saved = None

    @classmethod
    def of(cls, row: Row) -> Self:
        """The row may have columns of other tables too, which are never saved."""
        record = cls.__new__(cls)
        record.saved = dict(zip(row._fields, row, strict=True))
        record.__dict__ = record.saved.copy()
        return record

    def put(self, **columns: Any) -> None:
        """Set those of the columns that have a value."""
        for name, value in columns.items():
            if value is not None:
                self.__dict__[name] = value


class EventRow(Record):
    table = schema.event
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


class Chain(Record):
    table = schema.chain
    conversation: int
    native_id: str
    state: str
    rule: int
    message: int | None = None
    live: int | None = None
    root: int | None = None
    hop: int | None = None
    link: str | None = None
    recover_at: float | None = None
    heads: str | None = None

    @property
    def known(self) -> bool:
        """Whether any event of the chain has been kept."""
        return "rule" in self.__dict__

    @property
    def cause(self) -> Cause:
        return Cause(self.root, self.hop or 0, None, self.link or "root")

    def set_cause(self, cause: Cause) -> None:
        if cause.link != (self.link or "root") or cause.hop or self.hop:
            self.root, self.hop, self.link = cause.root, cause.hop, cause.link


class Attention(Record):
    table = schema.attention
    message: int
    bot: int
    conversation: int
    thread: str
    state: str
    rule: int
    decided_by: int | None = None
    reasons: str | None = None
    digest: int | None = None
    at: float | None = None
    doubted: int | None = None


class TurnRow(Record):
    table = schema.turn
    id: int
    bot: int
    conversation: int
    thread: str
    state: str
    rule: int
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


class Intent(Record, Progress):
    table = schema.intent
    id: int
    bot: int
    conversation: int
    turn: int | None = None
    source: int | None = None
    slot: str | None = None
    request: str | None = None
    digest: str
    file: str | None = None
    epoch: int
    state: str
    rule: int
    reason: str | None = None
    attempts: int = 0
    attempted_at: float | None = None
    due_at: float | None = None
    deadline: float | None = None
    lease_seconds: float = 0

    @property
    def kept(self) -> bool:
        return "id" in self.__dict__


class Echo(Record):
    table = schema.echo
    conversation: int
    native_id: str
    state: str
    rule: int
    part: int | None = None
    deadline: float | None = None


class GrantRow(Record):
    table = schema.grant
    binding: int
    kind: str
    conversation: str
    state: str
    rule: int
    revision: int = 0


class Delivery(Record):
    table = schema.delivery
    root: int
    bot: int
    state: str
    rule: int
    wakes: int = 0


class AttachmentRow(Record):
    table = schema.attachment
    id: str
    state: str
    rule: int
    path: str = ""
    size: int | None = None
    deadline: float | None = None
    lease_seconds: float = 0
