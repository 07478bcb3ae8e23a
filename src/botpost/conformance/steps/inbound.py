"""Steps in which a provider or a Human says something."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from botpost import events
from botpost.conformance.stage import Result, Stage, missing
from botpost.conformance.steps.base import Native, OnAccount, Step, ingested, parse, published
from botpost.conformance.steps.setup import decoder
from botpost.errors import invalid
from botpost.events import Id, Input, Seconds
from botpost.provider import MAX_PAYLOAD_BYTES
from botpost.results import Ingested
from botpost.statemachines.content import past_limit


class File(Input):
    id: Native
    name: Native
    size: int = Field(default=0, ge=0, le=2**28)


class Delivery(OnAccount):
    id: Native
    at: Seconds | None = None
    history: bool = False
    former: bool = False
    """Deliver through the handle from before the account's fingerprint changed."""
    consumer: int | None = Field(default=None, ge=1)
    """Deliver through the handle from the account's nth `consume`."""

    @abstractmethod
    def event(self, stage: Stage) -> events.Event: ...

    def play(self, stage: Stage) -> Result:
        declared = stage.account(self.account)
        handle = declared.former if self.former else declared.handle
        handle = declared.consumer(self.consumer) if self.consumer else handle
        if handle is None:
            raise missing("former fingerprint")
        return ingested(handle.ingest(self.event(stage), history=self.history))

    def identity(self, stage: Stage) -> dict[str, Any]:
        return {"conversation": self.conversation, "id": self.id, "at": stage.time(self.at)}


class Written(Delivery):
    sender: Native = "u1"
    text: Native = ""
    mentions: Native = ()
    files: tuple[File, ...] | None = None
    version: Native = None

    def fields(self, stage: Stage) -> dict[str, Any]:
        files = [events.File(id=file.id, name=file.name) for file in self.files or ()]
        for file, descriptor in zip(self.files or (), files, strict=True):
            stage.account(self.account).provider.files[descriptor.id] = bytes(file.size)
        content = {"text": self.text, "mentions": self.mentions}
        content |= {} if self.files is None else {"files": files}
        return self.identity(stage) | content | {"sender": self.sender, "version": self.version}


class Message(Written):
    name: ClassVar[str] = "message"
    direct: bool = False
    reply_to: Native = None
    thread: Native = None
    from_bot: bool = False
    key_of: int | None = Field(default=None, ge=1)
    part: int = Field(default=1, ge=1)
    """Which part's key `key_of` means."""
    edited_at: Seconds | None = None
    undated: bool = False

    def event(self, stage: Stage) -> events.Message:
        keys = stage.send(self.key_of).keys if self.key_of else ()
        if keys and self.part > len(keys):
            raise missing(f"part {self.part}")
        fields = self.fields(stage)
        fields["at"] = None if self.undated else fields["at"]
        message = events.Message(
            **fields,
            direct=self.direct,
            reply_to=self.reply_to,
            thread=self.thread,
            from_bot=self.from_bot,
            key=keys[self.part - 1] if keys else None,
            edited_at=None if self.edited_at is None else stage.time(self.edited_at),
        )
        return stage.account(self.account).provider.with_parent_file(message)


class Edit(Written):
    name: ClassVar[str] = "edit"
    tiebreak: Native = None
    revision_id: Native = None

    def event(self, stage: Stage) -> events.Edit:
        order = {"tiebreak": self.tiebreak, "revision_id": self.revision_id}
        return events.Edit(**self.fields(stage), **order)


class Retract(Delivery):
    name: ClassVar[str] = "retract"
    sender: Native = None

    def event(self, stage: Stage) -> events.Retraction:
        return events.Retraction(**self.identity(stage), sender=self.sender)


class CutOff(Step):
    """The adapter says that a conversation, or the whole account, may not be receiving."""

    name: ClassVar[str] = "cut_off"
    account: Id | None = None
    conversation: Id | None = None
    over: bool = False

    def play(self, stage: Stage) -> Result:
        event = events.CutOff(code="scripted", conversation=self.conversation, over=self.over)
        return ingested(stage.account(self.account).handle.ingest(event))


def _ingested_together(results: Sequence[Ingested]) -> Result:
    woke = sorted({bot for result in results for bot in result.woke})
    return {"outcomes": [result.outcome for result in results], "woke": woke}


class Batch(Step):
    """Delivers `message`, `edit` and `retract` steps in one commit."""

    name: ClassVar[str] = "batch"
    account: Id | None = None
    steps: tuple[Any, ...]
    cursor: str | None = None
    history: bool = False

    @field_validator("steps")
    @classmethod
    def _as_deliveries(cls, lines: tuple[Any, ...]) -> tuple[Step, ...]:
        steps = tuple(map(parse, lines))
        if not all(type(step) in (Message, Edit, Retract) for step in steps):
            raise invalid("steps", "a batch holds only message, edit and retract steps")
        return steps

    def play(self, stage: Stage) -> Result:
        steps = (step.model_copy(update={"account": self.account}) for step in self.steps)
        batch, handle = [step.event(stage) for step in steps], stage.account(self.account).handle
        return _ingested_together(
            handle.ingest_many(batch, cursor=self.cursor, history=self.history)
        )


class Cursor(Step):
    name: ClassVar[str] = "cursor"
    account: Id | None = None

    def play(self, stage: Stage) -> Result:
        return {"cursor": stage.account(self.account).handle.cursor()}


class Payload(Step):
    name: ClassVar[str] = "payload"
    account: Id | None = None
    body: Any = None
    file: Id | None = None
    key_of: int | None = Field(default=None, ge=1)
    """Makes the recorded echoes carry the key of the nth intent."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.body is None) == (self.file is None):
            raise invalid("body", "give either body or file")
        return self

    def _read(self, stage: Stage) -> Any:
        if self.file is None:
            return self.body
        with (stage.folder / self.file).open("rb") as file:
            raw = file.read(MAX_PAYLOAD_BYTES + 1)
        if len(raw) > MAX_PAYLOAD_BYTES:
            raise past_limit("file", MAX_PAYLOAD_BYTES, "bytes a payload")
        return json.loads(raw)

    def play(self, stage: Stage) -> Result:
        declared = stage.account(self.account)
        if declared.decoder is None:
            raise invalid("account", "a payload needs an account that names its provider")
        decoded = decoder(declared.decoder).decode(self._read(stage), declared.handle.self_id)
        if self.key_of:
            key = {"key": stage.send(self.key_of).keys[0]}
            decoded = [e.model_copy(update=key) if getattr(e, "key", None) else e for e in decoded]
        return _ingested_together(declared.handle.ingest_many(decoded))


class Say(Step):
    name: ClassVar[str] = "say"
    human: Id | None = None
    system: Id | None = None
    channel: Id
    text: Native
    mentions: Native = ()
    key: Id | None = None

    @model_validator(mode="after")
    def _has_one_speaker(self) -> Self:
        if (self.human is None) == (self.system is None):
            raise invalid("human", "name either a human or a system")
        return self

    def play(self, stage: Stage) -> Result:
        post = stage.post
        speaker = post.system(self.system) if self.system else post.human(self.human or "")
        said = speaker.send(self.channel, self.text, mentions=self.mentions, key=self.key)
        return published(stage, said)


class Show(OnAccount):
    name: ClassVar[str] = "show"
    id: Native

    def play(self, stage: Stage) -> Result:
        shown = stage.account(self.account).handle.show(self.conversation, self.id)
        return {"state": shown.state, "text": shown.text}
