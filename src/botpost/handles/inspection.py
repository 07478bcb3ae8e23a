"""What an operator can see. None of it changes anything."""

from typing import Annotated

from pydantic import Field

from botpost.events import Id
from botpost.findings import Entry, Grant, Health, LogPage, Place, Status, Story
from botpost.handles.base import Handle, Limit, RowId, checked
from botpost.results import Send, Shown
from botpost.store.queries import entries, health, logs, lookup, messages, sends, stories

NativeId = Annotated[str, Field(strict=True, min_length=1, pattern=r"^[^\x00]*$")]


class Inspection(Handle):
    @checked
    def explain(
        self, id: RowId | NativeId, account: Id | None = None, conversation: Id | None = None
    ) -> list[Story]:
        """The story of each message that has this id: a provider's, or ours."""
        return self._db.read(stories.explain, id, account, conversation)

    @checked
    def status(self, *, limit: Limit = 20) -> Status:
        """Each account's health, and the dead ends: at most `limit` of each kind."""
        return self._db.read(health.status, limit)

    def health(self) -> tuple[Health, ...]:
        """How each account is doing."""
        return self._db.read(health.accounts)

    @checked
    def grants(self, account: Id) -> list[Grant]:
        return self._db.read(health.grants, account)

    @checked
    def log(
        self,
        conversation: Id,
        account: Id | None = None,
        *,
        after: RowId | None = None,
        before: RowId | None = None,
        limit: Limit = 50,
    ) -> LogPage:
        """A page of a Channel or a conversation: the latest, unless a cursor is given."""
        return self._db.read(logs.log, conversation, account, after, before, limit)

    @checked
    def conversations(self, *, limit: Limit = 1_000) -> list[Place]:
        """The newest Channels and conversations."""
        return self._db.read(logs.places, limit)

    @checked
    def audit(self, *, limit: Limit = 50) -> list[Entry]:
        """The latest acts of operators, and changes of authority."""
        return self._db.read(entries.audit, limit)

    @checked
    def rejections(self, *, limit: Limit = 50) -> list[Entry]:
        """The latest events that the gate turned away."""
        return self._db.read(entries.rejections, limit)

    @checked
    def find(
        self, id: RowId | NativeId, account: Id | None = None, conversation: Id | None = None
    ) -> int:
        """Our id for the one message that a provider's id names, even if only an edit has come."""
        return self._db.read(lookup.find, id, account, conversation)

    @checked
    def show(self, message: RowId) -> Shown:
        """Where a message stands, and its current content."""
        return self._db.read(messages.show, message)

    @checked
    def show_send(self, send: RowId) -> Send:
        """One send, with its attempts and receipts."""
        return self._db.read(sends.send, send)

    def actors(self) -> dict[str, str]:
        """Each actor's name, and whether it is a `bot`, a `human` or a `system`."""
        return self._db.read(lambda tx: {a.name: a.kind for a in tx.directory.actors.values()})

    @checked
    def outbox(self, *, after: RowId = 0, limit: Limit = 1_000) -> list[Send]:
        """Sends, oldest first."""
        return self._db.read(sends.page, after, limit)
