"""Breadth-first search of a world, with the invariants judged in every state."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from botpost.conformance.explore import invariants
from botpost.conformance.explore.game import Game, Node, Predicted
from botpost.conformance.explore.model.state import Move, Violation
from botpost.conformance.explore.worlds import World
from botpost.statemachines.compiler import Spec

_DRAIN_STEPS = 60
_REPORT_EVERY = 1_000

Progress = Callable[[int, int], None]
"""Is told the depth in hand, and the number of states so far."""


@dataclass(frozen=True, slots=True)
class Counterexample:
    invariant: str
    detail: str
    moves: int
    """How many steps lie between the opening and the draining. No fewer break an invariant."""
    script: list[Predicted]


@dataclass(slots=True)
class Search:
    """Node `n` was reached from node `parents[n]`, by `moves[n]`."""

    game: Game
    nodes: dict[Node, None] = field(default_factory=dict)
    parents: list[int] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    transitions: int = 0
    depth: int = 0
    complete: bool = False
    """Whether no state lies beyond the depth that was reached."""
    firings: dict[str, tuple[int, Move | None]] = field(default_factory=dict)
    """For each rule, the node and the move of its first firing; or a length of the opening."""
    drained: set[Node] = field(default_factory=set)
    counterexample: Counterexample | None = None
    _tail: list[Move] = field(default_factory=list)
    """The steps in hand, past the node that is being expanded."""

    @property
    def states(self) -> int:
        return len(self.parents)

    def trace(self, node: int) -> list[Move]:
        """From the empty store."""
        moves = []
        while node > 0:
            moves.append(self.moves[node])
            node = self.parents[node]
        return [*self.game.opening, *reversed(moves)]

    def run(self, progress: Progress | None = None) -> None:
        expanding = -1
        try:
            frontier = [self._open()]
            while frontier and self.depth < self.game.world.depth:
                layer, frontier = frontier, []
                for node in layer:
                    expanding += 1
                    frontier += self._expand(expanding, node)
                    if progress and not expanding % _REPORT_EVERY:
                        progress(self.depth, self.states)
                self.depth += bool(frontier)
            self.complete = not frontier
        except Violation as violation:
            trace = [*self.trace(expanding), *self._tail] if self.parents else self._tail
            moves = self.depth + (expanding >= 0)
            script = self.game.predict(trace)
            self.counterexample = Counterexample(
                violation.invariant, violation.detail, moves, script
            )

    def _open(self) -> Node:
        node = self.game.empty
        for move in self.game.opening:
            self._tail.append(move)
            node = self.game.play(node, move) or node
            for step in self.game.model.fired:
                self.firings.setdefault(step.rule, (len(self._tail), None))
            self._judge(node, drain=False)
        self._tail = []
        self._add(node, 0, self.game.opening[-1])
        return node

    def _expand(self, number: int, node: Node) -> list[Node]:
        game, found, firings = self.game, [], self.firings
        for move in game.moves:
            self._tail = [move]
            after = game.play(node, move)
            if after is None or len(game.model.sends) > game.world.sends:
                continue
            self.transitions += 1
            for step in game.model.fired:
                if step.rule not in firings:
                    firings[step.rule] = number, move
            if after != node and after not in self.nodes:
                self._add(after, number, move)
                found.append(after)
        return found

    def _add(self, node: Node, parent: int, move: Move) -> None:
        self.nodes[node] = None
        self.parents.append(parent)
        self.moves.append(move)
        self._judge(node, drain=True)

    def _judge(self, node: Node, *, drain: bool) -> None:
        """The model must be open on the node."""
        if node[1] is not None and node not in self.drained:
            invariants.judge(self.game.model, node[1])
            if drain:
                self._drain(node)

    def _drain(self, node: Node) -> None:
        """Draining is deterministic, so it can stop at any node that has been drained before."""
        game, passed = self.game, [node]
        while after := self._drain_one_step(node):
            node = after
            if node in self.drained:
                break
            assert node[1]
            invariants.judge(game.model, node[1])
            passed.append(node)
            if len(passed) > _DRAIN_STEPS:
                raise Violation("every_message_ends", f"{_DRAIN_STEPS} steps do not drain it")
        else:
            assert node[1]
            game.model.thaw(node[0])
            invariants.judge_drained(game.model, node[1])
        self.drained.update(passed)

    def _drain_one_step(self, node: Node) -> Node | None:
        for move in self.game.draining(node):
            self._tail.append(move)
            after = self.game.play(node, move)
            if after and after != node:
                return after
            self._tail.pop()
        return None


@contextmanager
def _no_collection() -> Iterator[None]:
    """A search makes millions of tuples and no cycles, so collecting would only cost time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def explore(
    spec: Spec, world: World, *, witnessed: bool = True, progress: Progress | None = None
) -> Search:
    """Without a witness no invariant is judged, and there are fewer states."""
    search = Search(Game(spec, world, witnessed=witnessed))
    with _no_collection():
        search.run(progress)
        search.nodes.clear()
        search.drained.clear()
    return search
