"""Whether two specs behave alike, for judging a mutant that no invariant kills."""

import sqlite3
from collections import deque
from collections.abc import Collection
from contextlib import closing
from tempfile import gettempdir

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


def _in_model(
    one: Spec, other: Spec, world: World, changed: Collection[str], fired: set[str]
) -> str | None:
    first, second = Game(one, world, witnessed=False), Game(other, world, witnessed=False)
    end = len(world.opening) + world.depth
    seen, queue = set(), deque[tuple[Node, tuple[Move, ...]]]([(first.empty, ())])
    while queue:
        node, trace = queue.popleft()
        for move in first.opening[len(trace) :][:1] or first.moves:
            outcome = _outcome(first, node, move)
            rules = {step.rule for step in first.model.fired}
            fired |= rules
            if not rules.isdisjoint(changed) and _outcome(second, node, move) != outcome:
                return f"in {world.name}, after {[step.line for step in (*trace, move)]}"
            after = first.model.freeze(), None
            opening = len(trace) < len(world.opening)
            fits = len(trace) + 1 < end and len(first.model.sends) <= world.sends
            if outcome[0] and fits and (opening or after not in seen):
                seen.add(after)
                queue.append((after, (*trace, move)))
    return None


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


def difference(one: Spec, other: Spec) -> str | None:
    """A trace on which they differ, or None if every trace within the default bounds is the same.

    Results, states and effects are compared. The names of rules are not.
    """
    changed = {name for name, rule in one.rules.items() if other.rules.get(name) != rule}
    if {n: t.initial for n, t in one.tables.items()} != {
        n: t.initial for n, t in other.tables.items()
    }:
        return "in their tables or initial states"
    fired: set[str] = set()
    for world in model_worlds().values() if changed else ():
        if found := _in_model(one, other, world, changed, fired):
            return found
    wanted = {name for name, rule in one.rules.items() if not rule.never} - fired
    with closing(Theatre(one)) as first, closing(Theatre(other)) as second:
        for run in search_store(first, wanted).runs if changed else ():
            touched = any(changed.intersection(result["rules"]) for result in run.results)
            if touched and _on_store(first, run.lines) != _on_store(second, run.lines):
                return f"on the store, after {list(run.lines)}"
    return None


def same_traces(one: Spec, other: Spec) -> bool:
    return difference(one, other) is None
