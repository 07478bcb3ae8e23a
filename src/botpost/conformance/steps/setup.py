"""Steps that set the stage, and those that move its clock or restart it."""

from importlib import import_module
from typing import Any, ClassVar, Literal

from pydantic import Field

from botpost.conformance.stage import DeclaredAccount, Stage
from botpost.conformance.steps.base import ByBot, Step
from botpost.events import Id, Seconds
from botpost.provider import Capabilities, Order
from botpost.testing.scripted import ScriptedProvider

_SCRIPTED = Capabilities(post="supported", files="supported", send_files="supported")


def decoder(provider: str) -> Any:
    return import_module(f"botpost.providers.{provider}.decode")


class Bot(Step):
    name: ClassVar[str] = "bot"
    bot: Id

    def play(self, stage: Stage) -> None:
        stage.set_up(lambda: stage.post.add_bot(self.bot))
        stage.bots.append(self.bot)


class Account(ByBot):
    name: ClassVar[str] = "account"
    account: Id
    self_id: Id = Field(alias="self")
    order: Order | None = None
    provider: Literal["slack", "matrix", "lark", "wechat"] | None = None
    context: bool = False
    grant: bool = True
    channel: Id | None = None
    capabilities: Capabilities = _SCRIPTED

    def play(self, stage: Stage) -> None:
        order = self.order or (decoder(self.provider).ORDER if self.provider else "version")
        stated = {
            name: vars(self.capabilities)[name] for name in self.capabilities.model_fields_set
        }
        provider = ScriptedProvider(
            self.account,
            self_id=self.self_id,
            order=order,
            capabilities=_SCRIPTED.model_copy(update=stated),
        )
        provider.answers = stage.answers

        def connect() -> None:
            if stage.accounts[self.account].provider is provider:  # not declared anew since
                self._connect(stage, provider)

        before = stage.accounts.get(self.account)
        if before and before.handle.self_id != self.self_id:
            stage.post.disconnect(self.account)
        self._connect(stage, provider)
        stage.at_start.append(connect)

    def _connect(self, stage: Stage, provider: ScriptedProvider) -> None:
        handle = stage.post.connect(
            provider,
            bot=stage.bot(self.bot),
            conversations="*" if self.grant else (),
            context=self.context,
            channel=self.channel,
        )
        before = stage.accounts.get(self.account)
        former = None
        if before:
            former = before.former if before.handle.self_id == handle.self_id else before.handle
        consumers = before.consumers if before else []
        stage.accounts[self.account] = DeclaredAccount(
            provider, self.provider, handle, former, consumers
        )


class Channel(Step):
    name: ClassVar[str] = "channel"
    channel: Id
    humans: tuple[Id, ...] = ()
    bots: tuple[Id, ...] = ()
    systems: tuple[Id, ...] = ()

    def play(self, stage: Stage) -> None:
        members = {"humans": self.humans, "bots": self.bots, "systems": self.systems}
        stage.set_up(lambda: stage.post.add_channel(self.channel, **members))


class Restart(Step):
    name: ClassVar[str] = "restart"

    def play(self, stage: Stage) -> None:
        stage.restart()


class Wait(Step):
    name: ClassVar[str] = "wait"
    seconds: Seconds
    sweep: bool = True
    """Whether the host's timers then run, as they do under `serve`."""

    def play(self, stage: Stage) -> None:
        stage.clock.advance(self.seconds)
        if self.sweep:
            stage.post.sweep()
