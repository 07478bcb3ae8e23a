"""Breadth-first search of the real store, for the rules that no world reaches in memory."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from botpost.conformance.explore.stages import Stages, broken_invariant
from botpost.conformance.explore.worlds import Line, World, read_worlds
from botpost.conformance.steps import parse
from botpost.statemachines.compiler import Spec


@dataclass(frozen=True, slots=True)
class Run:
    """One trace, played from the empty store."""

    lines: tuple[Line, ...]
    results: Sequence[Line]
    fault: str | None
    """What the store raised, or the invariant that it broke."""


@dataclass(slots=True)
class StoreSearch:
    runs: list[Run] = field(default_factory=list)
    worlds: Counter[str] = field(default_factory=Counter)
    """How many runs each world took."""
    firings: dict[str, Run] = field(default_factory=dict)
    """For each rule, the shortest run whose last step fires it."""

    @property
    def faults(self) -> list[Run]:
        return sorted((run for run in self.runs if run.fault), key=lambda run: len(run.lines))


def store_worlds() -> dict[str, World]:
    return read_worlds(Path(__file__).with_name("store_worlds.toml"))


def _play(stages: Stages, lines: tuple[Line, ...]) -> Run:
    results = []
    with stages.stage() as stage:
        try:
            for line in lines:
                results.append(parse(line).run(stage))
        except Exception as error:
            return Run(lines[: len(results) + 1], results, f"the store raised {error!r}")
        return Run(lines, results, broken_invariant(stage))


def _leads_on(spec: Spec, run: Run) -> bool:
    """A step that is refused, and has no effect, leaves nothing new to build on."""
    if run.fault:
        return False
    last = run.results[-1]
    rules = (spec.rules[name] for name in last["rules"])
    return last.get("outcome") != "refused" or any(rule.to or rule.do for rule in rules)


def _runs(stages: Stages, world: World) -> Iterator[Run]:
    queue = deque([world.opening])
    while queue:
        lines = queue.popleft()
        for move in world.moves:
            yield (run := _play(stages, (*lines, move)))
            if len(lines) + 1 - len(world.opening) < world.depth and _leads_on(stages.spec, run):
                queue.append(run.lines)


def search_store(stages: Stages, wanted: Collection[str]) -> StoreSearch:
    """Each world is searched until it has fired the wanted rules that it aims at."""
    search, missing = StoreSearch(), set(wanted)
    for world in store_worlds().values():
        runs = _runs(stages, world)
        while any(rule.startswith(world.aims) for rule in missing) and (run := next(runs, None)):
            search.runs.append(run)
            search.worlds[world.name] += 1
            for length, result in enumerate(run.results, 1):
                missing.difference_update(result["rules"])
                for rule in result["rules"]:
                    known = search.firings.get(rule)
                    if known is None or length < len(known.lines):
                        search.firings[rule] = Run(run.lines[:length], run.results[:length], None)
    return search
