"""Runs the turn machine: the lease, its tries, and how a turn ends."""

from collections.abc import Collection
from typing import NamedTuple

from botpost.errors import Refused
from botpost.statemachines import attention, causes, chains, indexes, notices, waking
from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step
from botpost.statemachines.directory import not_found
from botpost.statemachines.records import Attention, Intent, TurnItem, TurnRow
from botpost.statemachines.run import Machine, Tx

DEFAULT_SLOT = "default"


class Ticket(NamedTuple):
    """The authority of a turn's handle: one claim on one turn."""

    turn: int
    claim: int


class Change(NamedTuple):
    """A turn, as a rule finds it."""

    turn: TurnRow
    due_at: float | None
    detail: str | None
    """For the journal."""


machine: Machine[Change] = Machine("turn")


@machine.before_each
def _stop_timer(tx: Tx, step: Step, change: Change) -> None:
    turn = change.turn
    if step.target != step.source:
        turn.due_at, turn.moved_at = None, tx.now
        if not turn.known:
            turn.id = tx.stored.next_id(TurnRow)


@machine.after_each
def _note(tx: Tx, step: Step, change: Change) -> None:
    if step.target != step.source:
        tx.note("turn", change.turn.id, step, detail=change.detail)
        if step.source != tx.initial("turn"):
            tx.signals.add("turn")  # its conversation may be free for the next one


def load(tx: Tx, turn: int) -> TurnRow:
    row = tx.get(TurnRow, turn)
    if row is None:
        raise not_found("turn", turn)
    return row


def live(tx: Tx, conversation: int, bot: int) -> TurnRow | None:
    return next(iter(tx.find(indexes.LIVE_TURN, conversation, bot)), None)


def fire(tx: Tx, turn: TurnRow, event: str, /, *, detail: str | None = None, **facts: str) -> Step:
    return tx.fire(f"turn.{event}", turn, Change(turn, turn.due_at, detail), details=None, **facts)


def act(tx: Tx, ticket: Ticket) -> TurnRow:
    """The turn, if the ticket still holds it."""
    turn = load(tx, ticket.turn)
    held = turn.claim == ticket.claim and tx.now < (turn.due_at or 0)
    fire(tx, turn, "act", claim="held" if held else "lost")
    return turn


def items(tx: Tx, turn: TurnRow, role: str = "source") -> list[TurnItem]:
    return [item for item in tx.find(indexes.ITEMS, turn.id) if item.role == role]


def sources(tx: Tx, turn: TurnRow) -> list[Attention]:
    keys = [(item.message, turn.bot) for item in items(tx, turn)]
    tx.stored.preload(Attention, keys)
    return [attention.load(tx, *key) for key in keys]


def cause(tx: Tx, turn: TurnRow) -> Cause:
    """Where the deepest source that the turn consumed stands."""
    found = chains.linked_each(tx, [item.message for item in items(tx, turn)])
    return causes.deepest(causes.position(s.original.id, s.chain.cause) for s in found)


def step_key(turn: TurnRow, order: object) -> str:
    """Stays the same across tries, for as long as the sources have the same content."""
    return f"turn:{turn.origin or turn.id}:{turn.edition}:{order}"


def _openness(tx: Tx, turn: TurnRow) -> str:
    still_open = any(row.state in ("claimed", "waiting") for row in sources(tx, turn))
    return "open" if still_open else "none"


def setback(tx: Tx, turn: TurnRow, event: str, detail: str | None = None) -> None:
    """`fail` or `lapse`."""
    tries = "left" if turn.tries < tx.policy.turn_tries else "spent"
    fire(tx, turn, event, detail=detail, sources=_openness(tx, turn), tries=tries)


def lose_source(tx: Tx, row: Attention) -> None:
    """A turn that waits for its next try must not hold the conversation for a recalled message."""
    turn = live(tx, row.conversation, row.bot)
    if turn and (item := tx.get(TurnItem, turn.id, row.message)) and item.role == "source":
        fire(tx, turn, "recall", sources=_openness(tx, turn))


def renew(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "renew")


def finish(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "finish")


def answers(tx: Tx, turn: TurnRow) -> dict[int, Intent]:
    """For each source whose default slot a reply of this turn holds, that reply."""
    keys = [(item.message, turn.bot, DEFAULT_SLOT) for item in items(tx, turn)]
    held = (holder for found in tx.peek_each(indexes.SLOT_HOLDER, keys) for holder in found)
    replies = {holder["message"]: tx.require(Intent, holder["intent"]) for holder in held}
    return {message: reply for message, reply in replies.items() if reply.turn == turn.id}


