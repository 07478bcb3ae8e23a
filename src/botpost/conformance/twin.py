"""A second store that takes the same steps with nothing cached, to compare with the first.

It is opened afresh for every step, and takes a batch one event at a time. So this needs to know
nothing of what the caches are. Its rows are also mirrored in memory, as the explorer keeps them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from botpost.conformance.invariants.traced import differences
from botpost.conformance.mirror import MirroredRows
from botpost.conformance.scratch import sqlite_store
from botpost.conformance.snapshot import every_row
from botpost.conformance.stage import Result, Stage
from botpost.conformance.steps.base import parse

_PATHS = {"store": ("files", "identity"), "workspace": ("folder",)}
"""Columns that say which store this is, or where."""


def _rows(stage: Stage) -> dict[str, list[Any]]:
    found = {table.name: rows for table, rows in stage.post._db.read(every_row).items()}
    for name, columns in _PATHS.items():
        found[name] = [row._replace(**dict.fromkeys(columns)) for row in found[name]]
    return found


def _shown(result: Result) -> Result:
    """A cached answer fires no rule, and advice may name a store's own directory."""
    return {key: value for key, value in result.items() if key not in ("rules", "advice")}


class Twin:
    def __init__(self, first: Stage) -> None:
        self._first, store = first, first.cleanup.enter_context(sqlite_store())
        self._stage = first.cleanup.enter_context(closing(Stage(store, **first.options)))
        self._may_differ: set[str] = set()

    def follow(self, line: Mapping[str, Any], result: Result, expected: Result) -> Iterator[str]:
        """Take the step that gave the first store this result. Yields each difference."""
        whole = line["do"] != "batch" or "outcomes" not in result
        own = self._play(line) if whole else self._one_by_one(line)
        if isinstance(expected.get("outcome"), set):
            # A cached `duplicate` may skip a check, and then no rejection is recorded.
            self._may_differ.add("rejection")
        else:
            yield from (f"result {fault}" for fault in differences(_shown(own), _shown(result)))
        if self._first.post._db.engine.path:  # another engine gives out other ids
            yield from self._compare_rows()

    def _play(self, line: Mapping[str, Any]) -> Result:
        self._stage.reopen()
        db = self._stage.post._db
        db.setting = replace(db.setting, rows=MirroredRows)
        return parse(line).perform(self._stage)

    def _one_by_one(self, batch: Mapping[str, Any]) -> Result:
        results = [self._play({**batch, "steps": [step]}) for step in batch["steps"]]
        results = results or [self._play(batch)]
        outcomes = [outcome for each in results for outcome in each.get("outcomes", ["refused"])]
        woke = {bot for each in results for bot in each.get("woke", ())}
        return {"outcomes": outcomes, "woke": sorted(woke)}

    def _compare_rows(self) -> Iterator[str]:
        cached = _rows(self._first)
        for name, rows in _rows(self._stage).items():
            if name not in self._may_differ and rows != cached[name]:
                missing, extra = Counter(rows), Counter(cached[name])
                if missing != extra:
                    yield f"{name} should have {[*missing - extra]}, and has {[*extra - missing]}"
