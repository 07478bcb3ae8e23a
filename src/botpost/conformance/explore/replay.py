"""Holding predictions to the real store."""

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


class Theatre:
    """Fresh stages under one spec. Each store is a copy of one that was migrated once."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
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
        self._folder.cleanup()


def disagreement(stage: Stage, script: Sequence[Predicted]) -> str | None:
    """Play a script, and say where the store first differs from it, or breaks an invariant."""
    for number, (line, predicted, fired) in enumerate(script, 1):
        where = f"step {number} ({line['do']})"
        try:
            result = parse(line).run(stage)
        except Exception as error:
            return f"{where}: the store raised {error!r}"
        got = {key: result.get(key) for key in predicted}
        if got != predicted:
            return f"{where}: the spec gives {predicted}, and the store {got}"
        rules = [rule for rule in result["rules"] if rule.startswith(MODELLED)]
        if rules != (due := [step.rule for step in fired]):
            return f"{where}: the spec fires {due}, and the store {rules}"
    return next((str(violation) for violation in check_store(stage.post)), None)


def sample(search: Search, traces: int, seed: int) -> Iterator[list[Predicted]]:
    """Traces to states drawn at random, each with a few more moves, so that refusals come too."""
    random, game = Random(f"{seed} {search.game.world.name}"), search.game
    for node in random.sample(range(search.states), min(traces, search.states)):
        yield game.predict([*search.trace(node), *random.choices(game.moves, k=3)])
