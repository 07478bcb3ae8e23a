"""Steps that run the outbox, and a Human's decisions."""

from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from botpost.conformance.stage import Result, Stage, missing
from botpost.conformance.steps.base import Native, OnAccount, Step, ingested, parse
from botpost.errors import Refused, invalid
from botpost.events import Id, Seconds
from botpost.provider import Accepted, NotSent, Outgoing, Rejected, SendOutcome, Unknown
from botpost.testing.scripted import Crash


def _sent(outgoing: Outgoing) -> str:
    return outgoing.file.name if outgoing.file else outgoing.text


class Answer(Step):
    provider: Literal["accepted", "acknowledged", "not-sent", "rejected", "timeout", "crash"] = (
        "accepted"
    )
    id: Id | None = None
    retry_after: Seconds | None = None

    def answer(self, stage: Stage) -> SendOutcome | Crash:
        answers: dict[str, SendOutcome | Crash] = {
            "accepted": Accepted(self.id or f"sent-{next(stage.native_ids)}"),
            "acknowledged": Accepted(acknowledgement=self.id),
            "not-sent": NotSent("scripted", self.retry_after),
            "rejected": Rejected("scripted"),
            "timeout": Unknown("timeout"),
            "crash": Crash(),
        }
        return answers[self.provider]


class Dispatch(Answer):
    name: ClassVar[str] = "dispatch"
    preparing: tuple[Any, ...] | None = None
    """Steps that happen during an upload, so that the fence then runs once more."""

    @field_validator("preparing")
    @classmethod
    def _as_steps(cls, lines: tuple[Any, ...]) -> tuple[Step, ...]:
        return tuple(map(parse, lines))

    def _prepare(self, stage: Stage) -> object:
        for step in self.preparing or ():
            with suppress(Refused):
                step.play(stage)
        return None if self.preparing is None else "prepared"

    def play(self, stage: Stage) -> Result:
        logs = [declared.provider.sent for declared in stage.accounts.values()]
        before = [len(log) for log in logs]
        stage.answers.append(self.answer(stage))
        for declared in stage.accounts.values():
            declared.provider.on_prepare = partial(self._prepare, stage)
        try:
            stage.post.dispatch()
        except Crash:
            stage.restart()
        finally:
            stage.answers.clear()
        sent = next((log[-1] for log, n in zip(logs, before, strict=True) if log[n:]), None)
        return {"sent": _sent(sent) if sent else None}


class Begin(Step):
    """Commits an attempt and leaves it in flight, for a later `record`."""

    name: ClassVar[str] = "begin"
    account: Id | None = None

    def play(self, stage: Stage) -> Result:
        attempt = stage.account(self.account).handle.next_attempt()
        if attempt is None:
            return {"sent": None}
        stage.attempts.append(attempt)
        return {"sent": _sent(attempt.outgoing)}


class Record(Answer):
    name: ClassVar[str] = "record"
    attempt: int | None = Field(default=None, ge=1)
    """The nth `begin` that sent something. The default is the latest."""

    def play(self, stage: Stage) -> Result:
        nth, answer = self.attempt or len(stage.attempts), self.answer(stage)
        if not 0 < nth <= len(stage.attempts) or isinstance(answer, Crash):
            raise missing("such attempt or answer")
        attempt = stage.attempts[nth - 1]
        return {"state": stage.account(attempt.account).handle.record(attempt, answer)}


class Outbox(Step):
    name: ClassVar[str] = "outbox"

    def play(self, stage: Stage) -> Result:
        return {"states": [send.state for send in stage.sends()]}


class Resolve(OnAccount):
    name: ClassVar[str] = "resolve"
    intent: int | None = Field(default=None, ge=1)
    decision: Literal["confirm", "resend", "abandon"] | None = Field(default=None, alias="as")
    id: Native = None
    text: str | None = None

    @model_validator(mode="after")
    def _is_one_decision(self) -> Self:
        if not (self.intent and self.decision) and (self.id is None or self.text is None):
            raise invalid("intent", "give intent and as, or id and text")
        return self

    def play(self, stage: Stage) -> Result:
        operator = stage.post.operator("scenario")
        if self.intent and self.decision:
            state = getattr(operator, self.decision)(stage.send(self.intent).id)
            return {"outcome": "resolved", "state": state}
        shown = stage.account(self.account).handle.show(self.conversation, self.id)
        chosen = (head.revision for head in shown.heads if head.text == self.text)
        return ingested(operator.choose_head(next(chosen, shown.id or 0)))


class Revoke(Step):
    name: ClassVar[str] = "revoke"
    account: Id | None = None
    conversation: Id = "*"

    def play(self, stage: Stage) -> None:
        account = stage.account(self.account).handle.name
        stage.post.operator("scenario").revoke(account, conversations=self.conversation)
