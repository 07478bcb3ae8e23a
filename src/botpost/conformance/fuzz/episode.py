"""One scenario on a fresh store before the judge, and the shrinking of one that fails."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from secrets import token_hex
from typing import Any

from botpost.conformance.fuzz.generator import Line
from botpost.conformance.judge import Judge
from botpost.conformance.scratch import sqlite_store as sqlite_store
from botpost.conformance.stage import Stage
from botpost.errors import InvalidInput, Refused
from botpost.statemachines.compiler import Spec

Stores = Callable[[], AbstractContextManager[str | Path]]
"""Gives the path or URL of an empty store, and disposes of it afterwards."""


def postgres_stores(server: str) -> Stores:
    """Each store is a new database on that server, and is dropped. No other one is touched."""
    import_module("botpost.store.engines.postgres")  # says which extra is missing, if one is
    import psycopg

    def run(statement: str) -> None:
        try:
            with psycopg.connect(server, autocommit=True) as connection:
                connection.execute(statement)
        except psycopg.Error as error:  # its text might repeat the URL's password
            advice = (
                f"Check the URL, and that its role may create databases ({type(error).__name__})."
            )
            raise Refused("store-unavailable", advice) from None

    @contextmanager
    def scratch() -> Iterator[str]:
        name = f"botpost_fuzz_{token_hex(8)}"
        run(f"CREATE DATABASE {name}")
        try:  # libpq lets the last `dbname` win
            yield f"{server}{'&' if '?' in server else '?'}dbname={name}"
        finally:
            run(f"DROP DATABASE {name} WITH (FORCE)")

    return scratch


class Failure(AssertionError):
    """The store disagreed with the oracle, or broke an invariant, at the last of these steps."""

    def __init__(self, lines: list[Line], violations: list[str], expected: dict[str, Any]) -> None:
        self.lines, self.violations, self.expected = lines, violations, expected

    @property
    def kind(self) -> str:
        """What must stay the same while it is shrunk."""
        name, detail = self.violations[0].split(": ", 1)
        if detail.startswith(("result 'outcome'", "result 'code'")):
            return detail
        return f"{name} {detail.split()[0]}" if name in ("oracle", "no_crash") else name

    def scenario(self) -> str:
        """A file that `botpost replay` fails on, for as long as the fault is there."""
        expect = {
            k: v for k, v in self.expected.items() if v is not None and not isinstance(v, set)
        }
        last = {"expect": expect | {"violations": []}, "note": self.violations[0]}
        lines = [{"do": "judge"}, *self.lines[:-1], self.lines[-1] | last]
        return "".join(f"{json.dumps(line)}\n" for line in lines)

    def __str__(self) -> str:
        return "\n".join([*self.violations, "", self.scenario()])


class Episode:
    def __init__(self, stores: Stores = sqlite_store, spec: Spec | None = None) -> None:
        with ExitStack() as stack:
            log = logging.getLogger("botpost")
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)  # the faults that it would report are our own doing
            # What a power cut would lose is not under test here, so commits need not wait for it.
            stage = Stage(stack.enter_context(stores()), spec=spec, synchronous="NORMAL")
            self.judge = Judge(stack.enter_context(closing(stage)))
            self.close = stack.pop_all().close
        self.lines: list[Line] = []
        self.fired: dict[tuple[str, tuple[str, ...]], int] = {}
        """The steps up to each rule in each setting: its state, the next rule, the step's last."""

    def play(self, lines: Iterable[Line]) -> None:
        """Raises `Failure`."""
        for line in lines:
            self.lines.append(line)
            result = self.judge.play(line)
            for step, then in pairwise([*self.judge.fired, None]):
                if step:
                    setting = step.source, then.rule if then else "", self.judge.fired[-1].rule
                    self.fired.setdefault((step.rule, setting), len(self.lines))
            if result["violations"]:
                raise Failure(self.lines, result["violations"], self.judge.expected)


def replay(
    lines: list[Line], stores: Stores = sqlite_store, spec: Spec | None = None, passed: int = 0
) -> Failure | None:
    """The first `passed` steps are known to be sound."""
    with closing(Episode(stores, spec)) as episode:
        episode.judge.catch_up(lines[:passed])
        episode.lines += lines[:passed]
        try:
            episode.play(lines[passed:])
        except Failure as failure:
            return failure
    return None


def _simpler(lines: Sequence[Line], at: int) -> Iterator[list[Line]]:
    line = lines[at]
    for name, value in line.items():
        smaller: list[Line] = [{k: v for k, v in line.items() if k != name}] * (name != "do")
        if isinstance(value, dict):
            smaller += [line | {name: {k: value[k] for k in value if k != key}} for key in value]
        if isinstance(value, list):
            smaller += [line | {name: value[:n] + value[n + 1 :]} for n in range(len(value))]
        yield from ([*lines[:at], each, *lines[at + 1 :]] for each in smaller)


def shrink(failure: Failure, stores: Stores = sqlite_store, spec: Spec | None = None) -> Failure:
    """Delta debugging: drop runs of steps, then single fields, while it fails in the same way."""

    def fails(lines: list[Line]) -> bool:
        nonlocal failure
        try:
            again = replay(lines, stores, spec)
        except (InvalidInput, KeyError, TypeError):  # a field that the step needs was dropped
            return False
        if again and again.kind == failure.kind:
            failure = again
        return failure is again

    def drop_runs(size: int) -> None:
        for start in range(len(failure.lines) - 1 - size, -size, -size):
            fails(failure.lines[: max(start, 0)] + failure.lines[start + size :])

    size, before = len(failure.lines), None
    while size > 2:
        drop_runs(size := size // 2)
    while failure is not before:
        before, at = failure, 0
        drop_runs(2)
        drop_runs(1)
        while at < len(failure.lines):
            at += not any(map(fails, _simpler(failure.lines, at)))
    return failure
