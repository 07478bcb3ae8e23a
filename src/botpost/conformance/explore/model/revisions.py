"""The revision machine, in memory."""

from dataclasses import dataclass
from typing import Any

from botpost.conformance.explore.model import attention, outbox, turns
from botpost.conformance.explore.model.state import MENTION, Effects, Kept, Model, Move, Violation
from botpost.statemachines import revisions
from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step
from botpost.statemachines.revisions import Head, Heads

effect = Effects("keep_evidence", "plan_recovery", "erase")


@dataclass(slots=True)
class Arrival:
    message: str
    move: Move
    kind: str = ""
    """What it is kept as, if the model has to remember it."""
    cause: Cause | None = None
    refolded: Heads = ()


def fire(m: Model, arrival: Arrival, event: str, /, **facts: str) -> Step:
    chain = m.chain(arrival.message)
    step = m.decide(f"revision.{event}", chain.state, **facts)
    if step.acts:
        m.chains[arrival.message] = chain._replace(state=step.target)
        effect.apply(step, m, arrival)
    return step


def _head(m: Model, edit: Move) -> Head:
    line = edit.line
    marker = revisions.marker(m.setting.order, line.get("version"), line.get("at"))
    return Head(0, marker, line.get("tiebreak"), edit.content)


def _refolded(m: Model, message: str, author: str) -> Heads:
    edits = attention.standing_edits(m, m.chain(message), author)
    return revisions.fold((_head(m, e.move), e.kind == "choice") for e in edits if e.kind != "copy")


def _early_edits(m: Model, arrival: Arrival) -> str:
    if m.chain(arrival.message).original is None:
        arrival.refolded = _refolded(m, arrival.message, arrival.move.sender)
    return revisions.agreement(arrival.refolded)


def original(m: Model, move: Move) -> Step:
    chain, arrival = m.chain(move.id), Arrival(move.id, move)
    stored = chain.original or move
    same = (stored.sender, stored.content) == (move.sender, move.content)
    return fire(
        m,
        arrival,
        "original",
        copy="same" if same else "different",
        delivery="first-live" if move.live and not chain.live else "other",
        heads=_early_edits(m, arrival),
    )


def output(m: Model, arrival: Arrival) -> None:
    fire(m, arrival, "output", heads=_early_edits(m, arrival))


def _identity(m: Model, edit: Move) -> tuple[object, ...]:
    return edit.sender, edit.line.get("revision_id"), _head(m, edit)


def _evidence(m: Model, move: Move) -> str:
    chain = m.chain(move.id)
    if chain.original and chain.original.sender != move.sender:
        return "foreign"
    if attention.is_withdrawn(m, move.line.get("revision_id")):
        return "withdrawn"
    alike = (kept.move for kept in chain.kept if kept.move.content == move.content)
    seen = {known.live for known in alike if _identity(m, known) == _identity(m, move)}
    if not seen:
        return "new"
    return "first-live" if move.live and True not in seen else "repeat"


def edit(m: Model, move: Move) -> Step:
    chain, head = m.chain(move.id), _head(m, move)
    first = chain.original.content if chain.original else ""
    return fire(
        m,
        Arrival(move.id, move, "edit"),
        "edit",
        evidence=_evidence(m, move),
        rank=revisions.rank(chain.heads, head),
        content=revisions.content(chain.heads, first, head),
    )


def edited_by(m: Model, revision_id: str) -> str | None:
    """The message that has an edit with this id."""
    for message, chain in m.chains.items():
        if any(kept.move.line.get("revision_id") == revision_id for kept in chain.kept):
            return message
    return None


def retract(m: Model, move: Move) -> Step:
    step = fire(m, Arrival(move.id, move), "retract")
    message = edited_by(m, move.id) if step.acts else None
    if message is None:
        return step
    chain, target = m.chains[message], Arrival(message, move)
    if chain.original:
        target.refolded = _refolded(m, message, chain.original.sender)
    first = chain.original.content if chain.original else ""
    was, now = ({h.digest for h in heads} or {first} for heads in (chain.heads, target.refolded))
    content = "same" if was == now else "different"
    return fire(m, target, "withdraw", heads=revisions.agreement(target.refolded), content=content)


