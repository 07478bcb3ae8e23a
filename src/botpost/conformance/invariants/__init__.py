"""The executable checks of `spec/invariants.toml`.

`stored` judges a store alone, and `traced` judges a run. Each check has its invariant's name.
"""

from collections.abc import Set
from typing import NamedTuple

import sqlalchemy as sa

from botpost.conformance.invariants import stored
from botpost.handles.base import Handle


class Violation(NamedTuple):
    invariant: str
    detail: str
    """It names rows by id, and holds no message text."""

    def __str__(self) -> str:
        return f"{self.invariant}: {self.detail}"


def check_store(post: Handle, changed: Set[sa.Table] | None = None) -> list[Violation]:
    """Judge one snapshot of an open store. Each kind of fault is reported for 20 rows at most.

    A caller that knows which tables have `changed` since a clean verdict can skip the rest.
    """
    return post._db.read(
        lambda tx: [
            Violation(name, fault.says.format(*row))
            for name, fault in stored.faults()
            if changed is None or changed & fault.tables
            for row in tx.all(fault)
        ]
    )


__all__ = ["Violation", "check_store"]
