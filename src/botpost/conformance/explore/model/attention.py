"""Admission, causation and attention, in memory."""

from botpost.conformance.explore.model.state import MENTION, Chain, Effects, Kept, Model
from botpost.statemachines import causes
from botpost.statemachines.causes import ROOT, Cause
from botpost.statemachines.compiler import Step

effect = Effects("record", "trim_context")


def fire(m: Model, message: str, event: str, /, **facts: str) -> Step:
    before = m.attention.get(message) or m.initial["attention"]
    step = m.allow(f"attention.{event}", before, **facts)
    if step.acts:
        m.attention[message] = step.target
        effect.apply(step, m, message)
    return step


@effect
def wake(m: Model, message: str) -> None:
    m.woke.append(message)
    hasten(m, message)


@effect
def note_doubt(m: Model, message: str) -> None:
    m.doubted |= {message}


@effect
def overrule(m: Model, message: str) -> None:
    m.doubted -= {message}


@effect
def hasten(m: Model, message: str) -> None:
    place = m.chains[message].place
    m.wakeup = min(m.wakeup or place, place)


def trace(m: Model, author: str, parent_hop: int | None = None) -> Cause:
    known = "none" if parent_hop is None else "known"
    cause = ROOT if parent_hop is None else Cause(hop=parent_hop)
    for name in m.decide(
        "causation.trace", m.initial["causation"], author=author, parent=known
    ).effects:
        cause = causes.EFFECTS[name](cause)
    return cause


def standing_edits(m: Model, chain: Chain, author: str) -> list[Kept]:
    """The author's edits that were not withdrawn, their live copies, and choices among them."""
    return [
        kept
        for kept in chain.kept
        if kept.move.sender == author and not is_withdrawn(m, kept.move.line.get("revision_id"))
    ]


def is_withdrawn(m: Model, revision_id: str | None) -> bool:
    return revision_id is not None and m.chain(revision_id).state == "tombstone"


def _is_addressed(m: Model, chain: Chain) -> bool:
    assert chain.original
    line = chain.original.line
    answered = m.echoes.get(line.get("reply_to", ""))
    if chain.live and (line.get("direct") or line.get("mentions") or (answered and answered.part)):
        return True
    adding = chain.heads and not chain.original.content.endswith(MENTION)
    edits = standing_edits(m, chain, chain.original.sender) if adding else ()
    return any(edit.move.live and edit.move.content.endswith(MENTION) for edit in edits)


def weigh(m: Model, message: str, *, mentioned: bool = False) -> None:
    chain = m.chains[message]
    assert chain.original
    addressed = mentioned or _is_addressed(m, chain)
    admission = m.decide(
        "admission.consider",
        reader="author" if chain.original.sender == m.setting.self_id else "other",
        delivery="live" if chain.live or addressed else "history",
        addressed="yes" if addressed else "no",
        subscription="mentions",
        trigger="none",
        context="on" if m.setting.context else "off",
    ).outcome
    if admission == "admit":
        delivery = m.decide(
            "causation.deliver",
            m.initial["causation"],
            link=chain.cause.link,
            hop=causes.hop(chain.cause, m.policy.hop_limit),
            policy="once",
            company="none",
            wakes="left",
        ).outcome
        suppressions = {"hop-limit": "limited", "already-delivered": "context", "joined": "join"}
        admission = suppressions.get(delivery, "wake")
    if admission in ("wake", "join") and m.suspended:
        admission = "doubt"
    fire(m, message, "offer", admission=admission, source=chain.standing)
