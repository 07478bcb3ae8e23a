"""Compile decision tables, through `transitions`, into the lookups that commands use.

Each event becomes a `transitions.Machine` that is fired once per cell. What it did is recorded
as a `Step`, so a command pays for a dictionary lookup and the logic still exists only once.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self
from zlib import crc32

from transitions import EventData, Machine, State

from botpost import spec
from botpost.errors import Refused
from botpost.statemachines.loader import Rule, SpecError, Table, check_wiring, read_table

_NOT_TABLES = ("clauses", "invariants")


def rule_code(name: str) -> int:
    """The number under which a row stores a rule's name."""
    return crc32(name.encode()) >> 1


@dataclass(frozen=True, slots=True)
class Step:
    """What one rule does from one state."""

    rule: str
    """`machine.event.name`."""
    code: int
    source: str
    target: str
    effects: tuple[str, ...]
    outcome: str
    outcomes: tuple[str, ...]
    """All that its event declares."""
    refusal: str | None
    reason: str | None
    advice: str
    """What to do about the refusal, or else the rule's reason."""
    acts: bool
    """Whether the step changes the state or has an effect."""

    def refused(self, **details: object) -> Refused:
        code = self.refusal or self.reason or self.outcome
        return Refused(code, self.advice, rule=self.rule, **details)

    def means(self, outcome: str) -> bool:
        """Whether it has this outcome. The table must know the word, or no rule ever would."""
        if outcome not in self.outcomes:
            event = self.rule.rpartition(".")[0]
            raise SpecError(f"{event} must declare the outcome {outcome!r}, which the core reads")
        return self.outcome == outcome


class Impossible(SpecError):
    """The core has reached a cell whose rule is marked `never`."""

    def __init__(self, firing: str) -> None:
        super().__init__(f"the spec says that this cannot happen: {firing}")
        self.firing = firing


class _Cells(dict[tuple[str, Any], Step]):
    def __init__(self, event: str) -> None:
        self.event = event
        self.never: dict[tuple[str, Any], str] = {}

    def __missing__(self, cell: tuple[str, Any]) -> Step:
        if cell in self.never:
            raise Impossible(f"{self.event}.{self.never[cell]} fired, from {cell[0]}")
        raise SpecError(f"{self.event} has no such state or value of a fact: {cell}")


class Lookup(NamedTuple):
    """One event, compiled."""

    table: str
    initial: str
    pick: Callable[[Mapping[str, str]], Any]
    """Gives the values of the event's facts, as `cells` has them."""
    cells: _Cells
    effects: Mapping[str, tuple[str, frozenset[str]]]
    """For each effect, its full name and the events that it may fire."""


class Spec(dict[str, Lookup]):
    """The tables, and for each `machine.event` its lookup, compiled on first use."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        check_wiring(tables)
        self.tables = tables
        self.rules = {
            f"{machine}.{event}.{name}": rule
            for machine, table in tables.items()
            for event, rules in table.on.items()
            for name, rule in rules.items()
        }
        self.names = {rule_code(name): name for name in self.rules}
        if len(self.names) < len(self.rules):
            clash = sorted(self.rules.keys() - self.names.values())
            raise SpecError(f"rename {clash[0]}: another rule's name has the same checksum")

    @classmethod
    def load(cls, folder: Path) -> Self:
        paths = sorted(path for path in folder.glob("*.toml") if path.stem not in _NOT_TABLES)
        return cls({path.stem: read_table(path) for path in paths})

    def __missing__(self, key: str) -> Lookup:
        machine, event = key.split(".")
        self[key] = _compile(machine, self.tables[machine], event)
        return self[key]

    def step(self, event: str, state: str, facts: Mapping[str, str]) -> Step:
        lookup = self[event]
        return lookup.cells[state, lookup.pick(facts)]


def spec_folder() -> Path:
    return Path(spec.__file__).parent


@cache
def default_spec() -> Spec:
    return Spec.load(spec_folder())


class _QuietState(State):
    def enter(self, event_data: EventData) -> None:
        pass

    def exit(self, event_data: EventData) -> None:
        pass


class _QuietMachine(Machine):
    """`transitions` logs each entry, exit and callback at INFO, and a table has many cells.

    Its logger belongs to the host. No state has callbacks, so entering and leaving only log.
    """

    state_cls = _QuietState

    def callbacks(self, funcs: Iterable[Any], event_data: EventData) -> None:
        for func in funcs:
            self.callback(func, event_data)


def _compile(machine: str, table: Table, event: str) -> Lookup:
    fired: list[str] = []
    runner = _QuietMachine(states=list(table.states), initial=table.initial, auto_transitions=False)
    for name, rule in table.on[event].items():
        runner.add_transition(
            trigger="fire",
            source=list(rule.sources or table.states),
            dest=rule.to,
            conditions=rule.matches,
            after=partial(lambda name, _facts: fired.append(name), name),
        )
    names = table.events[event].facts
    pick = itemgetter(*names) if names else lambda _facts: None
    cells = _Cells(f"{machine}.{event}")
    for cell in table.cells(event):
        runner.set_state(cell.state)
        runner.dispatch("fire", cell.facts)
        name = fired.pop()
        rule = table.on[event][name]
        if rule.never:
            cells.never[cell.state, pick(cell.facts)] = name
        else:
            target = runner.get_model_state(runner).name
            step = _step(f"{machine}.{event}.{name}", table, rule, cell.state, str(target))
            cells[cell.state, pick(cell.facts)] = step
    effects = {n: (f"{machine}.{n}", frozenset(e.fires)) for n, e in table.effects.items()}
    return Lookup(machine, table.initial, pick, cells, effects)


def _step(name: str, table: Table, rule: Rule, source: str, target: str) -> Step:
    return Step(
        rule=name,
        code=rule_code(name),
        source=source,
        target=target,
        effects=rule.do,
        outcome=rule.outcome or ("refused" if rule.refuse else ""),
        outcomes=table.events[name.split(".")[1]].outcomes,
        refusal=rule.refuse,
        reason=rule.reason,
        advice=(table.refusals | table.reasons).get(rule.refuse or rule.reason or "", rule.why),
        acts=bool(rule.do) or source != target,
    )
