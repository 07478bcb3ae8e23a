"""How an operator's commands print: JSON, times, progress, and commands to paste."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from typing import Any

from botpost.cli.terminal import printable
from botpost.findings import DeadEnd


def say(line: str = "") -> None:
    print(printable(line))


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=_plain))


def done(as_json: bool, sentence: str, **fields: Any) -> None:
    if as_json:
        print_json(fields)
    else:
        say(sentence)


def when(at: float) -> str:
    try:
        return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z"
    except (OverflowError, OSError, ValueError):  # a provider's date can be anything
        return f"{at:g}"


def span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def place(account: str | None, conversation: str | None) -> str:
    return f"{account}/{conversation}" if account else f"#{conversation}"


def _quoted(argument: str) -> str:
    if argument.isprintable():
        return shlex.quote(argument)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(argument)) + "'"


def command(db: str, arguments: Sequence[str]) -> str:
    """A line for a POSIX shell. A URL may hold a password, so it is left to BOTPOST_DB."""
    implied = "://" in db or db == os.environ.get("BOTPOST_DB")
    return " ".join(map(_quoted, ("botpost", *arguments, *[f"--db={db}"] * (not implied))))


def print_dead_ends(db: str, dead_ends: Iterable[DeadEnd]) -> None:
    for end in dead_ends:
        where = end.conversation and f"in {place(end.account, end.conversation)}"
        labels = end.kind, end.id, where, end.bot and f"for {end.bot}", end.at and when(end.at)
        say()
        say(f"{' '.join(map(str, filter(None, labels)))}: {end.reason}")
        width = max(len(remedy.does) for remedy in end.remedies) + 1
        for remedy in end.remedies:
            say(f"  {remedy.does + ':':{width}}  {command(db, remedy.command)}")


@contextmanager
def progress(task: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal's standard error. It pulses until it is told a total."""
    if not sys.stderr.isatty():
        yield lambda _done, _total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        shown = bar.add_task(task, total=None)
        yield lambda so_far, total: bar.update(shown, completed=so_far, total=total)
