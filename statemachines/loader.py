"""Read a decision table, and demand exactly one rule for each of its cells.

A cell is an event, a state, and one value for each fact of that event. `transitions` takes the
first match and ignores the rest, so gaps and overlaps have to be caught here.
"""

import tomllib
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

ANY = "any"
"""The single state of a table that has no `[states]`."""

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class SpecError(Exception):
    """The spec is malformed, or the core reached a cell that the spec calls impossible."""


class Cell(NamedTuple):
    event: str
    state: str
    facts: Mapping[str, str]

    def __str__(self) -> str:
        facts = "".join(f", {fact}={value}" for fact, value in self.facts.items())
        return f"event={self.event}, state={self.state}{facts}"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Rule(_Part):
    sources: Names = Field((), alias="from")
    """Left out, it means every state."""
    when: dict[str, Names] = {}
    to: str | None = None
    do: Names = ()
    outcome: str | None = None
    refuse: str | None = None
    reason: str | None = None
    """A code that explains the outcome. Unlike `refuse`, it stops nothing."""
    never: bool = False
    cite: Names = Field(min_length=1)
    why: str = ""

    def matches(self, facts: Mapping[str, str]) -> bool:
        return all(facts[fact] in values for fact, values in self.when.items())


class EventSpec(_Part):
    about: str
    facts: Names = ()
    outcomes: Names = ()
    feeds: str | None = None
    """`table.fact`, if the outcome is that fact's value."""


class Effect(_Part):
    about: str
    fires: Names = ()
    """The events, as `table.event`, that its code may fire."""


_Effect = Annotated[
    Effect, BeforeValidator(lambda value: {"about": value} if isinstance(value, str) else value)
]


class Table(_Part):
    about: str
    initial: str = ANY
    states: dict[str, str] = {ANY: "A decision keeps no state."}
    facts: dict[str, dict[str, str]] = {}
    effects: dict[str, _Effect] = {}
    refusals: dict[str, str] = {}
    reasons: dict[str, str] = {}
    """The codes for `reason`, other than those that are also refusals."""
    events: dict[str, EventSpec]
    on: dict[str, dict[str, Rule]]

    def cells(self, event: str, rule: Rule | None = None) -> Iterator[Cell]:
        """Every cell of an event, or only those that `rule` covers."""
        return (self.cell(event, *choice) for choice in self.choices(event, rule))

    def choices(self, event: str, rule: Rule | None = None) -> Iterator[tuple[str, ...]]:
        when = rule.when if rule else {}
        values = [when.get(name, self.facts[name]) for name in self.events[event].facts]
        return product((rule and rule.sources) or self.states, *values)

    def cell(self, event: str, state: str, *values: str) -> Cell:
        return Cell(event, state, dict(zip(self.events[event].facts, values, strict=True)))


def read_table(path: Path) -> Table:
    try:
        table = Table.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, ValidationError) as error:
        raise SpecError(f"{path.name}: {error}") from None
    return check_table(path.stem, table)


def check_table(name: str, table: Table) -> Table:
    problems = [*_undeclared(table), *_contradictions(table)] or list(_gaps_and_overlaps(table))
    if problems:
        more = f" (and {len(problems) - 1} more)" if problems[1:] else ""
        raise SpecError(f"{name}.toml: {problems[0]}{more}")
    return table


def _undeclared(table: Table) -> Iterator[str]:
    uses: list[tuple[str, str, tuple[str | None, ...], Mapping[str, object] | tuple[str, ...]]] = [
        ("initial", "state", (table.initial,), table.states),
        ("on", "event", tuple(table.on), table.events),
    ]
    for event, declared in table.events.items():
        uses.append((f"events.{event}", "fact", declared.facts, table.facts))
        for name, rule in table.on.get(event, {}).items():
            where = f"on.{event}.{name}"
            uses += [
                (where, "state", (*rule.sources, rule.to), table.states),
                (where, "effect", rule.do, table.effects),
                (where, "refusal", (rule.refuse,), table.refusals),
                (where, "reason", (rule.reason,), table.refusals | table.reasons),
                (where, "outcome of this event", (rule.outcome,), declared.outcomes),
                (where, "fact of this event", tuple(rule.when), declared.facts),
                *(
                    (where, f"value of {f}", v, table.facts.get(f, {}))
                    for f, v in rule.when.items()
                ),
            ]
    for where, kind, used, known in uses:
        yield from (f"{where}: {n!r} is no declared {kind}" for n in used if n and n not in known)


def _contradictions(table: Table) -> Iterator[str]:
    for event, declared in table.events.items():
        for name, rule in table.on.get(event, {}).items():
            where = f"on.{event}.{name}"
            if rule.refuse and (rule.to or rule.do or rule.outcome or rule.reason):
                yield f"{where}: a refusal changes nothing, so it has no to, do, outcome or reason"
            if declared.feeds and not (rule.outcome or rule.refuse or rule.never):
                yield f"{where}: it needs an outcome, because that is the fact {declared.feeds}"


def check_wiring(tables: Mapping[str, Table]) -> None:
    """What one table says of another must be there. A table that is absent is not looked into."""
    for name, table in tables.items():
        for effect, declared in table.effects.items():
            for other, _, event in (fired.partition(".") for fired in declared.fires):
                if other in tables and event not in tables[other].events:
                    raise SpecError(
                        f"{name}.toml: effects.{effect}: {other} has no event {event!r}"
                    )
        for event, given in table.events.items():
            other, _, fact = (given.feeds or "").partition(".")
            for outcome in given.outcomes if other in tables else ():
                if outcome not in tables[other].facts.get(fact, ()):
                    problem = f"{outcome!r} is no value of the fact {given.feeds}"
                    raise SpecError(f"{name}.toml: events.{event}: {problem}")


def _gaps_and_overlaps(table: Table) -> Iterator[str]:
    for event in table.events:
        owners: dict[tuple[str, ...], list[str]] = {}
        for name, rule in table.on.get(event, {}).items():
            for choice in table.choices(event, rule):
                owners.setdefault(choice, []).append(name)
        for choice in table.choices(event):
            names = owners.get(choice, [])
            if not names:
                yield f"gap: no rule for {table.cell(event, *choice)}"
            elif names[1:]:
                yield f"overlap: {' and '.join(names)} both cover {table.cell(event, *choice)}"
