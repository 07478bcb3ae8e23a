"""One world under one spec: its first state, what each move does, and how it drains."""

from collections.abc import Sequence
from typing import NamedTuple

from botpost.conformance.explore import witness
from botpost.conformance.explore.model import outbox, steps, turns
from botpost.conformance.explore.model.state import (
    Impossible,
    Model,
    Move,
    Refusal,
    State,
    Violation,
)
from botpost.conformance.explore.witness import Truth
from botpost.conformance.explore.worlds import Line, World
from botpost.statemachines.compiler import Spec, Step

Node = tuple[State, Truth | None]

REPLY, FINISH, DISPATCH, TURN, MINUTE, RESUME, RESTART, OUTBOX = (
    Move(-1, line)
    for line in (
        {"do": "reply", "text": "done"},
        {"do": "finish"},
        {"do": "dispatch"},
        {"do": "turn"},
        {"do": "wait", "seconds": 60},
        {"do": "pause", "on": False},
        {"do": "restart"},
        {"do": "outbox"},
    )
)


class Predicted(NamedTuple):
    """A step of a scenario, with what the spec says of it."""

    line: Line
    result: Line
    fired: tuple[Step, ...]

    def expecting(self) -> Line:
        return self.line | {"expect": self.result} if self.result else self.line


class Game:
    def __init__(self, spec: Spec, world: World, *, witnessed: bool = True) -> None:
        self.world = world
        self.model = Model(spec, steps.setting(world.opening, world.moves))
        self.opening = [Move(n, line) for n, line in enumerate(world.opening)]
        self.moves = [Move(n, line) for n, line in enumerate(world.moves, len(self.opening))]
        self.empty: Node = self.model.freeze(), Truth() if witnessed else None
        self.result: Line = {}

    def play(self, node: Node, move: Move) -> Node | None:
        """The next node, or None if the move does not apply. `model` is left open on it."""
        m, (state, truth) = self.model, node
        m.thaw(state)
        try:
            self.result = result = steps.PLAYERS[move.do](m, move)
        except Impossible:
            return None
        except Refusal as refusal:
            self.result, fired = {"outcome": "refused", "code": refusal.args[0]}, m.fired
            m.thaw(state)
            m.fired = fired
            return node
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            rule = m.fired[-1].rule if m.fired else move.do
            raise Violation("wiring", f"the step cannot go on after {rule}: {error!r}") from error
        if truth is not None and (follow := witness.FOLLOWERS.get(move.do)):
            truth = follow(truth, m, move, result)
        return m.freeze(), truth

    def draining(self, node: Node) -> list[Move]:
        """What a willing bot and a healthy provider could do next, most pressing first."""
        m = self.model
        m.thaw(node[0])
        turn, moves = m.turn, [RESUME] * m.paused
        if turn and turn.state == "running" and turn.due:
            moves += [REPLY, FINISH] if "claimed" in m.attention.values() else [FINISH]
        if outbox.next_due(m) is not None:
            moves.append(DISPATCH)
        if turns.is_ready(m):
            moves.append(TURN)
        if (turn and turn.due is not None) or any(s.due or s.deadline is not None for s in m.sends):
            moves.append(MINUTE)
        return moves

    def predict(self, trace: Sequence[Move]) -> list[Predicted]:
        """A trace, from the empty store, as a scenario. A step that breaks the model ends it."""
        node: Node = self.empty[0], None
        script: list[Predicted] = []
        for move in trace:
            try:
                after = self.play(node, move)
            except Violation:
                return [*script, Predicted(move.line, {}, tuple(self.model.fired))]
            if after is None:
                continue
            line = move.line | (self.model.spelled or {})
            step = Predicted(line, self.result, tuple(self.model.fired))
            if move.do == "message" and self.result["outcome"] == "duplicate":
                # A running host may answer from memory, and then no rule is seen to fire.
                self.play(node, RESTART)
                script.append(Predicted(RESTART.line, {}, tuple(self.model.fired)))
            script.append(step)
            node = after
        return script
