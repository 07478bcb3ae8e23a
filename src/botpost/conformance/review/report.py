"""The report: one HTML page that needs no network and runs no script."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from mako.template import Template  # type: ignore[import-untyped]
from markupsafe import Markup, escape

from botpost.conformance import vectors
from botpost.conformance.review import drawing
from botpost.conformance.review.book import Book, described, is_machine, verdict
from botpost.conformance.review.citations import citation_problems
from botpost.conformance.review.documents import Copy, read_copies
from botpost.statemachines.compiler import spec_folder

Scenarios = Mapping[str, Sequence[Mapping[str, Any]]]


class Row(NamedTuple):
    """A stretch of a document, beside its clauses."""

    anchor: str
    paragraph: int | None
    text: str
    flag: str
    clauses: Sequence[str] = ()
    note: str = ""


_FLAGS = {"same": "", "changed": "Changed", "absent": "Not in your copy", "new": "No clause"}


def write_report(
    out: Path,
    adrs: Path | None = None,
    folder: Path | None = None,
    *,
    scenarios: Scenarios | None = None,
) -> Path:
    """Write `index.html` into the folder `out`, and return its path.

    `adrs` holds the reader's copy of the documents. `scenarios` gives each rule's example, and
    is derived from the spec if left out.
    """
    folder = folder or spec_folder()
    book = Book(folder)
    copies, unused = read_copies(adrs, book.sources) if adrs else ({}, [])
    if scenarios is None:
        scenarios = vectors.scenarios(book.spec)
    template = files(__package__).joinpath("report.html.mako").read_text(encoding="utf-8")
    page = Template(template, default_filters=["h"], strict_undefined=True).render(
        book=book,
        style=Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8")),
        compared=adrs is not None,
        copies=copies,
        unused=unused,
        rows={name: list(_rows(book, name, copies.get(name))) for name in book.sources},
        standings=Counter(map(book.standing, book.clauses)),
        problems=citation_problems(folder),
        examples={rule: _lines(steps) for rule, steps in scenarios.items()},
        drawing=drawing,
        is_machine=is_machine,
        verdict=verdict,
        described=described,
        prose=_prose,
    )
    out.mkdir(parents=True, exist_ok=True)
    path = out / "index.html"
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
    return path


def _lines(steps: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(json.dumps(step) for step in steps)


def _prose(text: str) -> Markup:
    coded = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text)))
    return Markup(re.sub(r"\*(\w+)\*", r"<em>\1</em>", coded).replace("::", "::<wbr>"))


def _rows(book: Book, source: str, copy: Copy | None) -> Iterator[Row]:
    clauses = book.paragraphs(source)
    notes = {passage.paragraph: passage.note for passage in book.sources[source].passages}

    def row(number: int, text: str = "", flag: str = "") -> Row:
        names, note = clauses.pop(number), notes.get(number, "")
        flag = flag or ("" if names else _FLAGS["new"])
        return Row(f"p-{source}-{number}", number, text, flag, names, note)

    for place, piece in enumerate(copy.pieces if copy else ()):
        if piece.passage and piece.passage.paragraph is not None:
            yield row(piece.passage.paragraph, piece.text, _FLAGS[piece.status])
        else:
            yield Row(f"text-{source}-{place}", None, piece.text, _FLAGS[piece.status])
    yield from map(row, list(clauses))
