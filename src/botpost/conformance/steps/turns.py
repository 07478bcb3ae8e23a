"""Steps that a bot takes in its turns."""

from contextlib import suppress
from typing import Any, ClassVar

from pydantic import field_validator

from botpost.conformance.stage import Result, Stage
from botpost.conformance.steps.base import (
    ByBot,
    InTurn,
    Native,
    Step,
    elapsed,
    handed,
    parse,
    published,
)
from botpost.conformance.steps.files import folders
from botpost.errors import Refused
from botpost.events import Id
from botpost.handles import turn
from botpost.statemachines import handlers


class Turn(ByBot):
    name: ClassVar[str] = "turn"

    def play(self, stage: Stage) -> Result:
        claimed = stage.post.claim(stage.bot(self.bot))
        if claimed is None:
            return {"outcome": "idle", "texts": [], "context": []}
        new = all(earlier.id != claimed.id for earlier in stage.claims)
        stage.claims.append(claimed)
        return {
            "outcome": "started",
            "account": claimed.account,
            "conversation": claimed.conversation,
            "thread": claimed.thread,
            "new": new,
            "tries": claimed.tries,
            **handed(claimed.messages),
            "context": [item.text for item in claimed.context],
            "overheard": [
                {
                    "sender": item.sender,
                    "at": elapsed(item.at),
                    "came": item.provenance,
                    "truncated": item.truncated,
                }
                for item in claimed.context
            ],
            "history": claimed.history,
        }


class OnSources(InTurn):
    to: Id | tuple[Id, ...] | None = None
    """Native ids. A Channel message, which has none, is named by its text."""

    def sources(self, claimed: turn.Turn) -> list[int] | None:
        if self.to is None:
            return None
        known = {source.native_id or source.text: source.id for source in claimed.messages}
        names = [self.to] if isinstance(self.to, str) else self.to
        if not known.keys() >= set(names):
            raise Refused("not-a-source", "A reply can answer only the sources of its own turn.")
        return [known[name] for name in names]


class Once(OnSources):
    """A side effect whose `result` is how many effects have run in the scenario, with this one."""

    name: ClassVar[str] = "once"
    args: tuple[Any, ...] = ()
    during: tuple[Any, ...] = ()
    """Steps that happen while it runs."""

    @field_validator("during")
    @classmethod
    def _as_steps(cls, lines: tuple[Any, ...]) -> tuple[Step, ...]:
        return tuple(map(parse, lines))

    def play(self, stage: Stage) -> Result:
        claimed, before = self.turn(stage), stage.effects

        def effect(*_args: object) -> int:
            stage.effects += 1
            for step in self.during:
                with suppress(Refused):
                    step.play(stage)
            return before + 1

        result = claimed.once("effect", effect, *self.args, to=self.sources(claimed))
        return {"outcome": "run" if stage.effects > before else "duplicate", "result": result}


class Reply(OnSources):
    name: ClassVar[str] = "reply"
    text: Native = None
    file: Id | None = None
    """A saved file's id. Its working copy is imported first."""
    selection: Id | None = None
    """The `path` of an earlier `import`. Anything else is passed on as the selection's id."""
    slot: Id = "default"
    mentions: Native = ()

    def play(self, stage: Stage) -> Result:
        claimed = self.turn(stage)
        to = self.sources(claimed)
        if self.file is not None:
            path = folders(stage).working_copy(claimed.bot, self.file)
            queued = claimed.reply_file(claimed.import_file(path), to=to)
        elif self.selection is not None:
            chosen = folders(stage).selections.get(self.selection, self.selection)
            queued = claimed.reply_file(chosen, to=to)
        else:
            queued = claimed.reply(self.text, to=to, slot=self.slot, mentions=self.mentions)
        return {"outcome": queued.outcome}


class Send(InTurn):
    name: ClassVar[str] = "send"
    channel: Id
    text: Native
    mentions: Native = ()

    def play(self, stage: Stage) -> Result:
        claimed = self.turn(stage)
        return published(stage, claimed.send(self.channel, self.text, mentions=self.mentions))


class Finish(InTurn):
    name: ClassVar[str] = "finish"
    failed: bool = False

    def play(self, stage: Stage) -> Result:
        claimed = self.turn(stage)
        if self.failed:
            claimed.fail()
        else:
            claimed.finish()
        return {"outcome": "finished"}


class Raise(OnSources):
    """The handler raises, and the turn ends as it would under `serve`.

    `code` is that of a refusal, and `to` names the sources that it found changed.
    """

    name: ClassVar[str] = "raise"
    code: Id | None = None
    passing: bool = False

    def play(self, stage: Stage) -> Result:
        claimed = self.turn(stage)
        raised = handlers.Raised("Scripted", self.code, self.passing, self.sources(claimed) or ())
        return {"outcome": claimed._write(handlers.end, claimed._ticket, raised)}
