"""A turn's handle: one bot's claim on the ready sources of one conversation."""

from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Lock

from pydantic import InstanceOf

from botpost.errors import Refused
from botpost.events import Id, Text
from botpost.handles import files, reading
from botpost.handles.actors import Assignment, Voice
from botpost.handles.base import Hub, RowId, T, checked
from botpost.results import ContextItem, Published, Queued, Saved, Selection, Source
from botpost.statemachines.content import clean, clip
from botpost.store.commands import channels, claims, replies, selections, turns, workspaces
from botpost.store.commands.attachments import Request
from botpost.store.commands.claims import Claim
from botpost.store.commands.speakers import Named

Target = InstanceOf[Source] | RowId


class Turn(Voice):
    id: int
    """The same in every try."""
    tries: int
    bot: str
    account: str | None
    """None in a Channel."""
    conversation: str
    thread: str | None
    messages: tuple[Source, ...]
    """What the turn is to answer, oldest first."""
    context: tuple[ContextItem, ...]
    history: str
    """`synced`, `unavailable`, or `off`."""

    def __init__(self, hub: Hub, claim: Claim) -> None:
        super().__init__(hub, claim.ticket)
        self._ticket, self._scope = claim.ticket, claim.scope
        self._steps, self._stepping = 0, Lock()
        self.id, self.tries, self.bot = claim.ticket.turn, claim.tries, claim.bot
        self.account, self.conversation = claim.account, claim.conversation
        self.thread, self.messages, self.context = claim.thread, claim.messages, claim.context
        self.history = str(claim.history)

    def __repr__(self) -> str:
        return f"<Turn {self.id} of {self.bot!r} in {self.conversation!r}>"

    @checked
    def reply(
        self,
        text: Text,
        *,
        to: Target | Sequence[Target] | None = None,
        slot: Id = turns.DEFAULT_SLOT,
        mentions: Sequence[Id] = (),
    ) -> Queued:
        """Answer every source of the turn, or those in `to`, along the last one's route.

        A named `slot` leaves the default one free, as a progress note should. The reply pings
        nobody but `mentions`. If a source has changed, this raises, and it is offered again.
        """
        sources = self._fetched(to)
        args = self._ticket, text, mentions, sources, slot
        return self._write(replies.reply, *args, scope=self._scope)

    def workspace(self) -> Path:
        """The directory that the bot's Workspace Grant covers."""
        return self._db.read(workspaces.to_read, self._ticket)

    @checked
    def save(
        self,
        file_id: Text,
        *,
        progress: files.Progress | None = None,
        wait_seconds: files.Wait = files.WAIT_SECONDS,
    ) -> Saved:
        """Copy one of a source's `files` into the workspace, downloading it on first use.

        It overwrites nothing, so use the path that it returns. `wait_seconds` bounds the wait
        for another caller's download of the same file.
        """
        request = Request(file_id, self._ticket, self._hub.fingerprints)
        return files.save(self._hub, request, self._hub.providers, None, progress, wait_seconds)

    @checked
    def import_file(self, path: Text | Path) -> Selection:
        """Select a result in the workspace, as its bytes are now. This sends nothing."""
        return files.select(self._hub, self._ticket, self._scope, Path(path))

    @checked
    def reply_file(
        self,
        selection: InstanceOf[Selection] | Id,
        *,
        to: Target | Sequence[Target] | None = None,
    ) -> Queued:
        """Answer with a selection or its id, as `reply` does with text, and in the same slot."""
        chosen = selection.id if isinstance(selection, Selection) else clean(selection)
        args = self._ticket, chosen, self._fetched(to)
        return self._write(selections.reply, *args, scope=self._scope)

    def _fetched(self, to: Target | Sequence[Target] | None) -> list[int] | None:
        """A fetch that fails here is made again, and must succeed, before the attempt."""
        listed = [to] if isinstance(to, Source | int) else to
        ids = None if listed is None else [t.id if isinstance(t, Source) else t for t in listed]
        if self._hub.fetching:
            reading.fetch_sources(self._hub, self._db.read(replies.plan_fetches, self._ticket, ids))
        return ids

    @checked
    def send(self, channel: Id, text: Text, *, mentions: Sequence[Id] = ()) -> Published:
        """Say something in a Channel. Another try of this turn does not say it twice."""
        return self._step(channels.send, channel, text, mentions)

    def _step(self, command: Callable[..., T | Refused], *args: object) -> T:
        """A step is keyed by its number, which a refusal does not use up."""
        with self._stepping:
            result = self._write(command, self._ticket, *args, self._steps)
            self._steps += 1
            return result

    @checked
    def post(
        self,
        account: Id,
        conversation: Id,
        text: Text,
        *,
        thread: Id | None = None,
        mentions: Sequence[Id] = (),
    ) -> Queued:
        """A proactive post, under a Service Grant, and fenced on this turn's sources."""
        self._fetched(None)
        target = account, conversation, thread
        return self._step(replies.post, target, text, mentions)

    @checked
    def assign(self, *, reads: Sequence[Id] = ()) -> Assignment:
        """Open an Assignment Session that may read these of the bot's Channels."""
        name = self._step(channels.assign, reads)
        return Assignment(self._hub, Named("session", name))

    def observe(self) -> tuple[Source, ...]:
        """Take in the sources as they are now, so that this turn can answer their new content."""
        self.messages = self._write(claims.observe, self._ticket, scope=self._scope)
        return self.messages

    def renew(self) -> None:
        """Start the lease again. `serve` does this for its turns."""
        self._write(turns.renew, self._ticket, scope=self._scope)

    def finish(self) -> None:
        """The handler succeeded. A source that it did not answer is knowingly left."""
        self._write(turns.finish, self._ticket, scope=self._scope)

    @checked
    def fail(self, reason: Text | None = None) -> None:
        """The turn is tried again, or parked. The reason is stored: keep message text out of it."""
        stored = reason and clip(self._db.setting.policy, reason)
        self._write(turns.fail, self._ticket, stored, scope=self._scope)

    def release(self) -> None:
        """Hand the turn back at a clean shutdown, at no cost in tries."""
        self._write(turns.release, self._ticket, scope=self._scope)
