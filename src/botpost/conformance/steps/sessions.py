"""Steps of a turn's life, of Sessions, and of proactive posts."""

from typing import Any, ClassVar, Literal

from botpost.conformance.stage import Result, Stage, missing
from botpost.conformance.steps.base import ByBot, InTurn, Native, handed, published
from botpost.events import Id, Seconds
from botpost.handles.actors import Assignment, Orchestrator, Reader
from botpost.handles.turn import Turn


class Observe(InTurn):
    name: ClassVar[str] = "observe"

    def play(self, stage: Stage) -> Result:
        return handed(self.turn(stage).observe())


class Renew(InTurn):
    name: ClassVar[str] = "renew"

    def play(self, stage: Stage) -> Result:
        self.turn(stage).renew()
        return {"outcome": "renewed"}


class Release(InTurn):
    name: ClassVar[str] = "release"

    def play(self, stage: Stage) -> Result:
        self.turn(stage).release()
        return {"outcome": "released"}


class Defer(InTurn):
    name: ClassVar[str] = "defer"
    seconds: Seconds

    def play(self, stage: Stage) -> Result:
        self.turn(stage).defer(self.seconds)
        return {"outcome": "deferred"}


class Stop(ByBot):
    name: ClassVar[str] = "stop"

    def play(self, stage: Stage) -> Result:
        stage.post.operator("scenario").stop_turn(stage.turn(self.bot).id)
        return {"outcome": "stopped"}


class Assign(InTurn):
    name: ClassVar[str] = "assign"
    reads: tuple[Id, ...] = ()

    def play(self, stage: Stage) -> Result:
        stage.assignments[stage.bot(self.bot)] = self.turn(stage).assign(reads=self.reads)
        return {"outcome": "assigned"}


class BySession(InTurn):
    """`by` says who calls: the bot's latest turn, its Orchestrator, or its latest Assignment.

    The call is made whether or not that handle has it, to show that the store itself refuses.
    """

    by: Literal["turn", "orchestrator", "assignment"] = "orchestrator"

    def caller(self, stage: Stage) -> Reader:
        bot = stage.bot(self.bot)
        if self.by == "turn":
            return self.turn(stage)
        if self.by == "orchestrator":
            return stage.post.orchestrator(bot)
        if bot not in stage.assignments:
            raise missing(f"Assignment of {bot!r}")
        return stage.assignments[bot]

    def voice(self, stage: Stage) -> Turn | Orchestrator:
        caller = self.caller(stage)
        return caller if isinstance(caller, Turn) else Orchestrator(caller._resources, caller._who)


class Read(BySession):
    name: ClassVar[str] = "read"
    channel: Id
    limit: int = 50
    onward: bool = False
    """Go on from the cursor of the Channel's latest `read`, or from its beginning."""

    def play(self, stage: Stage) -> Result:
        after = stage.pages.get(self.channel, 0) if self.onward else None
        page = self.caller(stage).read(self.channel, after=after, limit=self.limit)
        stage.pages[self.channel] = page.cursor
        return {"texts": [message.text for message in page.messages]}


class Inbox(BySession):
    name: ClassVar[str] = "inbox"

    def play(self, stage: Stage) -> Result:
        return {"texts": [item.message.text for item in self.voice(stage).inbox()]}


class Saying(BySession):
    key: Id | None = None

    def keyed(self, voice: Turn | Orchestrator) -> dict[str, Any]:
        """A turn makes its own keys."""
        return {} if isinstance(voice, Turn) else {"key": self.key}


class Speak(Saying):
    name: ClassVar[str] = "speak"
    channel: Id
    text: Native
    mentions: Native = ()

    def play(self, stage: Stage) -> Result:
        voice = self.voice(stage)
        said = voice.send(self.channel, self.text, mentions=self.mentions, **self.keyed(voice))
        return published(stage, said)


class Post(Saying):
    name: ClassVar[str] = "post"
    account: Id | None = None
    conversation: Native = "c1"
    thread: Id | None = None
    text: Native
    mentions: Native = ()

    def play(self, stage: Stage) -> Result:
        voice, account = self.voice(stage), stage.account(self.account).handle.name
        options = {"thread": self.thread, "mentions": self.mentions, **self.keyed(voice)}
        return {"outcome": voice.post(account, self.conversation, self.text, **options).outcome}


class Report(Saying):
    name: ClassVar[str] = "report"
    by: Literal["orchestrator", "assignment"] = "assignment"
    text: Native

    def play(self, stage: Stage) -> Result:
        caller = self.caller(stage)
        return published(
            stage, Assignment(caller._resources, caller._who).report(self.text, key=self.key)
        )
