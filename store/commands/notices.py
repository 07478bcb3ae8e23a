"""Notices: the dead ends that no machine's state shows. Each stays until it is over, or cleared."""

from typing import Any, NamedTuple

from botpost.events import CutOff
from botpost.results import Ingested
from botpost.statemachines.content import clean, clip, digest
from botpost.store import schema
from botpost.store.directory import Binding, not_found
from botpost.store.records import Record
from botpost.store.transaction import Effects, Tx

CUT_OFF, UNREADABLE, HANDLER_FAILED = "cut-off", "unreadable", "handler-failed"
KINDS = CUT_OFF, UNREADABLE, HANDLER_FAILED

_REASON_CHARACTERS = 2_000


def _key(kind: str, account: int, conversation: str | None, subject: object) -> str:
    return digest(kind, account, conversation, subject)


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
    row = Record(key=key, kind=kind, account=account, reason=reason, at=tx.now, open=1)
    row.put(conversation=conversation, **about)
    tx.later(_show_all, (row, reopen))


def _show_all(tx: Tx, shown: list[tuple[Any, bool]]) -> None:
    latest = {row.key: (row, reopen) for row, reopen in shown}
    found = tx.peek_each(schema.notice, ("key",), [(key,) for key in latest])
    for (row, reopen), stored in zip(latest.values(), found, strict=True):
        if stored is None:
            tx.add(schema.notice, vars(row))
        elif reopen and (stored.open, stored.reason) != (1, row.reason):
            at = stored.at if stored.open else tx.now
            tx.amend(schema.notice, {"id": stored.id}, open=1, reason=row.reason, at=at)


class Report(NamedTuple):
    """What an adapter says of its reception."""

    where: tuple[int, str | None]
    code: str
    advice: str


effect: Effects[Report] = Effects()


def cut_off(tx: Tx, binding: Binding, event: CutOff) -> Ingested:
    name = event.conversation and clip(tx.policy, event.conversation)
    stranded = event.successor and binding.reception(event.successor) == "no-grant"
    step = tx.decide(
        "ingress.cut_off",
        trouble="over" if event.over and not stranded else "open",
        authority=binding.reception(name) if name else "granted",
    )
    effect.apply(
        tx, step, Report((binding.account, name), clip(tx.policy, event.code), event.advice)
    )
    return Ingested(step.outcome, None, step.rule)


@effect
def show_cut_off(tx: Tx, report: Report) -> None:
    where, code, advice = report
    reason = f"{advice[:_REASON_CHARACTERS]} ({code})" if advice else code
    show(tx, CUT_OFF, where, code, reason, reopen=True)


@effect
def end_cut_off(tx: Tx, report: Report) -> None:
    if stored := tx.get(schema.notice, key=_key(CUT_OFF, *report.where, report.code)):
        tx.delete(schema.notice, id=stored.id)


def clear(tx: Tx, notice: int) -> None:
    if not tx.update(schema.notice, {"id": notice}, open=0):
        raise not_found("notice", notice)
    tx.note("authority", notice, None, detail=f"clear notice {notice}")
