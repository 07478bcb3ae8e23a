"""Holds what the core does in memory to what it does in a real store."""

from collections.abc import Iterator, Sequence
from random import Random

from botpost.conformance.explore.driver import Driver, Predicted
from botpost.conformance.explore.memory import Tables, read_tables
from botpost.conformance.explore.search import Search
from botpost.conformance.explore.stages import Stages, broken_invariant
from botpost.conformance.stage import Stage
from botpost.conformance.steps import parse

_OF_THE_HANDLES = ("reconciliation.reply.",)
"""Rules that only the handles ask for."""


def mismatch(stage: Stage, step: Predicted) -> str | None:
    """Play one step, and say how the store's result or rules differ from the prediction."""
    try:
        result = parse(step.line).run(stage)
    except Exception as error:
        return f"the store raised {error!r}"
    got = {key: result.get(key) for key in step.result}
    if got != step.result:
        return f"the spec gives {step.result}, and the store {got}"
    fired = tuple(rule for rule in result["rules"] if not rule.startswith(_OF_THE_HANDLES))
    same = step.fired in (None, fired)
    return None if same else f"the spec fires {step.fired}, and the store {fired}"


def _different_row(in_memory: Tables, stored: Tables) -> str | None:
    for name, rows in stored.items():
        for key in rows.keys() | in_memory[name].keys():
            if (ours := in_memory[name].get(key)) != rows.get(key):
                return f"{name} has {ours} in memory, and {rows.get(key)} in the store"
    return None


def disagreement(stages: Stages, script: Sequence[Predicted]) -> str | None:
    """Where the store first differs from a script, or what is wrong with its rows at the end."""
    with stages.stage() as stage:
        for number, step in enumerate(script, 1):
            if problem := mismatch(stage, step):
                return f"step {number} ({step.line['do']}): {problem}"
        last = script[-1].state
        different = last and _different_row(last.tables, stage.post._db.read(read_tables))
        return different or broken_invariant(stage)


def sample(driver: Driver, search: Search, traces: int, seed: int) -> Iterator[list[Predicted]]:
    """Traces to states drawn at random, each with a few more moves, so that refusals come too."""
    random = Random(f"{seed} {search.world.name}")
    for state in random.sample(range(search.states), min(traces, search.states)):
        yield driver.predict([*search.trace(driver, state), *random.choices(driver.moves, k=3)])
