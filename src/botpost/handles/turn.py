"""A turn's handle: one bot's claim on the ready sources of one conversation."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

from pydantic import Field, InstanceOf

from botpost.errors import Refused
from botpost.events import Id, Text
from botpost.handles import files, reading, side_effects
from botpost.handles.actors import Assignment, Voice
from botpost.handles.base import Resources, RowId, T, checked
from botpost.results import ContextItem, Published, Queued, Saved, Selection, Source
from botpost.statemachines import channels, claims, once, replies, selections, turns, workspaces
from botpost.statemachines.attachments import Request
from botpost.statemachines.claims import Claim
from botpost.statemachines.content import clean, clip
from botpost.statemachines.speakers import Named

Target = InstanceOf[Source] | RowId


class Turn(Voice):
    id: int
    """The same in every try at the same content. After an edit, a retry has another."""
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

    def __init__(self, resources: Resources, claim: Claim) -> None:
        super().__init__(resources, claim.ticket)
        self._ticket, self._scope = claim.ticket, claim.scope
        self._edition, self._deferred = claim.edition, False
        self._steps, self._stepping = Counter[Hashable](), Lock()
        self._effects = side_effects.Running()
        self.id, self.tries, self.bot = claim.ticket.turn, claim.tries, claim.bot
        self.account, self.conversation = claim.account, claim.conversation
        self.thread, self.messages, self.context = claim.thread, claim.messages, claim.context
        self.history = str(claim.history)

    def __repr__(self) -> str:
        return f"<Turn {self.id} of {self.bot!r} in {self.conversation!r}>"

    @property
    def text(self) -> str:
        """All of the turn's messages as one text, each on a new line."""
        return "\n".join(message.text for message in self.messages if message.text)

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

        A named `slot` takes one note a turn, and leaves the default one free. The reply pings
        nobody but `mentions`. If a source has changed, this raises, and it is offered again.
        """
        sources = self._fetched(to, final=self.account is None)
        args = self._ticket, text, mentions, sources, slot
        return self._write(replies.reply, *args, scope=self._scope)

    def workspace(self) -> Path:
        """The directory that the bot's Workspace Grant covers."""
        return self._db.read(workspaces.to_read, self._ticket).folder

    @checked
    def save(
        self,
        file_id: Text,
        *,
        progress: files.Progress | None = None,
        wait_seconds: files.Wait = files.WAIT_SECONDS,
    ) -> Saved:
        """Copy one of a source's `files` into this conversation's folder of the workspace.

        It downloads on first use, and overwrites nothing, so use the path that it returns.
        `wait_seconds` bounds the wait for another caller's download of the same file.
        """
        request = Request(file_id, self._ticket, self._resources.fingerprints)
        return files.save(
            self._resources, request, self._resources.providers, None, progress, wait_seconds
        )

    @checked
    def import_file(self, path: Text | Path) -> Selection:
        """Select a result in the workspace, as its bytes are now. This sends nothing.

        A relative path is looked for in this conversation's folder, and then in the workspace.
        """
        return files.select(self._resources, self._ticket, self._scope, Path(path), private=False)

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

    def _fetched(
        self, to: Target | Sequence[Target] | None, *, final: bool = False
    ) -> list[int] | None:
        """A send is fetched for again before its attempt. What takes effect at once is `final`."""
        listed = [to] if isinstance(to, Source | int) else to
        ids = None if listed is None else [t.id if isinstance(t, Source) else t for t in listed]
        plans = (
            self._db.read(replies.plan_fetches, self._ticket, ids)
            if self._resources.fetching
            else ()
        )
        if (failure := reading.fetch_sources(self._resources, plans)) and final:
            advice = f"A source could not be checked for edits ({failure.reason}). Try again."
            raise Refused("provider-unavailable", advice, reason=failure.reason)
        return ids

    @checked
    def send(self, channel: Id, text: Text, *, mentions: Sequence[Id] = ()) -> Published:
        """Say something in a Channel, fenced on this turn's sources. A retry does not repeat it."""
        self._fetched(None, final=True)
        return self._step(channel, channels.send, channel, text, mentions)

    def _step(self, target: Hashable, command: Callable[..., T | Refused], *args: object) -> T:
        """A step is keyed by its order for its target. A refusal does not use that up."""
        with self._stepping:
            key = target and (self._edition, target)
            result = self._write(command, self._ticket, *args, self._steps[key])
            self._steps[key] += 1
            return result

    def once(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        to: Target | Sequence[Target] | None = None,
    ) -> Any:
        """Call `function(*args)`, unless it has run for a source under this name and arguments.

        Then its stored result is returned. Arguments and result are JSON. It is fenced like a
        reply, on every source or on those in `to`. If `function` raises, nothing is stored.
        """
        call = self._describe_once(name, function, args, to)
        with (
            self._effects,
            self._resources.effects.alone((self.bot, self.account, self.conversation, call)),
        ):
            sources = self._fetched(to, final=True)
            found = self._write(once.begin, self._ticket, call, sources, scope=self._scope)
            return side_effects.result(self._resources, found, self._scope, function, args)

    @checked
    def _describe_once(
        self,
        name: Id,
        function: Callable[..., Any],
        args: Any,
        to: Target | Sequence[Target] | None,
    ) -> str:
        return side_effects.describe(name, function, args)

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
        return self._step(target, replies.post, target, text, mentions)

    @checked
    def assign(self, *, reads: Sequence[Id] = ()) -> Assignment:
        """Open an Assignment Session that may read these of the bot's Channels."""
        name = self._step(None, channels.assign, reads)
        return Assignment(self._resources, Named("session", name))

    def observe(self) -> tuple[Source, ...]:
        """Take in the sources as they are now, so that this turn can answer their new content."""
        with self._stepping:
            observed = self._write(claims.observe, self._ticket, scope=self._scope)
            self.messages, self._edition = observed
        return self.messages

    def renew(self) -> None:
        """Start the lease again. `serve` does this for its turns."""
        self._write(turns.renew, self._ticket, scope=self._scope)

    def finish(self) -> None:
        """The handler succeeded. A source that it did not answer is knowingly left."""
        if not self._deferred:
            self._write(turns.finish, self._ticket, scope=self._scope)

    @checked
    def defer(self, seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)]) -> None:
        """Run this turn again later, at no cost in tries. Return from the handler afterwards.

        Later messages of the conversation wait behind it. Past `turn_defer_seconds`, it is parked.
        """
        before, self._deferred = self._deferred, True  # first, or the runtime may think it lost
        try:
            self._write(turns.defer, self._ticket, seconds, scope=self._scope)
        except Refused:
            self._deferred = before
            raise

    @checked
    def fail(self, reason: Text | None = None) -> None:
        """The turn is tried again, or parked. If it has answered, an operator is shown instead.

        The reason is stored: keep message text out of it.
        """
        stored = reason and clip(self._db.policy, reason)
        self._write(turns.fail, self._ticket, stored, scope=self._scope)

    def release(self) -> None:
        """Hand the turn back at a clean shutdown, at no cost in tries."""
        self._write(turns.release, self._ticket, scope=self._scope)
