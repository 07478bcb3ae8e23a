"""`botpost spec check`: everything that can be asked of a spec, as a stream of findings."""

import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from botpost.conformance import review, vectors
from botpost.conformance.explore import graphs, invariants, replay
from botpost.conformance.explore.search import Search, explore
from botpost.conformance.explore.worlds import Line, World, model_worlds
from botpost.statemachines.compiler import Spec, default_spec, spec_folder
from botpost.statemachines.loader import SpecError

Progress = Callable[[World, int, int], None]
"""Is told the world in hand, the depth, and the number of states so far."""

_TRACES, _DEEP_TRACES = 10, 200
"""How many traces of each world are replayed on the store."""


@dataclass(frozen=True, slots=True)
class Finding:
    topic: str
    summary: str
    problems: Sequence[str] = ()
    scenario: Sequence[Line] = ()
    """The steps that show the first problem."""


def load_whole(folder: Path) -> Spec:
    """An edited copy must still have every table that the core runs."""
    spec = Spec.load(folder)
    for name in sorted(default_spec().tables.keys() - spec.tables.keys()):
        raise SpecError(f"{folder} has no {name}.toml. Copy the whole of {spec_folder()}.")
    return spec


def _totality(spec: Spec) -> Finding:
    tables = spec.tables.values()
    cells = sum(1 for table in tables for event in table.events for _ in table.cells(event))
    counts = f"{len(tables)} tables, {len(spec.rules)} rules"
    return Finding("totality", f"{counts}; one rule for each of {cells:,} cells")


def _states(spec: Spec) -> Finding:
    machines = {name: table for name, table in spec.tables.items() if len(table.states) > 1}
    problems = [
        f"no rule leads to the state {state} of {name}"
        for name, table in machines.items()
        for state in sorted(table.states.keys() - graphs.reachable(table))
    ]
    states = sum(len(table.states) for table in machines.values())
    return Finding("states", f"{states} in {len(machines)} machines, each searched alone", problems)


def _invariants(folder: Path) -> Finding:
    path = folder / "invariants.toml"
    named = tomllib.loads(path.read_text(encoding="utf-8-sig"))["invariants"]
    others = sorted(named.keys() - invariants.CHECKED - {*invariants.ON_EPISODES})
    stored = [name for name in others if ".stored." in named[name]["check"]]
    summary = f"{len(named.keys() & invariants.CHECKED)} judged in every state, {len(stored)} more"
    summary += f" on the store, {len(invariants.ON_EPISODES)} left to the fuzzer"
    problems = [f"the explorer has no check for {name}" for name in others if name not in stored]
    return Finding("invariants", summary, problems)


def _explored(search: Search) -> Finding:
    world, found = search.game.world, search.counterexample
    sends = f"{world.sends} send{'s' * (world.sends > 1)}"
    reach = "to the end, at depth" if search.complete else "to depth"
    bounds = f"{len(world.moves)} moves, {sends}, {reach} {search.depth}"
    summary = f"{search.states:,} states, {search.transitions:,} transitions; {bounds}"
    if found is None:
        return Finding(world.name, summary)
    problem = f"{found.invariant}: {found.detail}"
    scenario = [step.expecting() for step in found.script]
    scenario[-1] = scenario[-1] | {"note": problem}
    return Finding(world.name, summary, [problem], scenario)


def _replayed(spec: Spec, searches: Sequence[Search], traces: int, seed: int) -> Finding:
    scripts = [script for search in searches for script in replay.sample(search, traces, seed)]
    summary = f"{len(scripts):,} traces, {sum(map(len, scripts)):,} steps on the store; seed {seed}"
    with closing(replay.Theatre(spec)) as theatre:
        for script in sorted(scripts, key=len):
            if problem := replay.disagreement(theatre, script):
                return Finding("replay", summary, [problem], [s.expecting() for s in script])
    return Finding("replay", summary)


def _rules(spec: Spec, searches: Sequence[Search]) -> Iterator[Finding]:
    derived = vectors.derive(spec, searches)
    rest, faults = derived.store_search, derived.store_search.faults
    summary = f"{len(rest.runs):,} traces in {len(rest.worlds)} small worlds"
    problems = [str(run.fault) for run in faults[:1]]
    yield Finding("store", summary, problems, faults[0].lines if faults else ())

    found, never = derived.vectors.values(), sum(rule.never for rule in spec.rules.values())
    modelled = sum(vector.modelled for vector in found)
    summary = (
        f"{modelled} reached in the model, {len(found) - modelled} on the store, {never} `never`"
    )
    advice = "mark it `never`, or give a world the moves that reach it"
    yield Finding("rules", summary, [f"no search reaches {r}: {advice}" for r in derived.unreached])

    failed = vectors.failures(spec, found)
    scenario = derived.vectors[next(iter(failed))].lines(spec) if failed else ()
    problems = [f"{rule}: {problem}" for rule, problem in failed.items()]
    yield Finding("scenarios", f"{len(found)}, one a rule, run on the store", problems, scenario)


def check(
    folder: Path, *, deep: bool = False, seed: int = 0, progress: Progress | None = None
) -> Iterator[Finding]:
    """A spec that cannot be read, or that breaks an invariant, is not taken to the store."""
    try:
        spec = load_whole(folder)
        citations, diagrams = review.citation_problems(folder), review.stale_diagrams(folder)
    except (SpecError, OSError, UnicodeDecodeError) as error:
        yield Finding("totality", "the spec cannot be read", [str(error)])
        return
    yield _totality(spec)
    yield _states(spec)
    yield Finding("citations", "from rules to clauses, and back", citations)
    yield Finding("diagrams", "against the tables", diagrams)
    yield _invariants(folder)
    searches = []
    for world in model_worlds().values():
        world = replace(world, **world.deep) if deep else world
        searches.append(explore(spec, world, progress=progress and partial(progress, world)))
        yield _explored(searches[-1])
    states, transitions = sum(s.states for s in searches), sum(s.transitions for s in searches)
    if not any(search.counterexample for search in searches):
        summary = f"{states:,} states, each drained; {transitions:,} transitions; no `never` fired"
        yield Finding("all worlds", summary)
        yield _replayed(spec, searches, _DEEP_TRACES if deep else _TRACES, seed)
        yield from _rules(spec, searches)
