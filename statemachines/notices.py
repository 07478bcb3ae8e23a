"""Notices: the dead ends that no machine's state shows. Each stays until it is over, or cleared."""

from typing import Any, NamedTuple

from botpost.events import CutOff
from botpost.results import Ingested
from botpost.statemachines import consumers, indexes
from botpost.statemachines.content import clean, clip, hash_of
from botpost.statemachines.directory import Binding, not_found
from botpost.statemachines.records import Notice
from botpost.statemachines.run import Tx

CUT_OFF, UNREADABLE, HANDLER_FAILED = "cut-off", "unreadable", "handler-failed"
KINDS = CUT_OFF, UNREADABLE, HANDLER_FAILED

_REASON_CHARACTERS = 2_000


def _key(kind: str, account: int, conversation: str | None, subject: object) -> str:
    return hash_of(kind, account, conversation, subject)


def show(
    tx: Tx,
    kind: str,
    where: tuple[int, str | None],
    subject: object,
    reason: str,
    *,
    reopen: bool = False,
    **about: Any,
) -> None:
    """A repeat adds nothing. With `reopen`, it brings back a notice that was cleared."""
    (account, conversation), reason = where, clean(reason[:_REASON_CHARACTERS])
    key = _key(kind, account, conversation, subject)
    stored = tx.get(Notice, key)
    if stored is None:
        row = tx.add(Notice(key=key, kind=kind, account=account, reason=reason, at=tx.now, open=1))
        row.put(conversation=conversation, **about)
    elif reopen:
        stored.at, stored.open, stored.reason = stored.at if stored.open else tx.now, 1, reason


class Report(NamedTuple):
    """What an adapter says of its reception."""

    where: tuple[int, str | None]
    code: str
    advice: str


def cut_off(tx: Tx, binding: Binding, event: CutOff) -> Ingested:
    name = event.conversation and clip(tx.policy, event.conversation)
    stranded = event.successor and binding.reception(event.successor) == "no-grant"
    step = tx.fire(
        "ingress.cut_off",
        None,
        Report((binding.account, name), clip(tx.policy, event.code), event.advice),
        trouble="over" if event.over and not stranded else "open",
        authority=binding.reception(name) if name else "granted",
    )
    return Ingested(step.outcome, None, step.rule)


@consumers.machine.effect
def show_cut_off(tx: Tx, report: Report) -> None:
    where, code, advice = report
    reason = f"{advice[:_REASON_CHARACTERS]} ({code})" if advice else code
    show(tx, CUT_OFF, where, code, reason, reopen=True)


@consumers.machine.effect
def end_cut_off(tx: Tx, report: Report) -> None:
    if tx.get(Notice, key := _key(CUT_OFF, *report.where, report.code)):
        tx.remove(Notice, key)


def clear(tx: Tx, notice: int) -> None:
    row = tx.first(indexes.NOTICE_NUMBERED, notice)
    if row is None:
        raise not_found("notice", notice)
    row.open = 0
    tx.note("authority", notice, None, detail=f"clear notice {notice}")
