"""A bot that takes a CSV and answers, in the same thread, with a summary of its columns.

    python examples/csv_bot.py lark        # or matrix, or slack

The provider's settings come from its environment variables. Send the bot a file, or reply to one
and mention the bot.
"""

import csv
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import botpost

SAMPLE_LINES = 200


class Unreadable(Exception):
    """Its text tells the sender what to do."""


def answer(turn: botpost.Turn) -> None:
    for message in turn.messages:
        tables = [f for f in message.files if f.name.lower().endswith((".csv", ".tsv", ".txt"))]
        try:
            if len(tables) != 1:
                raise Unreadable("Send me one CSV file, or reply to one and mention me.")
            turn.reply_file(summary_of(turn, tables[0].id), to=message)
        except Unreadable as problem:
            turn.reply(str(problem), to=message)


def summary_of(turn: botpost.Turn, file_id: str) -> botpost.Selection:
    try:
        saved = turn.save(file_id)
    except botpost.Refused as refusal:
        if refusal.code == "too-large":
            raise Unreadable("That file is over 25 MiB. Send a smaller one.") from None
        if refusal.details.get("permanent"):
            raise Unreadable("I could not download that file. Send it again.") from None
        raise  # the turn is tried again, and then shown to an operator
    # Turns run side by side in one workspace, so each result gets a directory of its own.
    with TemporaryDirectory(dir=turn.workspace()) as folder:
        result = Path(folder, "summary.csv")
        try:
            write(summarise(saved.path), result)
        finally:
            saved.path.unlink()
        return turn.import_file(result)


def summarise(path: Path) -> list[tuple[str, int, int, int]]:
    """Each column's name, and how many of its cells are filled, empty and distinct."""
    with path.open(encoding="utf-8-sig", newline="") as lines:
        try:
            header, rows = table(lines)
            columns: list[Counter[str]] = []
            count = 0
            for row in rows:
                count += 1
                columns += [Counter() for _ in row[len(columns) :]]
                for values, cell in zip(columns, row, strict=False):
                    if cell:
                        values[cell] += 1
        except UnicodeDecodeError:
            raise Unreadable('That file is not UTF-8 text. Save it as "CSV UTF-8".') from None
        except csv.Error as error:
            raise Unreadable(f"That file is not valid CSV: {error}.") from None
    named = ((name, values or Counter()) for name, values in zip_longest(header, columns))
    return [
        (name or f"column {number}", values.total(), count - values.total(), len(values))
        for number, (name, values) in enumerate(named, 1)
        if name or values
    ]


def table(lines: Iterator[str]) -> tuple[list[str], Iterator[list[str]]]:
    """The header, which may stand below a title, and the rows under it."""
    sample = list(islice(lines, SAMPLE_LINES))
    if sample and sample[0].lower().startswith("sep="):  # Excel's hint
        del sample[0]
    delimiter = max("\t;,|", key=lambda mark: fit(records(sample, mark)))
    width = fit(records(sample, delimiter))[1]
    widest = max(map(filled, records(sample, delimiter)), default=0)

    def is_title(row: list[str]) -> bool:
        return filled(row) * 2 <= widest or (len(row) < width and filled(row) < widest)

    rows = dropwhile(is_title, records(chain(sample, lines), delimiter))
    header = next(rows, None)
    if header is None:
        raise Unreadable("That file is empty.")
    return header, rows


def records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        # A table pasted from a chat may keep its fences.
        if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("```"):
            yield cells


def filled(row: list[str]) -> int:
    return sum(map(bool, row))


def fit(rows: Iterable[list[str]]) -> tuple[int, int]:
    """The right delimiter cuts the most rows, header included, to one width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def write(summary: list[tuple[str, int, int, int]], path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark
        rows = csv.writer(file)
        rows.writerow(("column", "filled", "empty", "distinct"))
        for name, *counts in summary:
            # A spreadsheet would run a name that begins like a formula.
            rows.writerow((f"'{name}" if name[0] in "=+-@" else name, *counts))


def set_up(post: botpost.Post, provider: botpost.Provider, workspace: Path) -> None:
    post.add_bot("tally")
    post.grant_workspace("tally", workspace, write=True)
    post.connect(provider, bot="tally", conversations="*")


def main(name: str) -> None:
    provider = getattr(import_module(f"botpost.providers.{name}"), name.title()).from_env()
    with botpost.open("csv_bot.db") as post:
        set_up(post, provider, Path("csv_bot_workspace"))
        post.serve(answer)


if __name__ == "__main__":
    if sys.argv[1:] not in (["lark"], ["matrix"], ["slack"]):
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except (botpost.Refused, ImportError) as error:  # each says what to set or install
        sys.exit(str(error))
