"""Steps in which another process changes the store under the scenario's host."""

from typing import ClassVar

from pydantic import Field

from botpost.conformance.stage import Stage
from botpost.conformance.steps.base import ByBot
from botpost.events import Id


class Rebind(ByBot):
    """It binds the account's name to another identity. The scenario keeps its old handle."""

    name: ClassVar[str] = "rebind"
    account: Id | None = None
    self_id: Id = Field(alias="self")

    def play(self, stage: Stage) -> None:
        name = stage.account(self.account).handle.name
        with stage.another_process() as other:
            other.add_account(name, bot=stage.bot(self.bot), self_id=self.self_id)
