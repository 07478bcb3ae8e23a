"""Real stores, made quickly, for the steps that the explorer plays on one."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from botpost.conformance.invariants import check_store
from botpost.conformance.stage import Stage
from botpost.statemachines.compiler import Spec


class Stages:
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


def broken_invariant(stage: Stage) -> str | None:
    return next(map(str, check_store(stage.post)), None)
