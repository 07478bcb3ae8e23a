"""What every step has."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar

from pydantic import Field

from botpost.conformance.stage import Result, Stage
from botpost.errors import Refused, invalid
from botpost.events import Id, Input
from botpost.handles.turn import Turn
from botpost.results import Ingested, Published, Source
from botpost.testing.clock import START

STEPS: dict[str, type["Step"]] = {}

_MAX_DEPTH = 8
_depth = ContextVar("depth", default=0)
"""How many steps hold the one that is being read."""

Native = Any
"""A provider's value. It goes to the core unchecked, so that a scenario can show a refusal."""


class Step(Input):
    name: ClassVar[str]
    """The value of `do`."""

    note: str | None = None
    expect: dict[str, Any] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            STEPS[cls.name] = cls

    @abstractmethod
    def play(self, stage: Stage) -> Result | None: ...

    def run(self, stage: Stage) -> Result:
        """The step's result, with the rules that it fired, and a judge's `violations`."""
        return stage.judge.play(self.line()) if stage.judge else self.perform(stage)

    def line(self) -> dict[str, Any]:
        """The step as a scenario writes it."""
        return {"do": self.name, **_stated(self)}

    def perform(self, stage: Stage) -> Result:
        stage.fired.clear()
        try:
            result = self.play(stage) or {}
        except Refused as refusal:
            result = {"outcome": "refused", "code": refusal.code, "advice": refusal.advice}
        return result | {"rules": list(stage.fired)}


def _stated(model: Input) -> dict[str, Any]:
    fields = type(model).model_fields
    given = (name for name in fields if name in model.model_fields_set)
    return {fields[name].alias or name: _written(getattr(model, name)) for name in given}


def _written(value: Any) -> Any:
    if isinstance(value, Input):
        return value.line() if isinstance(value, Step) else _stated(value)
    return [_written(each) for each in value] if isinstance(value, tuple) else value


def parse(fields: object) -> Step:
    if not isinstance(fields, Mapping):
        raise invalid("step", "must be a JSON object")
    kind = fields.get("do")
    if not isinstance(kind, str) or kind not in STEPS:
        raise invalid("do", f"must be one of {', '.join(sorted(STEPS))}")
    if _depth.get() >= _MAX_DEPTH:
        raise invalid("step", f"nested too deeply: the limit is {_MAX_DEPTH} steps")
    outer = _depth.set(_depth.get() + 1)
    try:
        return STEPS[kind](**{name: value for name, value in fields.items() if name != "do"})
    finally:
        _depth.reset(outer)


class OnAccount(Step):
    account: Id | None = None
    conversation: Native = "c1"


class ByBot(Step):
    bot: Id | None = None


class InTurn(ByBot):
    earlier: int = Field(default=0, ge=0)
    """Use the handle that the bot got so many claims before its latest."""

    def turn(self, stage: Stage) -> Turn:
        return stage.turn(self.bot, self.earlier)


def elapsed(at: float) -> float:
    """Seconds from the scenario's start."""
    return round(at - START, 3)


def handed(sources: Sequence[Source]) -> Result:
    described = [
        {
            "id": source.native_id,
            "sender": source.sender,
            "author": source.author,
            "from_bot": source.from_bot,
            "at": elapsed(source.at),
            "thread": source.thread,
            "mentions": sorted(source.mentions),
            "files": [file.name for file in source.files],
            "hop": source.hop,
            "reasons": sorted(source.reasons),
        }
        for source in sources
    ]
    return {"texts": [source.text for source in sources], "sources": described}


def ingested(result: Ingested) -> Result:
    why = {"code": result.code, "reason": result.reason} if result.code else {}
    return {"outcome": result.outcome, "woke": list(result.woke), **why}


def published(stage: Stage, result: Published) -> Result:
    stage.said.append(result.id)
    reach = {"woke": list(result.woke), "suppressed": dict(result.suppressed)}
    return {"outcome": result.outcome, "hop": result.hop, **reach}
