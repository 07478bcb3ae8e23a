"""Timing several entrants in interleaved rounds, so that the machine's noise falls on all alike.

An entrant is a context manager that yields `prepare`. `prepare(count)` does the untimed work of
one round, and returns the function to time. On exit the entrant checks what was stored.
"""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from statistics import median, quantiles
from typing import NamedTuple

Entrant = Callable[[], AbstractContextManager]


class Lap(NamedTuple):
    seconds: float
    """Of wall-clock time, for one operation."""
    cpu_seconds: float
    waits: list[float]
    """How long each call took, where callers are concurrent."""


class Waits(list[float]):
    """What a timed function returns to report its callers' latencies."""


class Runner:
    def __init__(self, entrant: Entrant) -> None:
        self._stack = ExitStack()
        self._prepare = self._stack.enter_context(entrant())

    def prepare(self, count: int) -> None:
        self._run, self._count = self._prepare(count), count

    def run(self) -> Lap:
        wall, cpu = time.perf_counter(), time.process_time()
        result = self._run()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return Lap(wall / self._count, cpu / self._count, result if type(result) is Waits else [])

    def close(self) -> None:
        self._stack.close()


_hosted: dict[int, Runner] = {}


def _host(key: int, entrant: Entrant) -> None:
    _hosted[key] = Runner(entrant)


def _call(key: int, method: str, *args: object) -> object:
    return getattr(_hosted[key], method)(*args)


class RemoteRunner:
    """A `Runner` in a child process, which also holds the stopwatch."""

    def __init__(self, child: Executor, entrant: Entrant) -> None:
        self._child = child
        child.submit(_host, id(self), entrant).result()

    def __getattr__(self, method: str) -> Callable:
        return lambda *args: self._child.submit(_call, id(self), method, *args).result()


@dataclass
class Result:
    name: str
    laps: list[Lap] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return median(lap.seconds for lap in self.laps)

    @property
    def cpu_seconds(self) -> float:
        return median(lap.cpu_seconds for lap in self.laps)

    @property
    def p99_seconds(self) -> float:
        return quantiles([wait for lap in self.laps for wait in lap.waits], n=100)[-1]

    def speedups(self, other: "Result") -> list[float]:
        """How many times as fast as `other`, round by round."""
        return [b.seconds / a.seconds for a, b in zip(self.laps, other.laps, strict=True)]
