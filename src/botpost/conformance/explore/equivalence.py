"""Whether two specs behave alike, for judging a mutant that no invariant kills."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from tempfile import gettempdir
from typing import Any

from botpost.conformance.explore.driver import Driver
from botpost.conformance.explore.search import Explorer
from botpost.conformance.explore.stages import Stages
from botpost.conformance.explore.states import Move, State, Violation
from botpost.conformance.explore.store_search import search_store
from botpost.conformance.explore.worlds import Line, World, memory_worlds
from botpost.conformance.steps import parse
from botpost.statemachines.compiler import Spec
from botpost.statemachines.records import Values
from botpost.store import schema

_NAMES_A_RULE = ("rule", "decided_by")
_NOT_COMPARED = (*_NAMES_A_RULE, schema.store.c.identity.name)


def _outcome(driver: Driver, state: State, move: Move) -> object:
    """The result, and every row but for rule names."""
    try:
        play = driver.play(state, move)
    except Violation as violation:
        return str(violation)
    if play is None:
        return None
    changed = (pair for pair in play.state.tables.items() if pair[1] is not state.tables[pair[0]])
    rows = {
        (table, key): after
        for table, rows in changed
        for key in rows.keys() | state.tables[table].keys()
        if (after := _unnamed(rows.get(key))) != _unnamed(state.tables[table].get(key))
    }
    return play.result, rows


def _unnamed(row: Values | None) -> Values | None:
    return row and {name: value for name, value in row.items() if name not in _NAMES_A_RULE}


@dataclass(slots=True)
class _Rival:
    spec: Spec
    changed: set[str]
    difference: str | None = None


def _in_memory(stages: Stages, rivals: Sequence[_Rival], world: World, fired: set[str]) -> None:
    """One search serves them all: a rival plays only the moves that fire a rule that it changed."""
    first, watching = Driver(stages, world), defaultdict[str, list[int]](list)
    explorer, drivers = Explorer(first, witnessed=False), [copy(first) for _ in rivals]
    for number, rival in enumerate(rivals):
        drivers[number].spec = rival.spec
        for rule in rival.changed:
            watching[rule].append(number)
    for state, play in explorer.plays():
        rules = {step.rule for step in play.tx.fired}
        fired |= rules
        asked = {n for rule in rules for n in watching[rule] if not rivals[n].difference}
        outcome = asked and _outcome(first, state, play.move)
        for number in asked:
            if _outcome(drivers[number], state, play.move) != outcome:
                lines = [step.line for step in first.set_up] + [
                    move.line for move in explorer.trace()
                ]
                rivals[number].difference = f"in {world.name}, after {lines}"
        if asked and not _undecided(rivals):
            return


def _on_store(stages: Stages, lines: tuple[Line, ...]) -> object:
    """The results, and every row but for rule names, the store's identity and temporary paths."""
    with stages.stage() as stage, closing(sqlite3.connect(stage.store)) as store:
        try:
            results = [parse(line).run(stage) | {"rules": (), "advice": ""} for line in lines]
        except Exception as error:
            return repr(error)
        rows = {}
        for table in schema.metadata.tables.values():
            columns = ", ".join(f'"{c.name}"' for c in table.c if c.name not in _NOT_COMPARED)
            found = store.execute(f'SELECT {columns} FROM "{table.name}"')
            rows[table.name] = [[v for v in row if gettempdir() not in str(v)] for row in found]
        return results, rows | {schema.rule.name: []}


def differences(one: Spec, others: Sequence[Spec]) -> list[str | None]:
    """For each, a trace on which it differs, or None if every trace within the bounds is the same.

    Results and rows are compared. The names of rules are not.
    """
    rivals = [
        _Rival(other, {name for name, rule in one.rules.items() if other.rules.get(name) != rule})
        for other in others
    ]
    for rival in rivals:
        if _initials(one) != _initials(rival.spec):
            rival.difference = "in their tables or initial states"
    fired: set[str] = set()
    with closing(Stages(one)) as first:
        for world in memory_worlds().values():
            if undecided := _undecided(rivals):
                _in_memory(first, undecided, world, fired)
        if undecided := _undecided(rivals):
            wanted = {name for name, rule in one.rules.items() if not rule.never} - fired
            runs = search_store(first, wanted).runs
            for rival in undecided:
                _in_store(first, rival, runs)
    return [rival.difference for rival in rivals]


def _initials(spec: Spec) -> dict[str, str]:
    return {name: table.initial for name, table in spec.tables.items()}


def _undecided(rivals: Sequence[_Rival]) -> list[_Rival]:
    return [rival for rival in rivals if rival.changed and not rival.difference]


def _in_store(first: Stages, rival: _Rival, runs: Sequence[Any]) -> None:
    with closing(Stages(rival.spec)) as second:
        for run in runs:
            touched = any(rival.changed.intersection(result["rules"]) for result in run.results)
            if touched and _on_store(first, run.lines) != _on_store(second, run.lines):
                rival.difference = f"on the store, after {list(run.lines)}"
                return


def difference(one: Spec, other: Spec) -> str | None:
    return differences(one, [other])[0]
