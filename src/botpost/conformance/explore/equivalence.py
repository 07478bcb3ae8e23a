"""Whether two specs behave alike, for judging a mutant that no invariant kills."""

import sqlite3
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from tempfile import gettempdir
from typing import Any

from botpost.conformance.explore.game import Game, Node
from botpost.conformance.explore.model.state import UNOBSERVED, Move, Violation
from botpost.conformance.explore.replay import Theatre
from botpost.conformance.explore.store_search import search_store
from botpost.conformance.explore.worlds import Line, World, model_worlds
from botpost.conformance.steps import parse
from botpost.statemachines.compiler import Spec
from botpost.store import schema

_NAMES_A_RULE = ("rule", "decided_by")


def _outcome(game: Game, node: Node, move: Move) -> tuple[object, ...]:
    """An effect that the model does not keep counts as behaviour, so that losing it shows."""
    try:
        after = game.play(node, move)
    except Violation as violation:
        return None, str(violation)
    unkept = [name for step in game.model.fired for name in step.effects if name in UNOBSERVED]
    return after, after and game.result, game.model.woke, unkept


@dataclass(slots=True)
class _Rival:
    spec: Spec
    changed: set[str]
    difference: str | None = None


def _in_model(one: Spec, rivals: Sequence[_Rival], world: World, fired: set[str]) -> None:
    """One search serves them all: a rival plays only the moves that fire a rule that it changed."""
    first, watching = Game(one, world, witnessed=False), defaultdict[str, list[int]](list)
    games = cache(lambda number: Game(rivals[number].spec, world, witnessed=False))
    for number, rival in enumerate(rivals):
        for rule in rival.changed:
            watching[rule].append(number)
    end = len(world.opening) + world.depth
    seen, queue = set(), deque[tuple[Node, tuple[Move, ...]]]([(first.empty, ())])
    while queue and not all(rival.difference for rival in rivals):
        node, trace = queue.popleft()
        for move in first.opening[len(trace) :][:1] or first.moves:
            outcome = _outcome(first, node, move)
            rules = {step.rule for step in first.model.fired}
            fired |= rules
            for number in {number for rule in rules for number in watching[rule]}:
                rival = rivals[number]
                if not rival.difference and _outcome(games(number), node, move) != outcome:
                    lines = [step.line for step in (*trace, move)]
                    rival.difference = f"in {world.name}, after {lines}"
            after = first.model.freeze(), None
            opening = len(trace) < len(world.opening)
            fits = len(trace) + 1 < end and len(first.model.sends) <= world.sends
            if outcome[0] and fits and (opening or after not in seen):
                seen.add(after)
                queue.append((after, (*trace, move)))


def _on_store(theatre: Theatre, lines: tuple[Line, ...]) -> object:
    """The results, and every row but for rule names and temporary paths."""
    with theatre.stage() as stage, closing(sqlite3.connect(stage.store)) as store:
        try:
            results = [parse(line).run(stage) | {"rules": (), "advice": ""} for line in lines]
        except Exception as error:
            return repr(error)
        rows = {}
        for table in schema.metadata.tables.values():
            columns = ", ".join(f'"{c.name}"' for c in table.c if c.name not in _NAMES_A_RULE)
            found = store.execute(f'SELECT {columns} FROM "{table.name}"')
            rows[table.name] = [[v for v in row if gettempdir() not in str(v)] for row in found]
        return results, rows | {schema.rule.name: []}


def differences(one: Spec, others: Sequence[Spec]) -> list[str | None]:
    """For each, a trace on which it differs, or None if every trace within the bounds is the same.

    Results, states and effects are compared. The names of rules are not.
    """
    rivals = [
        _Rival(other, {name for name, rule in one.rules.items() if other.rules.get(name) != rule})
        for other in others
    ]
    for rival in rivals:
        if _initials(one) != _initials(rival.spec):
            rival.difference = "in their tables or initial states"
    fired: set[str] = set()
    for world in model_worlds().values():
        _in_model(one, _undecided(rivals), world, fired)
    if undecided := _undecided(rivals):
        wanted = {name for name, rule in one.rules.items() if not rule.never} - fired
        with closing(Theatre(one)) as first:
            runs = search_store(first, wanted).runs
            for rival in undecided:
                _in_store(first, rival, runs)
    return [rival.difference for rival in rivals]


def _initials(spec: Spec) -> dict[str, str]:
    return {name: table.initial for name, table in spec.tables.items()}


def _undecided(rivals: Sequence[_Rival]) -> list[_Rival]:
    return [rival for rival in rivals if rival.changed and not rival.difference]


def _in_store(first: Theatre, rival: _Rival, runs: Sequence[Any]) -> None:
    with closing(Theatre(rival.spec)) as second:
        for run in runs:
            touched = any(rival.changed.intersection(result["rules"]) for result in run.results)
            if touched and _on_store(first, run.lines) != _on_store(second, run.lines):
                rival.difference = f"on the store, after {list(run.lines)}"
                return


def difference(one: Spec, other: Spec) -> str | None:
    return differences(one, [other])[0]


def same_traces(one: Spec, other: Spec) -> bool:
    return difference(one, other) is None
