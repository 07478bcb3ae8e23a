"""Worlds: an opening, the moves that may follow it in any order, and the bounds."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

Line = dict[str, Any]
"""One step of a scenario, or its result."""


@dataclass(frozen=True, slots=True)
class World:
    name: str
    about: str
    opening: tuple[Line, ...]
    moves: tuple[Line, ...]
    depth: int = 40
    """The most moves in a trace. A search ends sooner if no state is new."""
    sends: int = 1
    """The most sends in a trace."""
    aims: tuple[str, ...] = ()
    """Prefixes of the rules that a search of the real store looks for here."""
    deep: Mapping[str, Any] = field(default_factory=dict)
    """The `depth` and `sends` of a deep search."""
    reach: int = 4
    """The depth that is searched for each rule's scenario."""

    @property
    def has_late_results(self) -> bool:
        return any("attempt" in line for line in self.moves)

    @property
    def has_foreign_bots(self) -> bool:
        return any(line.get("from_bot") for line in self.moves)


@cache
def read_worlds(path: Path) -> dict[str, World]:
    """A world names its steps, and the file's `[steps]` spells them out."""
    data = tomllib.loads(path.read_text(encoding="utf-8"))

    def spelled(names: str) -> tuple[Line, ...]:
        return tuple(data["steps"][name] for name in names.split())

    return {
        name: World(
            name,
            **fields
            | {key: spelled(fields[key]) for key in ("opening", "moves")}
            | {"aims": tuple(fields.get("aims", "").split())},
        )
        for name, fields in data["worlds"].items()
    }


def memory_worlds() -> dict[str, World]:
    return read_worlds(Path(__file__).with_name("worlds.toml"))
