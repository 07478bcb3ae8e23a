"""`botpost spec check`: everything that can be asked of a spec, as a stream of findings."""

import multiprocessing
import os
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.pool import AsyncResult
from pathlib import Path
from queue import Empty
from typing import Any

from botpost.conformance import review, vectors
from botpost.conformance.explore import graphs, invariants, replay
from botpost.conformance.explore.driver import Driver
from botpost.conformance.explore.search import Search, explore
from botpost.conformance.explore.stages import Stages
from botpost.conformance.explore.worlds import Line, World, memory_worlds
from botpost.statemachines.compiler import Spec, default_spec, spec_folder
from botpost.statemachines.loader import SpecError

Progress = Callable[[World, int, int], None]
"""Is told the world in hand, the depth, and the number of states so far."""

_MOST_PROCESSES = 4
_reports: Any = None
"""In a searching process, the queue for its progress."""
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
    world, found = search.world, search.counterexample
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


def _searched(folder: Path, world: World, traces: int, seed: int) -> tuple[Search, list[Finding]]:
    """One world's search, and a sample of it replayed on the store. It has a process to itself."""
    with closing(Stages(load_whole(folder))) as stages:
        driver = Driver(stages, world)
        search = explore(driver, progress=lambda *counts: _reports.put((world, *counts)))
        scripts = [] if search.counterexample else replay.sample(driver, search, traces, seed)
        for script in sorted(scripts, key=len):
            if problem := replay.disagreement(stages, script):
                lines = [step.expecting() for step in script]
                return search, [Finding("replay", f"a trace of {world.name}", [problem], lines)]
    return search, []


def _start_worker(reports: Any, scratch: str) -> None:
    global _reports
    _reports, tempfile.tempdir = reports, scratch  # a worker that is ended cannot clean up
    reports.cancel_join_thread()


@contextmanager
def _workers(progress: Progress | None) -> Iterator[Callable[..., Callable[[], Any]]]:
    """Gives a function that starts a call in a worker, and returns one that waits for it."""
    context = multiprocessing.get_context("spawn")
    reports, cores = context.Queue(), min(os.cpu_count() or 1, _MOST_PROCESSES)

    def wait(running: "AsyncResult[Any]") -> Any:
        while not running.ready():
            with suppress(Empty):
                report = reports.get(timeout=0.05)
                if progress:
                    progress(*report)
        return running.get()

    with (
        tempfile.TemporaryDirectory() as scratch,
        context.Pool(cores, _start_worker, (reports, scratch)) as pool,
    ):
        yield lambda function, *args: partial(wait, pool.apply_async(function, args))


def _each_rule(folder: Path) -> list[Finding]:
    return list(_rules(load_whole(folder)))


def _rules(spec: Spec) -> Iterator[Finding]:
    derived = vectors.derive(spec)
    rest, faults = derived.store_search, derived.store_search.faults
    summary = f"{len(rest.runs):,} traces in {len(rest.worlds)} small worlds"
    problems = [str(run.fault) for run in faults[:1]]
    yield Finding("store", summary, problems, faults[0].lines if faults else ())

    found, never = derived.vectors.values(), sum(rule.never for rule in spec.rules.values())
    in_memory = sum(vector.in_memory for vector in found)
    summary = (
        f"{in_memory} reached in memory, {len(found) - in_memory} on the store, {never} `never`"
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
    """If a spec cannot be read or breaks an invariant, nothing is said of the store."""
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
    with _workers(progress) as start:
        yield from _search(start, folder, deep, seed)


def _search(
    start: Callable[..., Callable[[], Any]], folder: Path, deep: bool, seed: int
) -> Iterator[Finding]:
    """The longest jobs start first, so that no core ends idle."""
    worlds = [replace(world, **world.deep) if deep else world for world in memory_worlds().values()]
    traces, rules = _DEEP_TRACES if deep else _TRACES, start(_each_rule, folder)
    running = {
        world.name: start(_searched, folder, world, traces, seed)
        for world in sorted(worlds, key=lambda world: -len(world.moves))
    }
    searches, disagreements = [], []
    for world in worlds:
        search, found = running[world.name]()
        searches.append(search)
        disagreements += found
        yield _explored(search)
    states, transitions = sum(s.states for s in searches), sum(s.transitions for s in searches)
    if not any(search.counterexample for search in searches):
        summary = f"{states:,} states, each drained; {transitions:,} transitions; no `never` fired"
        yield Finding("all worlds", summary)
        replayed = sum(min(traces, search.states) for search in searches)
        yield from disagreements or [
            Finding("replay", f"{replayed:,} traces on the store; seed {seed}")
        ]
        yield from rules()
