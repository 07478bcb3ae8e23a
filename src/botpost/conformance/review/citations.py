"""Citations go both ways: nothing cites a clause that is not there, and no clause is forgotten."""

from collections.abc import Iterator
from pathlib import Path

import botpost
from botpost.conformance.review.book import Book, Clause


def citation_problems(folder: Path) -> list[str]:
    """One sentence for each problem. Raises `SpecError` if a file is malformed."""
    book = Book(folder)
    return [
        *_dangling(book),
        *(
            f"clause {name} {problem}"
            for name, clause in book.clauses.items()
            for problem in _clause_problems(book, name, clause)
        ),
        *_silent_paragraphs(book),
    ]


def _dangling(book: Book) -> Iterator[str]:
    for kind, index in (("rule", book.rules_citing), ("invariant", book.invariants_citing)):
        for clause, citers in index.items():
            if clause not in book.clauses:
                yield from (f"{kind} {name} cites {clause}, which is no clause" for name in citers)
    for name, invariant in book.invariants.items():
        if not invariant.cite:
            yield f"invariant {name} cites no clause"


def _clause_problems(book: Book, name: str, clause: Clause) -> Iterator[str]:
    source = book.sources.get(clause.source)
    if source is None:
        yield f"names the source {clause.source}, which is not declared"
    elif source.passages and clause.paragraph not in {p.paragraph for p in source.passages}:
        yield f"names paragraph {clause.paragraph}, which {clause.source} does not have"
    if bool(clause.code) != bool(clause.tests):
        yield "needs both `code` and `tests`, or neither"
    elif book.standing(name) == "unaccounted":
        yield "is cited by no rule or invariant, and has no `code` and `tests`, `host` or `missing`"
    for module in clause.code:
        if not _exists(module):
            yield f"names the module {module}, which does not exist"
    if clause.departs and not clause.departs_from:
        yield "departs, and does not say from which clause"
    for other in clause.departs_from:
        if other not in book.clauses:
            yield f"departs from {other}, which is no clause"


def _exists(module: str) -> bool:
    """Looks without importing, because an adapter's extra may not be installed."""
    package, *parts = module.split(".")
    path = Path(botpost.__file__).parent.joinpath(*parts)
    return package == "botpost" and (path.is_dir() or path.with_suffix(".py").is_file())


def _silent_paragraphs(book: Book) -> Iterator[str]:
    for name, source in book.sources.items():
        clauses = book.paragraphs(name)
        for passage in source.passages:
            if passage.paragraph is not None and not (clauses[passage.paragraph] or passage.note):
                yield f"paragraph {passage.paragraph} of {name} has no clause, and no `note` on why"
