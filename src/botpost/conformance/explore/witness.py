"""What really happened, as the provider, the bot and the operator saw it.

The witness reads no table. It follows moves and their results, and remembers what the invariants
need: what was delivered, what may have reached the provider, and what the bot chose to leave.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from botpost.conformance.explore.model.state import MENTION, Item, Model, Move, Violation
from botpost.conformance.explore.model.steps import DAY
from botpost.conformance.explore.worlds import Line


class Wire(NamedTuple):
    """One send, from the provider's side."""

    part: int = 0
    """The part of its latest attempt."""
    open: bool = False
    """That attempt may have arrived."""
    doubt: bool = False
    """An earlier attempt at that part may have, and no Human has said to send it again."""
    earlier: bool = False
    """Something else of it may have."""
    taken: bool = False
    """A receipt, an echo or a Human says that some of it did."""
    aged: bool = False
    """A day has passed since it may have arrived."""
    barred: bool = False
    """The Grant was revoked since it was queued or resent."""
    belied: bool = False
    """The provider echoed it, having said that it did not happen."""

    @property
    def exposed(self) -> bool:
        return self.open or self.doubt or self.earlier


class Truth(NamedTuple):
    deliveries: frozenset[Move] = frozenset()
    """Those that came under a Grant. Of differing originals, only the first."""
    chosen: frozenset[str] = frozenset()
    """Messages whose head a Human chose."""
    revoked: bool = False
    suspended: bool = False
    """By a restore, which stops sends and lets messages in."""
    wires: tuple[Wire, ...] = ()
    tried: frozenset[str] = frozenset()
    """The sources that the running handler has tried to answer."""
    left: frozenset[Item] = frozenset()
    """What a handler saw, and finished without trying to answer."""
    dismissed: frozenset[str] = frozenset()
    hops: frozenset[tuple[str, int]] = frozenset()
    """Foreign bots' messages that followed our output."""
    output_hop: int | None = None


class Expected(NamedTuple):
    """A message, as the set of its deliveries defines it."""

    original: Move
    state: str
    content: str
    addressed: bool


def _outranks(one: Move, other: Move) -> bool:
    versions = one.line.get("version"), other.line.get("version")
    if None in versions:
        return False
    if versions[0] != versions[1]:
        return bool(one.line["version"] > other.line["version"])
    return bool(one.line.get("tiebreak", "") > other.line.get("tiebreak", "") > "")


@lru_cache(maxsize=2**14)
def expected(deliveries: frozenset[Move]) -> dict[str, Expected]:
    recalled = {move.id for move in deliveries if move.do == "retract"}
    purged = {move.id for move in deliveries if move.do == "purge"}
    found = {}
    for original in sorted((d for d in deliveries if d.do == "message"), key=lambda d: d.live):
        edits = [
            edit
            for edit in deliveries
            if (edit.do, edit.id, edit.sender) == ("edit", original.id, original.sender)
            and edit.line.get("revision_id") not in recalled
        ]
        heads = [edit for edit in edits if not any(_outranks(other, edit) for other in edits)]
        content, *rivals = {head.content for head in heads or [original]}
        state = "retracted" if original.id in recalled else "conflict" if rivals else "current"
        state = "purged" if original.id in purged else state
        adding = () if original.content.endswith(MENTION) else edits
        addressed = (original.live and bool(original.line.get("direct"))) or any(
            move.live and move.content.endswith(MENTION) for move in (original, *adding)
        )
        found[original.id] = Expected(original, state, content, addressed)
    return found


def _rewired(truth: Truth, send: int, wire: Wire) -> Truth:
    return truth._replace(wires=(*truth.wires[:send], wire, *truth.wires[send + 1 :]))


def _echoed(truth: Truth, move: Move, result: Line) -> Truth:
    send, part = move.line.get("key_of", 0) - 1, move.line.get("part", 1)
    if send < 0 or result["outcome"] == "rejected" or part > truth.wires[send].part:
        return truth
    wire = truth.wires[send]
    return _rewired(
        truth, send, _arrived(wire, part)._replace(belied=wire.belied or not wire.exposed)
    )


def _arrived(wire: Wire, part: int) -> Wire:
    return wire._replace(taken=True, earlier=True, doubt=wire.doubt or part == wire.part)


def _delivered(truth: Truth, m: Model, move: Move, result: Line) -> Truth:
    if move.do == "message" and move.sender == m.setting.self_id:
        return _echoed(truth, move, result)
    if move in truth.deliveries:
        return truth
    known = expected(truth.deliveries).get(move.id)
    if truth.revoked and not (move.do == "retract" and (known or "code" not in result)):
        return truth
    if move.do == "message" and known and known.original.content != move.content:
        return truth
    if move.do == "message" and not known and move.live and truth.output_hop is not None:
        if move.line.get("from_bot"):
            truth = truth._replace(hops=truth.hops | {(move.id, truth.output_hop + 1)})
        else:
            truth = truth._replace(output_hop=None)
    return truth._replace(deliveries=truth.deliveries | {move})


