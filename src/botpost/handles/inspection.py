"""What an operator can see. None of it changes anything."""

from typing import Annotated

from pydantic import Field

from botpost.events import Id
from botpost.handles.base import Handle, Limit, RowId, checked
from botpost.results import Send, Shown
from botpost.store.queries import lookup, messages, sends

NativeId = Annotated[str, Field(strict=True, min_length=1, pattern=r"^[^\x00]*$")]


class Inspection(Handle):
    @checked
    def find(
        self, id: RowId | NativeId, account: Id | None = None, conversation: Id | None = None
    ) -> int:
        """Our id for the one message that a provider's id names, even if only an edit has come."""
        return self._db.read(lookup.find, id, account, conversation)

    @checked
    def show(self, message: RowId) -> Shown:
        return self._db.read(messages.show, message)

    @checked
    def show_send(self, send: RowId) -> Send:
        return self._db.read(sends.send, send)

    def actors(self) -> dict[str, str]:
        """Each actor's name, and whether it is a `bot`, a `human` or a `system`."""
        return self._db.read(lambda tx: {a.name: a.kind for a in tx.directory.actors.values()})

    @checked
    def outbox(self, *, after: RowId = 0, limit: Limit = 1_000) -> list[Send]:
        """Sends, oldest first."""
        return self._db.read(sends.page, after, limit)
