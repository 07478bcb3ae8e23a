"""The echo machine, in memory."""

from functools import cache

from botpost.conformance.explore.model import attention, outbox, revisions
from botpost.conformance.explore.model.state import Echo, Effects, Model, Move
from botpost.statemachines.causes import Cause
from botpost.statemachines.compiler import Step

Part = tuple[int, int]
"""A send's index, and the number of one of its parts."""

effect = Effects()


def native_id(part: Part) -> str:
    """The id that the provider gives to a part: `x1` for the first send, `x1.2` for its second."""
    send, number = part
    return f"x{send + 1}" if number == 1 else f"x{send + 1}.{number}"


def fire(m: Model, message: str, event: str, part: Part | None = None, /, **facts: str) -> Step:
    echo = m.echoes.get(message) or Echo(m.initial["echo"])
    step = m.decide(f"echo.{event}", echo.state, **facts)
    if step.acts:
        m.echoes[message] = Echo(step.target, echo.part)
        effect.apply(step, m, message, part)
    return step


@effect
def keep(m: Model, message: str, _part: Part | None) -> None:
    m.echoes[message] = m.echoes[message]._replace(deadline=m.policy.echo_expiry_seconds)


@cache
def _output(sender: str, text: str) -> Move:
    return Move(-1, {"do": "message", "sender": sender, "text": text})


@effect
def link(m: Model, message: str, part: Part) -> None:
    first = all(echo.part != part for echo in m.echoes.values())
    m.echoes[message] = m.echoes[message]._replace(part=part)
    if first:  # a part that arrived twice still has one chain
        send = m.sends[part[0]]
        output = _output(m.setting.self_id, send.texts[part[1] - 1])
        cause = Cause(hop=send.hop, link="output")
        revisions.output(m, revisions.Arrival(message, output, cause=cause))
    for reply, chain in sorted(m.chains.items(), key=lambda item: item[1].place):
        if chain.original and chain.original.line.get("reply_to") == message:
            attention.weigh(m, reply)


@effect
def settle(m: Model, _message: str, part: Part) -> None:
    outbox.delivered(m, *part)