def _began(truth: Truth, m: Model, _move: Move, _result: Line) -> Truth:
    if m.attempt is None:
        return truth
    send, part, _latest = m.attempt
    wire, ties = truth.wires[send], m.sends[send].ties
    if truth.revoked or truth.suspended or wire.barred:
        raise Violation("no_unauthorized_send", f"send {send + 1} begins after a revocation")
    for tie in ties:
        change = m.chains[tie.message].change_since(tie.observed)
        if change == "retracted" or (change != "same" and part == 1):
            detail = f"send {send + 1} begins, and its source {tie.message} is {change}"
            raise Violation("no_outdated_send", detail)
    again = part == wire.part and (wire.open or wire.doubt)
    if again and (wire.aged or not m.setting.capabilities.idempotency_seconds):
        raise Violation("no_blind_repeat", f"send {send + 1} may have arrived, and begins again")
    earlier = wire.earlier or (wire.exposed and not again)
    wire = wire._replace(part=part, open=True, doubt=again, earlier=earlier, aged=False)
    hops = dict(truth.hops)
    deepest = max(hops.get(tie.message, 0) for tie in ties)
    return _rewired(truth, send, wire)._replace(output_hop=deepest + 1)


def _recorded(truth: Truth, m: Model, move: Move, _result: Line) -> Truth:
    answer = move.line.get("provider", "accepted")
    if m.attempt is None or answer in ("timeout", "crash"):
        return truth
    send, part, latest = m.attempt
    wire = truth.wires[send]
    if answer in ("accepted", "acknowledged"):
        return _rewired(truth, send, _arrived(wire, part))
    return _rewired(truth, send, wire._replace(open=False)) if latest else truth


def _dispatched(truth: Truth, m: Model, move: Move, result: Line) -> Truth:
    return _recorded(_began(truth, m, move, result), m, move, result)


def _replied(truth: Truth, m: Model, move: Move, result: Line) -> Truth:
    if len(m.sends) > len(truth.wires):
        truth = truth._replace(wires=(*truth.wires, Wire()))
    # These refusals tell the handler that the fault is its own.
    if "slot" in move.line or result.get("code") in ("reply-exists", "too-long", "turn-expired"):
        return truth
    assert m.turn
    to = move.line.get("to")
    named = {item.message for item in m.turn.sources if to in (None, item.message)}
    return truth._replace(tried=truth.tried | named)


def _observed(truth: Truth, _m: Model, _move: Move, result: Line) -> Truth:
    return truth._replace(tried=frozenset()) if "texts" in result and truth.tried else truth


def _finished(truth: Truth, m: Model, move: Move, result: Line) -> Truth:
    if "code" in result or move.line.get("failed"):
        return truth
    assert m.turn
    left = {item for item in m.turn.sources if item.message not in truth.tried}
    return truth._replace(left=truth.left | left, tried=frozenset())


def _resolved(truth: Truth, _m: Model, move: Move, result: Line) -> Truth:
    if "code" in result:
        return truth
    if "intent" not in move.line:
        return truth._replace(chosen=truth.chosen | {move.id})
    send, decision = move.line["intent"] - 1, move.line["as"]
    wire = truth.wires[send]
    if decision == "resend":
        wire = Wire(wire.part, earlier=wire.exposed, taken=wire.taken, belied=wire.belied)
    elif decision == "confirm":
        wire = _arrived(wire, wire.part)
    return _rewired(truth, send, wire)


def _dismissed(truth: Truth, _m: Model, move: Move, result: Line) -> Truth:
    return truth if "code" in result else truth._replace(dismissed=truth.dismissed | {move.id})


def _revoked(truth: Truth, _m: Model, move: Move, _result: Line) -> Truth:
    truth = truth._replace(revoked=True) if move.do == "revoke" else truth._replace(suspended=True)
    return truth._replace(wires=tuple(w._replace(barred=True) for w in truth.wires))


def _waited(truth: Truth, _m: Model, move: Move, _result: Line) -> Truth:
    if move.line["seconds"] < DAY:
        return truth
    wires = tuple(wire._replace(aged=wire.open or wire.doubt) for wire in truth.wires)
    return truth._replace(wires=wires, output_hop=None)


FOLLOWERS: dict[str, Callable[[Truth, Model, Move, Line], Truth]] = {
    "message": _delivered,
    "edit": _delivered,
    "retract": _delivered,
    "turn": _observed,
    "observe": _observed,
    "reply": _replied,
    "finish": _finished,
    "begin": _began,
    "record": _recorded,
    "dispatch": _dispatched,
    "resolve": _resolved,
    "dismiss": _dismissed,
    "purge": lambda truth, _m, move, _result: truth._replace(deliveries=truth.deliveries | {move}),
    "revoke": _revoked,
    "restore_backup": _revoked,
    "restore": lambda truth, *_step: truth._replace(revoked=False, suspended=False),
    "wait": _waited,
}
"""For each kind of step, the truth after it. One that begins a forbidden attempt raises."""
