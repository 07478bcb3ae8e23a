"""Running the generated scenarios on the real store, through the public handles."""

from collections.abc import Iterable
from contextlib import closing

from botpost.conformance.explore.replay import mismatch
from botpost.conformance.explore.stages import Stages, broken_invariant
from botpost.conformance.stage import Stage
from botpost.conformance.vectors.derivation import Vector
from botpost.statemachines.compiler import Spec, rule_code
from botpost.store import schema


def _stored_states(stage: Stage, rule: str) -> set[str]:
    """The states of the rows that name the rule as their cause."""
    tables = [t for t in schema.metadata.tables.values() if "state" in t.c and "rule" in t.c]
    return stage.post._db.read(
        lambda tx: {row.state for table in tables for row in tx.rows(table, rule=rule_code(rule))}
    )


def _unkept(spec: Spec, stage: Stage, name: str) -> str | None:
    """The step in hand must fire the rule. If that had the last word, its target is stored."""
    if name not in stage.fired:
        return f"the store fired {stage.fired}, and not this rule"
    rule, machine = spec.rules[name], name.partition(".")[0]
    own = (fired for fired in stage.fired if fired.startswith(f"{machine}."))
    acting = [fired for fired in own if spec.rules[fired].to or spec.rules[fired].do]
    moves = rule.to not in (None, spec.tables[machine].initial, *rule.sources)
    if moves and acting[-1] == name and (stored := _stored_states(stage, name)) != {rule.to}:
        return f"the spec leads to {rule.to}, and the store holds {sorted(stored)}"
    return None


def _failure(spec: Spec, stage: Stage, vector: Vector) -> str | None:
    for index, step in enumerate(vector.script):
        problem = mismatch(stage, step)
        if index == vector.firing:
            problem = problem or _unkept(spec, stage, vector.rule)
        if problem:
            return f"step {index + 1} ({step.line['do']}): {problem}"
    return broken_invariant(stage)


def failures(spec: Spec, vectors: Iterable[Vector], on: Stages | None = None) -> dict[str, str]:
    """For each rule whose scenario fails on a store that runs `spec`, why it does."""
    found = {}
    with closing(on or Stages(spec)) as stages:
        for vector in vectors:
            with stages.stage() as stage:
                if problem := _failure(spec, stage, vector):
                    found[vector.rule] = problem
    return found
