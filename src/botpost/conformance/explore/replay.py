"""Holding predictions to the real store."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from botpost.conformance.explore.game import Predicted
from botpost.conformance.explore.search import Search
from botpost.conformance.invariants import check_store
from botpost.conformance.stage import Stage
from botpost.conformance.steps import parse
from botpost.statemachines.compiler import Spec

MODELLED = (
    *("ingress.event.", "revision.", "admission.", "causation.", "attention."),
    *("turn.", "fence.", "outbox.", "echo.", "grant."),
)
"""The rules that the model fires wherever the store does."""
_UNMODELLED = "causation.wake.", "turn.raise."
"""Except these, which the search of the store reaches."""


class Theatre:
    """Fresh stages under one spec. Each store is a copy of one that was migrated once."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        # Scripted faults are logged as warnings, which Python prints if nothing handles them.
        self._quiet = logging.NullHandler()
        logging.getLogger("botpost").addHandler(self._quiet)
        self._folder = TemporaryDirectory()
        self._empty = Path(self._folder.name) / "empty.db"
        Stage(self._empty, spec=spec).close()

    @contextmanager
    def stage(self) -> Iterator[Stage]:
        with TemporaryDirectory(dir=self._folder.name) as folder:
            store = shutil.copy(self._empty, Path(folder) / "scenario.db")
            with closing(Stage(store, spec=self.spec, synchronous="NORMAL")) as stage:
                yield stage

    def close(self) -> None:
        logging.getLogger("botpost").removeHandler(self._quiet)
        self._folder.cleanup()


def mismatch(stage: Stage, step: Predicted, *, rules: bool = True) -> str | None:
    """Play one step, and say how the store differs from the prediction."""
    try:
        result = parse(step.line).run(stage)
    except Exception as error:
        return f"the store raised {error!r}"
    got = {key: result.get(key) for key in step.result}
    if got != step.result:
        return f"the spec gives {step.result}, and the store {got}"
    fired = [r for r in result["rules"] if r.startswith(MODELLED) and not r.startswith(_UNMODELLED)]
    due = [predicted.rule for predicted in step.fired]
    return f"the spec fires {due}, and the store {fired}" if rules and fired != due else None


def broken_invariant(stage: Stage) -> str | None:
    return next(map(str, check_store(stage.post)), None)


def disagreement(theatre: Theatre, script: Sequence[Predicted]) -> str | None:
    """Where the store first differs from a script, or the invariant that it breaks at the end."""
    with theatre.stage() as stage:
        for number, step in enumerate(script, 1):
            if problem := mismatch(stage, step):
                return f"step {number} ({step.line['do']}): {problem}"
        return broken_invariant(stage)


def sample(search: Search, traces: int, seed: int) -> Iterator[list[Predicted]]:
    """Traces to states drawn at random, each with a few more moves, so that refusals come too."""
    random, game = Random(f"{seed} {search.game.world.name}"), search.game
    for node in random.sample(range(search.states), min(traces, search.states)):
        yield game.predict([*search.trace(node), *random.choices(game.moves, k=3)])