def choose(m: Model, move: Move) -> Step:
    chain = m.chains[move.id]
    heads = [head for head in chain.heads if head.digest == move.content]
    edits = [k.move for k in chain.kept if heads and _head(m, k.move) == heads[0]]
    arrival = Arrival(move.id, edits[0], "choice") if edits else Arrival(move.id, move)
    return fire(m, arrival, "choose", choice="head" if edits else "other")


def _cause(m: Model, arrival: Arrival) -> Cause:
    if arrival.cause is None:
        move = arrival.move
        if move.line.get("from_bot"):
            arrival.cause = attention.trace(m, "foreign", m.output_hop if move.live else None)
        else:
            arrival.cause = attention.trace(m, "person")
    return arrival.cause


def _update(m: Model, arrival: Arrival, **fields: Any) -> None:
    m.chains[arrival.message] = m.chains[arrival.message]._replace(**fields)


@effect
def keep_original(m: Model, arrival: Arrival) -> None:
    _cause(m, arrival)
    if (
        arrival.move.live
        and arrival.move.line.get("direct")
        and "from_bot" not in arrival.move.line
    ):
        m.output_hop = None
    adopt_output(m, arrival)


@effect
def adopt_output(m: Model, arrival: Arrival) -> None:
    if m.chains[arrival.message].original:
        raise Violation("one_event_per_identity", f"{arrival.message} is given a second original")
    ours = arrival.move.sender == m.setting.self_id
    place = 0 if ours else 1 + max(chain.place for chain in m.chains.values())
    _update(m, arrival, original=arrival.move, place=place)


@effect
def keep(m: Model, arrival: Arrival) -> None:
    if arrival.kind:
        kept, chosen = m.chains[arrival.message].kept, arrival.kind == "choice"
        choices = (kept[-1].choices_before if kept else 0) + chosen
        new = Kept(choices, -1 if chosen else arrival.move.number, arrival.kind, arrival.move)
        _update(m, arrival, kept=tuple(sorted({*kept, new})))


@effect
def keep_copy(m: Model, arrival: Arrival) -> None:
    arrival.kind = "copy"
    keep(m, arrival)


@effect
def take_head(m: Model, arrival: Arrival) -> None:
    _update(m, arrival, heads=(_head(m, arrival.move),))


@effect
def add_rival(m: Model, arrival: Arrival) -> None:
    heads = revisions.add_rival(m.chains[arrival.message].heads, _head(m, arrival.move))
    _update(m, arrival, heads=heads)


@effect
def refold(m: Model, arrival: Arrival) -> None:
    _update(m, arrival, heads=arrival.refolded)


@effect
def admit(m: Model, arrival: Arrival) -> None:
    chain = m.chains[arrival.message]
    _update(m, arrival, cause=_cause(m, arrival), live=chain.live or arrival.move.live)
    if chain.original:
        attention.weigh(m, arrival.message)


@effect
def notice_mention(m: Model, arrival: Arrival) -> None:
    move, original = arrival.move, m.chains[arrival.message].original
    adds = original and move.content.endswith(MENTION) and not original.content.endswith(MENTION)
    if move.live and adds:
        attention.weigh(m, arrival.message, mentioned=True)


@effect
def announce(m: Model, arrival: Arrival) -> None:
    message = arrival.message
    if m.chains[message].original:
        for number, send in enumerate(m.sends):
            if any(tie.message == message for tie in send.ties):
                outbox.review(m, number)
        if message in m.attention:
            source, doubt = m.chains[message].standing, m.suspended or message in m.doubted
            attention.fire(
                m, message, "change", source=source, replay="possible" if doubt else "no"
            )
            if source == "retracted":
                turns.lose_source(m, message)
