"""The handles of those who read and speak in Channels, and of a bot's Sessions."""

from collections.abc import Sequence

from botpost.events import Id, Text
from botpost.handles.base import Handle, Limit, Resources, RowId, checked
from botpost.results import ChannelPage, InboxItem, Published, Queued
from botpost.statemachines import channels, replies
from botpost.statemachines.speakers import Who
from botpost.store.queries import messages


class Reader(Handle):
    def __init__(self, resources: Resources, who: Who) -> None:
        super().__init__(resources)
        self._who = who

    @checked
    def read(self, channel: Id, *, after: RowId | None = None, limit: Limit = 50) -> ChannelPage:
        """The latest messages of a Channel, or those after a page's cursor."""
        return self._db.read(messages.read_channel, self._who, channel, after, limit)


class Member(Reader):
    """An authenticated Human, or a named system capability."""

    @checked
    def send(
        self, channel: Id, text: Text, *, mentions: Sequence[Id] = (), key: Id | None = None
    ) -> Published:
        """`mentions` names bots. A `key` makes the call safe to repeat."""
        return self._say(channels.send, self._who, channel, text, mentions, key=key)


class Voice(Reader):
    """What only a bot's Orchestrator may read."""

    @checked
    def inbox(self, *, limit: Limit = 50) -> list[InboxItem]:
        """Admissions that no turn has taken. Listing them observes nothing."""
        return self._db.read(messages.inbox, self._who, limit)


class Orchestrator(Member, Voice):
    """A bot's one voice, outside a turn."""

    @checked
    def post(
        self,
        account: Id,
        conversation: Id,
        text: Text,
        *,
        thread: Id | None = None,
        mentions: Sequence[Id] = (),
        key: Id | None = None,
    ) -> Queued:
        """A proactive post, under a Service Grant. `mentions` are native ids to ping."""
        target = account, conversation, thread
        return self._say(replies.post, self._who, target, text, mentions, key=key)


class Assignment(Reader):
    """A working Session. It reads the Channels that it was granted, and only reports."""

    @property
    def name(self) -> str:
        """Give it to `post.session` to get this handle again."""
        return str(self._who[1])

    @checked
    def report(self, text: Text, *, key: Id | None = None) -> Published:
        """Wake the Orchestrator, in the conversation where the work was assigned."""
        return self._say(channels.report, self._who, text, key=key)
