"""Steps that put a scenario before the oracle and the invariants."""

from typing import ClassVar

from botpost.conformance.stage import Stage
from botpost.conformance.steps.base import Step
from botpost.errors import invalid


class Judged(Step):
    """Every later result lists its `violations`."""

    name: ClassVar[str] = "judge"

    def play(self, stage: Stage) -> None:
        if stage.post.actors():
            raise invalid("do", "judge must be the first step")
        from botpost.conformance.judge import Judge  # it imports the steps

        Judge(stage)


class Twin(Step):
    """A judge also plays every later step on a store with nothing cached, and compares the two."""

    name: ClassVar[str] = "twin"

    def play(self, stage: Stage) -> None:
        raise invalid("do", "twin must come straight after judge")


class Drain(Step):
    """A judge lets a healthy host work until nothing is left, and ends with `drained`."""

    name: ClassVar[str] = "drain"

    def play(self, stage: Stage) -> None:
        raise invalid("do", "drain needs a judge step at the scenario's start")


class Drained(Step):
    """Claims that nothing is left to do, so that a judge expects every message to have ended."""

    name: ClassVar[str] = "drained"

    def play(self, stage: Stage) -> None:
        pass
