"""Finding each rule's scenario, and what it should expect."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace

from botpost.conformance.explore.driver import Driver, Predicted
from botpost.conformance.explore.search import Search, explore
from botpost.conformance.explore.stages import Stages
from botpost.conformance.explore.states import Move
from botpost.conformance.explore.store_search import Run, StoreSearch, search_store
from botpost.conformance.explore.worlds import Line, memory_worlds
from botpost.statemachines.compiler import Spec

_ANSWERING = {
    "revision.fetched.": ("refresh",),
    "revision.original.": ("message",),
    "revision.edit.": ("edit",),
    "echo.echo.": ("message",),
    "outbox.queue.": ("reply", "post"),
}
"""The steps whose `outcome` is that of a rule of this event."""


@dataclass(frozen=True, slots=True)
class Vector:
    rule: str
    script: list[Predicted]
    firing: int
    """The index of the step that fires the rule. Any after it look at what it did."""
    in_memory: bool
    """Whether it was found in memory, so that every step has its result and its rules."""

    def lines(self, spec: Spec) -> list[Line]:
        lines = [step.expecting() for step in self.script]
        note = f"{self.rule} [{', '.join(spec.rules[self.rule].cite)}]"
        lines[self.firing] = lines[self.firing] | {"note": note}
        return lines


@dataclass(frozen=True, slots=True)
class Derivation:
    vectors: dict[str, Vector]
    unreached: list[str]
    """The rules that are not `never`, and that no search fired."""
    store_search: StoreSearch


def _shortest_traces(
    stages: Stages, searches: Iterable[Search]
) -> dict[str, tuple[Driver, list[Move]]]:
    found: dict[str, tuple[Driver, list[Move]]] = {}
    lengths: dict[str, int] = {}
    for search in searches:
        driver = Driver(stages, search.world)
        for rule, (state, move) in search.firings.items():
            trace = driver.opening[:state]
            if move is not None:
                trace = [*search.trace(driver, state), driver.moves[move]]
            if (length := len(driver.set_up) + len(trace)) < lengths.get(rule, length + 1):
                found[rule], lengths[rule] = (driver, trace), length
    return found


def _from_memory(rule: str, driver: Driver, trace: list[Move]) -> Vector:
    delivered = dict.fromkeys(move.name for move in trace if move.do in ("message", "edit"))
    looks: list[Line] = [{"do": "show", **name._asdict()} for name in delivered]
    looks = looks if rule.startswith(("revision.", "echo.", "ingress.")) else []
    looks += [{"do": "outbox"}] * any(move.do == "reply" for move in trace)
    looks += [{"do": "turn"}] * bool(delivered)
    script = driver.predict([*trace, *map(driver.move, looks)])
    return Vector(rule, script, len(driver.predict(trace)) - 1, in_memory=True)


def _expectation(spec: Spec, name: str, run: Run) -> Line:
    """The run only says whether the step has an outcome, and whether a later rule refused it."""
    rule, kind, last = spec.rules[name], run.lines[-1]["do"], run.results[-1]
    refusing = [fired for fired in last["rules"] if spec.rules[fired].refuse]
    if rule.refuse:
        heard = refusing[-1] == name and "outcome" in last
        return {"outcome": "refused", "code": rule.refuse} if heard else {}
    if name.startswith("ingress.event.") and rule.outcome != "pass":
        return {"outcome": "rejected", "code": rule.outcome}
    answers = any(name.startswith(event) and kind in kinds for event, kinds in _ANSWERING.items())
    refused = refusing or last.get("outcome") == "refused"
    return {"outcome": rule.outcome} if answers and not refused else {}


def _from_store(spec: Spec, rule: str, run: Run) -> Vector:
    script = [Predicted(line, {}) for line in run.lines]
    script[-1] = script[-1]._replace(result=_expectation(spec, rule, run))
    return Vector(rule, script, len(script) - 1, in_memory=False)


def _shallow_searches(stages: Stages) -> Iterable[Search]:
    for world in memory_worlds().values():
        yield explore(Driver(stages, replace(world, depth=world.reach)), witnessed=False)


def derive(spec: Spec) -> Derivation:
    rules = [name for name, rule in spec.rules.items() if not rule.never]
    with closing(Stages(spec)) as stages:
        traces = _shortest_traces(stages, _shallow_searches(stages))
        rest = search_store(stages, set(rules) - traces.keys())
    vectors = {}
    for rule in rules:
        if rule in traces:
            vectors[rule] = _from_memory(rule, *traces[rule])
        elif rule in rest.firings:
            vectors[rule] = _from_store(spec, rule, rest.firings[rule])
    return Derivation(vectors, [rule for rule in rules if rule not in vectors], rest)