def answered(tx: Tx, ticket: Ticket) -> Collection[int]:
    """The sources that the turn has answered, unless a later try has taken it over."""
    turn = load(tx, ticket.turn)
    return answers(tx, turn).keys() if turn.claim == ticket.claim else ()


def fail(tx: Tx, ticket: Ticket, reason: str | None) -> Refused | None:
    """A failure after the answer is shown even if the turn has ended meanwhile."""
    turn = load(tx, ticket.turn)
    fire(tx, turn, "raise", detail=reason, answer="given" if answered(tx, ticket) else "none")
    try:
        act(tx, ticket)
    except Refused as refusal:
        return refusal
    setback(tx, turn, "fail", reason)
    return None


@machine.effect
def show_failure(tx: Tx, change: Change) -> None:
    turn, _, detail = change
    place, message = chains.place(tx, turn.conversation), max(answers(tx, turn), default=0)
    reason = f"The handler of turn {turn.id} failed after its answer. It is not run again for that."
    reason += f" ({detail})" if detail else ""
    where = place.account, place.name
    notices.show(tx, notices.HANDLER_FAILED, where, turn.id, reason, message=message, bot=turn.bot)


def defer(tx: Tx, ticket: Ticket, seconds: float) -> None:
    turn = act(tx, ticket)
    patient = tx.now + seconds <= turn.started_at + tx.policy.turn_defer_seconds
    turn.lease_seconds = seconds
    facts = {"sources": _openness(tx, turn), "delay": "within" if patient else "over"}
    facts["answer"] = "given" if answers(tx, turn) else "none"
    fire(tx, turn, "defer", detail=f"{seconds:g} s", **facts)


def release(tx: Tx, ticket: Ticket) -> None:
    fire(tx, act(tx, ticket), "release")


def stop(tx: Tx, turn: int) -> None:
    fire(tx, load(tx, turn), "stop")


@machine.effect
def start_try(tx: Tx, change: Change) -> None:
    turn = change.turn
    turn.tries += 1
    turn.claim += 1
    turn.started_at, turn.lease_seconds = turn.started_at or tx.now, tx.policy.turn_lease_seconds


@machine.effect
def lease(tx: Tx, change: Change) -> None:
    change.turn.due_at = tx.now + change.turn.lease_seconds


@machine.effect
def back_off(tx: Tx, change: Change) -> None:
    turn, lease_end, _ = change
    turn.lease_seconds = waking.retry_seconds(tx.policy.turn_retry_seconds, turn.tries)
    # A lapse may be noticed long after.
    turn.due_at = min(tx.now, lease_end or 0) + turn.lease_seconds


@machine.effect
def retry_later(tx: Tx, change: Change) -> None:
    change.turn.deferrals += 1
    lease(tx, change)


@machine.effect
def retry_now(tx: Tx, change: Change) -> None:
    change.turn.due_at = 0


@machine.effect
def refund_try(tx: Tx, change: Change) -> None:
    change.turn.tries -= 1


@machine.effect
def leave_sources(tx: Tx, change: Change) -> None:
    for row in sources(tx, change.turn):
        attention.fire(tx, row, "leave")


@machine.effect
def park_sources(tx: Tx, change: Change) -> None:
    for row in sources(tx, change.turn):
        attention.fire(tx, row, "park")


def settle_turn(tx: Tx, turn: TurnRow) -> None:
    """Its context is settled once the turn has succeeded, and its reply was accepted."""
    if turn.shown:
        accepted = any(reply.state == "accepted" for reply in answers(tx, turn).values())
        fire(tx, turn, "settle", reply="accepted" if accepted else "none")


@machine.effect
def settle(tx: Tx, change: Change) -> None:
    settle_turn(tx, change.turn)


@machine.effect
def settle_context(tx: Tx, change: Change) -> None:
    turn, unchanged, shown = change.turn, [], items(tx, change.turn, "context")
    tx.stored.preload(Attention, [(item.message, turn.bot) for item in shown])
    for item, source in zip(shown, chains.linked_each(tx, [i.message for i in shown]), strict=True):
        same = source.change_since(tx, item.observed) == "same"
        row = attention.load(tx, item.message, turn.bot)
        attention.fire(tx, row, "settle", seen="same" if same else "changed")
        unchanged += [row] * same
    if unchanged:
        attention.discard_older(tx, min(unchanged, key=lambda row: (row.at, row.message)))
