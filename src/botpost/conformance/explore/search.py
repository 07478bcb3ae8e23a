"""Breadth-first search of a world, with the invariants judged in every state."""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from botpost.conformance.explore import invariants, witness
from botpost.conformance.explore.canonical import Canonical
from botpost.conformance.explore.driver import Driver, Predicted
from botpost.conformance.explore.play import Play
from botpost.conformance.explore.states import Move, State, Violation
from botpost.conformance.explore.witness import Truth
from botpost.conformance.explore.worlds import World

_DRAIN_STEPS = 100
_REPORT_EVERY = 500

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
    """What a search found. State `n` came from state `parents[n]`, by the world's `moves[n]`."""

    world: World
    parents: list[int] = field(default_factory=list)
    moves: list[int] = field(default_factory=list)
    transitions: int = 0
    depth: int = 0
    complete: bool = False
    """Whether no state lies beyond the depth that was reached."""
    firings: dict[str, tuple[int, int | None]] = field(default_factory=dict)
    """For each rule, the state and the move of its first firing; or a length of the opening."""
    counterexample: Counterexample | None = None

    @property
    def states(self) -> int:
        return len(self.parents)

    def trace(self, driver: Driver, state: int) -> list[Move]:
        """From the end of the set-up."""
        moves = []
        while state > 0:
            moves.append(driver.moves[self.moves[state]])
            state = self.parents[state]
        return [*driver.opening, *reversed(moves)]


class Node(NamedTuple):
    state: State
    truth: Truth | None
    form: int
    """A hash of both. Among a million, two are alike by chance once in 30 million searches."""


class Explorer:
    """Without a witness no invariant is judged, and there are fewer states."""

    def __init__(self, driver: Driver, *, witnessed: bool = True) -> None:
        self.driver, self.search = driver, Search(driver.world)
        self._canonical = Canonical(driver.world).form
        self._first = self._node(driver.first, Truth() if witnessed else None)
        self._seen: set[int] = set()
        self._drained: set[int] = set()
        self._expanding, self._tail = -1, list[Move]()
        """The state that is being expanded, and the steps in hand past it."""

    def _node(self, state: State, truth: Truth | None) -> Node:
        return Node(state, truth, hash((self._canonical(state), truth)))

    def _after(self, node: Node, play: Play) -> Node:
        follow = node.truth is not None and witness.FOLLOWERS.get(play.move.do)
        try:
            truth = follow(node.truth, play) if follow and node.truth is not None else node.truth
            if play.state is node.state and truth == node.truth:
                return node
            return self._node(play.state, truth)
        except LookupError as error:
            raise Violation("wiring", f"a row that another refers to is missing: {error}") from None

    def plays(self, progress: Progress | None = None) -> Iterator[tuple[State, Play]]:
        """Search, and give each move that is played, with the state that it was played on."""
        search, driver, node = self.search, self.driver, self._first
        for move in driver.opening:
            self._tail.append(move)
            if play := driver.play(node.state, move):
                yield node.state, play
                node = self._after(node, play)
                for step in play.tx.fired:
                    search.firings.setdefault(step.rule, (len(self._tail), None))
                self._judge(node, drain=False)
        self._tail = []
        self._add(node, 0)
        frontier = [node]
        while frontier and search.depth < search.world.depth:
            layer, frontier = frontier[::-1], []
            while layer:
                self._expanding += 1
                yield from self._expand(layer.pop(), frontier)
                if progress and not self._expanding % _REPORT_EVERY:
                    progress(search.depth, search.states)
            search.depth += bool(frontier)
        search.complete = not frontier

    def _expand(self, node: Node, frontier: list[Node]) -> Iterator[tuple[State, Play]]:
        search, firings = self.search, self.search.firings
        for number, move in enumerate(self.driver.moves):
            self._tail = [move]
            play = self.driver.play(node.state, move)
            if play is None or _sends(play.state) > search.world.sends:
                continue
            yield node.state, play
            search.transitions += 1
            for step in play.tx.fired:
                if step.rule not in firings:
                    firings[step.rule] = self._expanding, number
            if (after := self._after(node, play)).form not in self._seen:
                self._add(after, number)
                frontier.append(after)

    def trace(self) -> list[Move]:
        """The moves that lead to the one in hand, and that one."""
        known = self.search.trace(self.driver, self._expanding) if self.search.parents else []
        return [*known, *self._tail]

    def run(self, progress: Progress | None = None) -> Search:
        # A search makes millions of objects that last, so collecting them all only costs time.
        thresholds = gc.get_threshold()
        gc.set_threshold(50_000, 10, 10**6)
        try:
            for _ in self.plays(progress):
                pass
        except Violation as found:
            moves = self.search.depth + (self._expanding >= 0)
            script = [step._replace(state=None) for step in self.driver.predict(self.trace())]
            self.search.counterexample = Counterexample(
                found.invariant, found.detail, moves, script
            )
        finally:
            gc.set_threshold(*thresholds)
        return self.search

    def _add(self, node: Node, move: int) -> None:
        self._seen.add(node.form)
        self.search.parents.append(max(self._expanding, 0))
        self.search.moves.append(move)
        self._judge(node, drain=True)

    def _judge(self, node: Node, *, drain: bool) -> None:
        """Draining is deterministic, so it can stop at any state that has been drained before."""
        passed: list[int] = []
        while node.truth is not None and node.form not in self._drained:
            invariants.judge(node.state, node.truth)
            if not drain:
                return
            passed.append(node.form)
            if len(passed) > _DRAIN_STEPS:
                raise Violation("every_message_ends", f"{_DRAIN_STEPS} steps do not drain it")
            if (after := self._drain_one_step(node)) is None:
                invariants.judge_drained(node.state, node.truth)
                break
            node = after
        self._drained.update(passed)

    def _drain_one_step(self, node: Node) -> Node | None:
        for move in self.driver.draining(node.state):
            self._tail.append(move)
            play = self.driver.play(node.state, move)
            after = self._after(node, play) if play else node
            if after.form != node.form or after.state.now != node.state.now:
                return after
            self._tail.pop()
        return None


def _sends(state: State) -> int:
    """All that the bots have said: replies, and Channel messages."""
    tables = state.tables
    placed = (tables["event"][message,] for message, _ in tables["placement"])
    return len(tables["intent"]) + sum(
        bool(e["from_bot"]) for e in placed if e["kind"] == "message"
    )


def explore(driver: Driver, *, witnessed: bool = True, progress: Progress | None = None) -> Search:
    return Explorer(driver, witnessed=witnessed).run(progress)
