"""The executable checks of `spec/invariants.toml`.

`stored` judges a store alone, and `traced` judges a run. Each check has its invariant's name.
"""

from typing import NamedTuple

from botpost.conformance.invariants import stored
from botpost.handles.base import Handle


class Violation(NamedTuple):
    invariant: str
    detail: str
    """It names rows by id, and holds no message text."""

    def __str__(self) -> str:
        return f"{self.invariant}: {self.detail}"


def check_store(post: Handle) -> list[Violation]:
    """Judge one snapshot of an open store. Each kind of fault is reported for 20 rows at most."""
    return post._db.read(
        lambda tx: [
            Violation(name, fault.says.format(*row))
            for name, fault in stored.faults()
            for row in tx.all(fault)
        ]
    )


__all__ = ["Violation", "check_store"]
