"""The invariants of `spec/invariants.toml`, as they read on a state of the model."""

from collections.abc import Callable, Iterator

from botpost.conformance.explore.model.state import Item, Model, Violation
from botpost.conformance.explore.witness import Truth, expected

Check = Callable[[Model, Truth], Iterator[str]]

_OFFERED = ("waiting", "claimed")
_UNADMITTED = ("ignored", "limited", "withdrawn", "context")
_UNFINISHED = ("pending", "in-flight")
_BEFORE_AN_OPERATOR = ("unknown", "failed", "expired", "grant-revoked", "abandoned")


def originals_never_change(m: Model, truth: Truth) -> Iterator[str]:
    for message, due in expected(truth.deliveries).items():
        stored = m.chain(message).original
        if due.state != "purged" and (stored is None or stored.content != due.original.content):
            yield f"{message} does not have the original that was first delivered"


def tombstone_stands(m: Model, truth: Truth) -> Iterator[str]:
    for message, due in expected(truth.deliveries).items():
        if due.state in ("retracted", "purged"):
            state, attention = m.chain(message).state, m.attention.get(message)
            if state != due.state or attention in (*_OFFERED, "held", "context", "amended"):
                yield f"{message} was {due.state}, and is {state}, with attention {attention}"


def order_is_irrelevant(m: Model, truth: Truth) -> Iterator[str]:
    for message, due in expected(truth.deliveries).items():
        chain = m.chain(message)
        if message in truth.chosen:
            continue
        if chain.state != due.state:
            yield f"{message} is {chain.state}, and its deliveries make it {due.state}"
        elif due.state == "current" and chain.content != due.content:
            yield f"{message} reads {chain.content!r}, and its deliveries say {due.content!r}"


def only_current_wakes(m: Model, _truth: Truth) -> Iterator[str]:
    for message, state in m.attention.items():
        if state in _OFFERED and m.chains[message].state != "current":
            yield f"{message} is {m.chains[message].state}, and its attention is {state}"


def own_output_never_wakes(m: Model, _truth: Truth) -> Iterator[str]:
    for message in m.echoes:
        if m.attention.get(message, "ignored") != "ignored":
            yield f"{message} is the bot's own, and its attention is {m.attention[message]}"


def hop_limit_holds(m: Model, truth: Truth) -> Iterator[str]:
    for message, hop in truth.hops:
        if hop > m.policy.hop_limit and m.attention.get(message, "ignored") not in _UNADMITTED:
            yield f"{message} is at hop {hop}, and its attention is {m.attention[message]}"


def one_reply_per_slot(m: Model, _truth: Truth) -> Iterator[str]:
    for number, send in enumerate(m.sends, 1):
        if send.state in (*_UNFINISHED, "unknown") and len(send.holds) < len(send.ties):
            yield f"send {number} is {send.state}, and does not hold its slots"
        for message in send.holds if send.slot == "default" else ():
            if m.attention[message] in _OFFERED:
                yield f"send {number} holds the slot of {message}, which is {m.attention[message]}"


def nothing_stranded(m: Model, _truth: Truth) -> Iterator[str]:
    live = m.turn if m.turn and m.turn.state in ("running", "retrying") else None
    if live and live.due is None:
        yield f"the turn is {live.state}, and has no timer"
    for message, state in m.attention.items():
        if state == "waiting" and m.wakeup is None:
            yield f"{message} is waiting, and has no wake-up"
        if state == "claimed" and not (live and message in dict(live.sources)):
            yield f"{message} is claimed, and has no live turn"
    for number, send in enumerate(m.sends, 1):
        if send.state in _UNFINISHED and send.deadline is None:
            yield f"send {number} is {send.state}, and has no timer"


def every_message_ends(m: Model, truth: Truth) -> Iterator[str]:
    """The half that holds in every state: none is answered twice. See `judge_drained`."""
    answered: set[str] = set()
    for send, wire in zip(m.sends, truth.wires, strict=True):
        if send.slot == "default" and wire.exposed and not wire.belied:
            sources = {tie.message for tie in send.ties}
            yield from (f"{message} may be answered twice" for message in sources & answered)
            answered |= sources


ON_STATES: tuple[Check, ...] = (
    originals_never_change,
    tombstone_stands,
    order_is_irrelevant,
    only_current_wakes,
    own_output_never_wakes,
    hop_limit_holds,
    one_reply_per_slot,
    nothing_stranded,
    every_message_ends,
)
ON_STEPS = ("one_event_per_identity", "no_outdated_send", "no_unauthorized_send", "no_blind_repeat")
"""These are judged as a step stores an original or begins an attempt."""
ON_EPISODES = (
    "turns_are_bounded",
    "sends_go_where_asked",
    "sends_leave_in_order",
    "purged_content_is_gone",
)
"""These need longer traces than the explorer's, so only the fuzzer and scenarios judge them."""
CHECKED = frozenset((*ON_STEPS, *(check.__name__ for check in ON_STATES)))


def judge(m: Model, truth: Truth) -> None:
    for check in ON_STATES:
        for detail in check(m, truth):
            raise Violation(check.__name__, detail)


def _has_ended(m: Model, truth: Truth, message: str) -> bool:
    chain = m.chains[message]
    if chain.state != "current" or m.attention.get(message) in ("parked", "limited"):
        return True  # withdrawn, or in front of an operator
    if message in truth.dismissed or Item(message, chain.content) in truth.left:
        return True
    return any(
        wire.taken or send.state in _BEFORE_AN_OPERATOR
        for send, wire in zip(m.sends, truth.wires, strict=True)
        if send.slot == "default" and message in dict(send.ties)
    )


def judge_drained(m: Model, truth: Truth) -> None:
    """With a willing bot and a healthy provider, nothing is left to do. Has everything ended?"""
    for number, send in enumerate(m.sends, 1):
        if send.state in _UNFINISHED:
            raise Violation("nothing_stranded", f"send {number} stays {send.state}")
    for message, due in expected(truth.deliveries).items():
        echo = m.echoes.get(due.original.line.get("reply_to", ""))
        addressed = due.addressed or (due.original.live and echo and echo.part)
        if addressed and not _has_ended(m, truth, message):
            state = m.attention.get(message)
            detail = f"{message} is not answered, left, withdrawn or shown (attention: {state})"
            raise Violation("every_message_ends", detail)
