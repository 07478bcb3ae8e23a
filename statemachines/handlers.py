"""The handler table: how an exception from a handler ends its turn."""

from collections.abc import Collection
from typing import NamedTuple

from botpost.statemachines import turns
from botpost.statemachines.run import Machine, Tx
from botpost.statemachines.turns import Ticket

SOURCE_CHANGED = ("source-revised", "source-retracted", "revision-conflict")
_FENCED = ("grant-revoked", "capability-unavailable", "stale-route", "reply-exists")
_FREE_HAND_BACKS = 8


class Raised(NamedTuple):
    """What the table needs to know of an exception."""

    name: str
    """How it is shown to an operator."""
    code: str | None = None
    """That of a refusal."""
    passing: bool = False
    """Whether the same call may succeed later."""
    changed: Collection[int] = ()
    """The sources that the fence found changed."""


Ending = tuple[Ticket, Raised]
machine: Machine[Ending] = Machine("handler")


def _kind(raised: Raised) -> str:
    if raised.code in SOURCE_CHANGED:
        return "changed"
    return "fenced" if raised.code in _FENCED else "passing" if raised.passing else "other"


def end(tx: Tx, ticket: Ticket, raised: Raised) -> str:
    """Returns the rule's outcome. After `pause`, the caller waits and then releases the turn."""
    turn, kind, answered = turns.load(tx, ticket.turn), _kind(raised), turns.answered(tx, ticket)
    if kind == "changed":  # a source that is still unanswered is offered again, which is no failure
        answered = [source for source in answered if source in raised.changed]
    claimed = any(row.state == "claimed" for row in turns.sources(tx, turn))
    free = turn.claim - turn.tries - turn.deferrals < _FREE_HAND_BACKS
    return tx.fire(
        "handler.raise",
        None,
        (ticket, raised),
        answer="given" if answered else "none",
        error=kind,
        sources="claimed" if claimed else "dealt-with",
        hand_backs="free" if free else "spent",
    ).outcome


@machine.effect
def finish(tx: Tx, ending: Ending) -> None:
    turns.finish(tx, ending[0])


@machine.effect
def release(tx: Tx, ending: Ending) -> None:
    turns.release(tx, ending[0])


@machine.effect
def fail(tx: Tx, ending: Ending) -> None:
    turns.fail(tx, ending[0], ending[1].name)
