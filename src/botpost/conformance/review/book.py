"""A spec folder as a reviewer reads it: tables, clauses and invariants, and what cites what."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from botpost.statemachines.compiler import Spec
from botpost.statemachines.loader import ANY, Effect, Names, Rule, SpecError, Table

Standing = Literal["missing", "cited", "kept", "host", "unaccounted"]

_CLAUSE_ID = re.compile(r"\b(?:\w+-\d+[a-z]|R\d+)\b")


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Passage(_Part):
    """Enough to recognise a stretch of a document, and too little to read it."""

    paragraph: int | None = None
    """Left out for titles, headings and other text that is not the body."""
    words: int
    digest: str
    opens: str
    closes: str
    note: str = ""
    """Why a paragraph has no clause."""


class Source(_Part):
    title: str
    url: str | None = None
    passages: tuple[Passage, ...] = ()


class Clause(_Part):
    source: str
    paragraph: int
    says: str
    reason: str = ""
    departs: str = ""
    host: str = ""
    missing: str = ""
    code: Names = ()
    tests: Names = ()

    @property
    def departs_from(self) -> list[str]:
        return _CLAUSE_ID.findall(self.departs)


class Invariant(_Part):
    model_config = ConfigDict(extra="ignore")

    says: str
    cite: Names
    check: str


class _Clauses(_Part):
    sources: dict[str, Source]
    clauses: dict[str, Clause]


class _Invariants(_Part):
    model_config = ConfigDict(extra="ignore")

    invariants: dict[str, Invariant] = {}


_P = TypeVar("_P", bound=_Part)


def _read(model: type[_P], path: Path) -> _P:
    try:
        return model.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, ValidationError) as error:
        raise SpecError(f"{path.name}: {error}") from None


def _citing(citers: Mapping[str, Rule | Invariant]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for name, citer in citers.items():
        for clause in citer.cite:
            index.setdefault(clause, []).append(name)
    return index


class Book:
    def __init__(self, folder: Path) -> None:
        index = _read(_Clauses, folder / "clauses.toml")
        self.sources, self.clauses = index.sources, index.clauses
        self.invariants = _read(_Invariants, folder / "invariants.toml").invariants
        self.spec = Spec.load(folder)
        self.rules_citing = _citing(self.spec.rules)
        self.invariants_citing = _citing(self.invariants)

    def standing(self, name: str) -> Standing:
        clause = self.clauses[name]
        if clause.missing:
            return "missing"
        if name in self.rules_citing or name in self.invariants_citing:
            return "cited"
        if clause.code and clause.tests:
            return "kept"
        return "host" if clause.host else "unaccounted"

    def paragraphs(self, source: str) -> dict[int, list[str]]:
        """The clauses of each paragraph, including paragraphs that have none."""
        passages = self.sources[source].passages
        found: dict[int, list[str]] = {p.paragraph: [] for p in passages if p.paragraph is not None}
        for name, clause in self.clauses.items():
            if clause.source == source:
                found.setdefault(clause.paragraph, []).append(name)
        return dict(sorted(found.items()))

    def overruled_by(self, name: str) -> list[str]:
        return [other for other, clause in self.clauses.items() if name in clause.departs_from]


class Move(NamedTuple):
    """A rule that changes the state."""

    event: str
    name: str
    sources: tuple[str, ...]
    target: str


def moves(table: Table) -> Iterator[Move]:
    for event, rules in table.on.items():
        for name, rule in rules.items():
            sources = tuple(state for state in rule.sources or table.states if state != rule.to)
            if rule.to and sources and not rule.never:
                yield Move(event, name, sources, rule.to)


def is_machine(table: Table) -> bool:
    return ANY not in table.states


def verdict(rule: Rule) -> str:
    if rule.never:
        return "cannot happen"
    if rule.refuse:
        return f"refuse {rule.refuse}"
    return f"{rule.outcome or ''} ({rule.reason})" if rule.reason else rule.outcome or ""


def described(effect: Effect) -> str:
    fires = ", ".join(f"`{event}`" for event in effect.fires)
    return f"{effect.about} It may fire {fires}." if fires else effect.about
