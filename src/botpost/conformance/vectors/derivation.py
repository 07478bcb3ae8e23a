"""Finding each rule's scenario, and what it should expect."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from botpost.conformance.explore.game import OUTBOX, TURN, Game, Predicted
from botpost.conformance.explore.model.state import Move
from botpost.conformance.explore.replay import Theatre
from botpost.conformance.explore.search import Search, explore
from botpost.conformance.explore.store_search import Run, StoreSearch, search_store
from botpost.conformance.explore.worlds import Line, model_worlds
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
    modelled: bool
    """Whether the model predicted every step, with its rules."""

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


def _shortest_traces(searches: Iterable[Search]) -> dict[str, tuple[Game, list[Move]]]:
    found: dict[str, tuple[Game, list[Move]]] = {}
    for search in searches:
        for rule, (node, move) in search.firings.items():
            trace = search.game.opening[:node] if move is None else [*search.trace(node), move]
            if rule not in found or len(trace) < len(found[rule][1]):
                found[rule] = search.game, trace
    return found


def _from_model(rule: str, game: Game, trace: list[Move]) -> Vector:
    fired = game.predict(trace)
    delivered = dict.fromkeys(move.id for move in trace if move.do in ("message", "edit"))
    looks = [Move(-1, {"do": "show", "id": name}) for name in delivered]
    looks = looks if rule.startswith(("revision.", "echo.", "ingress.")) else []
    looks += [OUTBOX] * any(move.do == "reply" for move in trace) + [TURN] * bool(delivered)
    return Vector(rule, game.predict([*trace, *looks]), len(fired) - 1, modelled=True)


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
    return {"outcome": rule.outcome} if answers and not refusing else {}


def _from_store(spec: Spec, rule: str, run: Run) -> Vector:
    script = [Predicted(line, {}, ()) for line in run.lines]
    script[-1] = script[-1]._replace(result=_expectation(spec, rule, run))
    return Vector(rule, script, len(script) - 1, modelled=False)


def derive(spec: Spec, searches: Iterable[Search] | None = None) -> Derivation:
    """`searches` are those of the model's worlds, if they have been made already."""
    if searches is None:
        searches = (explore(spec, world, witnessed=False) for world in model_worlds().values())
    traces = _shortest_traces(searches)
    rules = [name for name, rule in spec.rules.items() if not rule.never]
    with closing(Theatre(spec)) as theatre:
        rest = search_store(theatre, set(rules) - traces.keys())
    vectors = {}
    for rule in rules:
        if rule in traces:
            vectors[rule] = _from_model(rule, *traces[rule])
        elif rule in rest.firings:
            vectors[rule] = _from_store(spec, rule, rest.firings[rule])
    return Derivation(vectors, [rule for rule in rules if rule not in vectors], rest)
