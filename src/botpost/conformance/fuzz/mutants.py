"""Wrong specs, and the proof that the judge notices them.

A mutant changes one rule. It is killed if the oracle or an invariant objects when a fuzzed episode
that fired that rule is played under it. No expectation ever comes from the mutated table.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from operator import itemgetter
from typing import Any

from botpost.conformance.explore.equivalence import differences
from botpost.conformance.fuzz.episode import Episode, Failure, replay
from botpost.conformance.fuzz.generator import Line
from botpost.statemachines.compiler import Spec
from botpost.statemachines.loader import Rule, Table

_ACTION = "to", "do", "outcome", "refuse", "reason"
_FIRST_EPISODES = 6

Change = tuple[str, str, dict[str, Any]]
"""A kind, a description, and the rule's new fields."""


@dataclass(frozen=True)
class Mutant:
    rule: str
    kind: str
    change: str
    mutated: Rule

    def __str__(self) -> str:
        return f"{self.rule}: {self.kind} {self.change}"

    def spec(self, base: Spec) -> Spec:
        machine, event, name = self.rule.split(".")
        table = base.tables[machine]
        rules = table.on | {event: table.on[event] | {name: self.mutated}}
        spec = Spec({**base.tables, machine: table.model_copy(update={"on": rules})})
        others = {rule.rpartition(".")[0] for rule in base.rules} - {f"{machine}.{event}"}
        spec.update({key: base[key] for key in others})  # compiled once, for all mutants
        return spec


def _targets(table: Table, rule: Rule) -> Iterator[Change]:
    """A refused command is rolled back, so a refusal has no target to get wrong."""
    if rule.to and set(rule.sources) != {rule.to}:
        yield "target", f"stays instead of going to {rule.to}", {"to": None}
    states = [state for state in table.states if state != table.initial] or [table.initial]
    start = next((states.index(s) for s in (rule.to, *rule.sources) if s in states), -1)
    for other in states[start + 1 :] + states[: start + 1]:
        if other != rule.to and rule.sources != (other,) and table.states.keys() - {other}:
            yield from [("target", f"goes to {other}", {"to": other})] * (not rule.refuse)
            return


def _answers(table: Table, rule: Rule, siblings: list[Rule]) -> Iterator[Change]:
    refusals = [code for code in table.refusals if code != rule.refuse]
    if rule.refuse:
        yield "refusal", f"drops {rule.refuse}", {"refuse": None}
        yield from (("refusal", f"becomes {code}", {"refuse": code}) for code in refusals[:1])
    elif code := next((sibling.refuse for sibling in siblings if sibling.refuse), None):
        nothing = {"to": None, "do": (), "outcome": None, "reason": None}
        yield "refusal", f"adds {code}", {"refuse": code, **nothing}
    if rule.reason:
        other = next((s.reason for s in siblings if s.reason not in (None, rule.reason)), None)
        yield "reason", f"becomes {other}" if other else "is dropped", {"reason": other}
    if rule.outcome:
        other = next((s.outcome for s in siblings if s.outcome not in (None, rule.outcome)), None)
        yield "outcome", f"becomes {other}" if other else "is dropped", {"outcome": other}


def _guards(table: Table, event: str, rule: Rule) -> Iterator[Change]:
    """With one fact or the state misjudged, the rule's cells fall to a neighbour."""
    cells = list(table.cells(event, rule))
    misjudged = [("state", state, cells[0].facts) for state in table.states if rule.sources]
    misjudged += [
        (fact, cell.state, {**cell.facts, fact: value})
        for cell in cells
        for fact in rule.when
        for value in table.facts[fact]
    ]
    done = set()
    for what, state, facts in misjudged:
        for name, other in () if what in done else table.on[event].items():
            covers = state in (other.sources or table.states) and other.matches(facts)
            action = {part: getattr(other, part) for part in _ACTION}
            differs = any(getattr(rule, part) != value for part, value in action.items())
            if covers and differs and not other.never:
                done.add(what)
                yield "guard", f"on {what} falls to {name}", action


def mutants(spec: Spec) -> Iterator[Mutant]:
    for name, rule in spec.rules.items():
        machine, event, _ = name.split(".")
        table, seen = spec.tables[machine], [rule]
        effects = (
            ("effect", f"drops {effect}", {"do": tuple(e for e in rule.do if e != effect)})
            for effect in rule.do
        )
        for kind, change, fields in (
            ()
            if rule.never
            else (
                *_targets(table, rule),
                *effects,
                *_answers(table, rule, [*table.on[event].values()]),
                *_guards(table, event, rule),
            )
        ):
            if (mutated := rule.model_copy(update=fields)) not in seen:
                seen.append(mutated)
                yield Mutant(name, kind, change, mutated)


@dataclass
class Corpus:
    """Episodes that the judge passed, by the rules that they fired and in what settings."""

    index: dict[str, dict[object, list[tuple[int, list[Line]]]]] = field(default_factory=dict)

    def add(self, episode: Episode) -> None:
        for (rule, setting), steps in episode.fired.items():
            self.index.setdefault(rule, {}).setdefault(setting, []).append((steps, episode.lines))

    def firing(self, rule: str) -> list[tuple[int, list[Line]]]:
        """Episodes, each with how many steps come before the rule fires. The soonest go first."""
        by_setting = [
            sorted(found, key=itemgetter(0)) for found in self.index.get(rule, {}).values()
        ]
        chosen: dict[int, tuple[int, list[Line]]] = {}
        for steps, lines in filter(None, chain.from_iterable(zip_longest(*by_setting))):
            chosen[id(lines)] = min(steps - 1, chosen.get(id(lines), [steps])[0]), lines
        return list(chosen.values())

    def kill(self, mutant: Mutant, base: Spec, which: slice = slice(None)) -> Failure | None:
        spec, episodes = mutant.spec(base), self.firing(mutant.rule)[which]
        verdicts = (replay(lines, spec=spec, passed=n) for n, lines in episodes)
        return next(filter(None, verdicts), None)

    def judge(self, chosen: Iterable[Mutant], base: Spec) -> Iterator[tuple[Mutant, str]]:
        """Each with its fate: `killed`, `equivalent` or `survived`.

        A few episodes kill most. Only a mutant that the explorer can tell from the spec is worth
        all the others.
        """
        alive = []
        for mutant in chosen:
            if self.kill(mutant, base, slice(_FIRST_EPISODES)):
                yield mutant, "killed"
            else:
                alive.append(mutant)
        verdicts = differences(base, [mutant.spec(base) for mutant in alive])
        for mutant, differs in zip(alive, verdicts, strict=True):
            rest = slice(_FIRST_EPISODES, None if differs else 4 * _FIRST_EPISODES)
            spared = "survived" if differs else "equivalent"
            yield mutant, "killed" if self.kill(mutant, base, rest) else spared
