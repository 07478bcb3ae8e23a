"""Writing scenarios, as `botpost replay` reads them."""

import json
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from botpost.conformance.explore.worlds import Line
from botpost.conformance.vectors.derivation import Vector
from botpost.statemachines.compiler import Spec


def as_text(lines: Iterable[Line]) -> str:
    return "".join(f"{json.dumps(line)}\n" for line in lines)


def export(spec: Spec, vectors: Iterable[Vector], out: Path) -> list[Path]:
    """Write `machine.event.rule.jsonl` for each vector. Other files in `out` stay."""
    out.mkdir(parents=True, exist_ok=True)
    written = []
    for vector in vectors:
        # A TOML key can hold a path separator.
        path = out / f"{quote(vector.rule, safe='')}.jsonl"
        path.write_text(as_text(vector.lines(spec)), encoding="utf-8", newline="\n")
        written.append(path)
    return written
