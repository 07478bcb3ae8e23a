"""Steps that set attention policy and authority."""

from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from botpost.conformance.stage import Result, Stage
from botpost.conformance.steps.base import ByBot, Step, parse
from botpost.conformance.steps.outbox import Revoke
from botpost.errors import invalid
from botpost.events import Id
from botpost.policy import Policy, Subscription, Trigger, WakePolicy


class SetPolicy(Step):
    """The host restarts with these settings."""

    name: ClassVar[str] = "policy"
    policy: Policy

    def play(self, stage: Stage) -> None:
        stage.options["policy"] = self.policy
        stage.restart()


class SetWakePolicy(ByBot):
    name: ClassVar[str] = "wake_policy"
    policy: WakePolicy

    def play(self, stage: Stage) -> None:
        stage.post.set_wake_policy(stage.bot(self.bot), self.policy)


class AddTrigger(ByBot):
    name: ClassVar[str] = "trigger"
    trigger: Trigger

    def play(self, stage: Stage) -> None:
        stage.post.add_trigger(stage.bot(self.bot), self.trigger)


class RemoveTrigger(ByBot):
    name: ClassVar[str] = "remove_trigger"
    trigger: Id

    def play(self, stage: Stage) -> None:
        stage.post.remove_trigger(stage.bot(self.bot), self.trigger)


class Subscribe(ByBot):
    name: ClassVar[str] = "subscribe"
    channel: Id
    to: Subscription

    def play(self, stage: Stage) -> None:
        stage.post.subscribe(self.channel, stage.bot(self.bot), self.to)


class Membership(Step):
    name: ClassVar[str] = "member"
    channel: Id
    actor: Id
    present: bool = True

    def play(self, stage: Stage) -> None:
        (stage.post.join if self.present else stage.post.leave)(self.channel, self.actor)


class MapSender(Step):
    """The sender becomes a Human, or else a system, such as a ticket bot."""

    name: ClassVar[str] = "map_sender"
    account: Id | None = None
    sender: Id
    human: Id | None = None
    system: Id | None = None

    def play(self, stage: Stage) -> None:
        account = stage.account(self.account).handle.name
        system = self.system or (None if self.human else f"system {self.sender}")
        stage.post.map_sender(account, self.sender, human=self.human, system=system)


class Grant(Step):
    name: ClassVar[str] = "grant"
    account: Id | None = None
    conversation: Id = "*"
    service: bool = False

    def play(self, stage: Stage) -> None:
        grant = stage.post.grant_service if self.service else stage.post.grant
        grant(stage.account(self.account).handle.name, conversations=self.conversation)


class RestoreGrant(Step):
    name: ClassVar[str] = "restore"
    account: Id | None = None
    conversation: Id = "*"

    def play(self, stage: Stage) -> None:
        account = stage.account(self.account).handle.name
        stage.post.operator("scenario").restore(account, conversations=self.conversation)


class Switch(ByBot):
    name: ClassVar[str] = "switch"
    what: Literal["bot", "account"]
    on: bool
    account: Id | None = None

    def play(self, stage: Stage) -> None:
        operator = stage.post.operator("scenario")
        if self.what == "bot":
            (operator.activate_bot if self.on else operator.deactivate_bot)(stage.bot(self.bot))
        else:
            switch = operator.enable_account if self.on else operator.disable_account
            switch(stage.account(self.account).handle.name)


class Pause(Step):
    name: ClassVar[str] = "pause"
    on: bool = True
    account: Id | None = None
    conversation: Id | None = None
    channel: Id | None = None

    def play(self, stage: Stage) -> None:
        operator = stage.post.operator("scenario")
        account = stage.account(self.account).handle.name if self.conversation else None
        switch = operator.pause if self.on else operator.resume
        switch(account, self.conversation, channel=self.channel)


class Consume(Step):
    """Takes the lease, and delivers under it. A `rival` only takes it."""

    name: ClassVar[str] = "consume"
    account: Id | None = None
    rival: bool = False

    def play(self, stage: Stage) -> None:
        declared = stage.account(self.account)
        if self.rival:
            with stage.another_process() as other:
                other.account(declared.handle.name).consume()
        else:
            declared.consumers.append(declared.handle.consume())
            declared.handle = declared.consumers[-1]


class Lease(Step):
    """The handle from the account's nth `consume` renews its lease, or gives it up."""

    name: ClassVar[str] = "lease"
    account: Id | None = None
    consumer: int = Field(ge=1)
    release: bool = False

    def play(self, stage: Stage) -> None:
        consumer = stage.account(self.account).consumer(self.consumer)
        (consumer.release if self.release else consumer.renew)()


class Elsewhere(Step):
    """Another process on the same store takes a step, and this one is not told."""

    name: ClassVar[str] = "elsewhere"
    step: Any

    @field_validator("step")
    @classmethod
    def _as_step(cls, line: Any) -> Step:
        step = parse(line)
        if not isinstance(step, Switch | Pause | Membership | Grant | RestoreGrant | Revoke):
            raise invalid("step", "must be switch, pause, member, grant, revoke or restore")
        return step

    def play(self, stage: Stage) -> Result | None:
        step: Step = self.step
        ours = stage.post
        with stage.another_process() as stage.post:
            try:
                return step.play(stage)
            finally:
                stage.post = ours
