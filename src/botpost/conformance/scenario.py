"""Reading a scenario file, and playing it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from botpost.conformance.stage import Result, Stage
from botpost.conformance.steps import Step, parse
from botpost.errors import InvalidInput, Refused, invalid
from botpost.provider import MAX_PAYLOAD_BYTES

_MAX_LINE = 2 * MAX_PAYLOAD_BYTES


class Unplayable(Exception):
    """A line that cannot be read."""

    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}" if line else f"{path}: {cause}")


@dataclass(frozen=True, slots=True)
class Played:
    line: int
    step: Step
    result: Result

    @property
    def mismatch(self) -> Result | None:
        """What the result has for the expected keys, if any of them differs."""
        expected = self.step.expect or {}
        got = {key: self.result[key] for key in expected if key in self.result}
        refusal = {key: self.result[key] for key in ("outcome", "code") if "code" in self.result}
        return None if got == expected else got | refusal


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not JSON: {error.msg}, at column {error.colno}"
    if isinstance(error, UnicodeError):
        return "not UTF-8: save the file in that encoding"
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return error.advice if isinstance(error, InvalidInput) else str(error)


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated `expect` would silently replace the first, and check less than it seems to."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise invalid(Counter(name for name, _ in pairs).most_common(1)[0][0], "it is given twice")
    return fields


def read(path: Path) -> list[tuple[int, Step]]:
    """Every step, with its line number. Raises `Unplayable`."""
    steps, number = [], 0
    try:
        # Bytes that are not UTF-8 are let through as far as `encode`, which knows their line.
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            for number, raw in enumerate(iter(lambda: file.readline(_MAX_LINE + 1), ""), 1):
                if len(raw) > _MAX_LINE:
                    raise invalid("line", f"the limit is {_MAX_LINE:,} characters")
                if line := raw.encode().decode("utf-8-sig").strip():
                    steps.append((number, parse(json.loads(line, object_pairs_hook=_fields))))
    except (OSError, ValueError, RecursionError) as error:
        raise Unplayable(path, number, _cause(error)) from None
    if not steps:
        raise Unplayable(path, 0, "it has no steps")
    return steps


def play(
    steps: Iterable[tuple[int, Step]], path: Path, store: str | Path | None = None, **options: Any
) -> Iterator[Played]:
    """Play the steps of the scenario at `path`, on a temporary store unless one is named."""
    with ExitStack() as stack:
        store = store or Path(stack.enter_context(TemporaryDirectory())) / "scenario.db"
        stage = stack.enter_context(closing(Stage(store, path.parent, **options)))
        if stage.post.actors():
            raise Refused("store-not-empty", "A scenario needs an empty store. Name a new one.")
        for number, step in steps:
            try:
                yield Played(number, step, step.run(stage))
            except (OSError, json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
                raise Unplayable(path, number, f"file: {_cause(error)}") from None
