"""One transaction of the core, and `fire`: the only place where a rule is carried out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from botpost.policy import Policy
from botpost.statemachines.compiler import Spec, Step
from botpost.statemachines.directory import Directory
from botpost.statemachines.loader import SpecError
from botpost.statemachines.records import JournalEntry, Stateful, StoreRow
from botpost.statemachines.rows import Rows, WorkingSet

S = TypeVar("S")
T = TypeVar("T", bound=Stateful)


class Place(NamedTuple):
    """What never changes of a conversation."""

    id: int
    account: int
    name: str


@dataclass(slots=True)
class Cache:
    """What outlives a transaction. Its owner drops it at any rollback."""

    directory: Directory | None = None
    policy: tuple[int, Policy] | None = None
    """With the epoch at which it was read."""
    conversations: dict[tuple[int, str], int] = field(default_factory=dict)
    places: dict[int, Place] = field(default_factory=dict)
    session: int = 0
    """That of the connection which filled it."""


Hook = Callable[["Tx", Step, S], None]


class Machine(Generic[S]):
    """The code of one table: its effects by name, and what goes with every rule that acts."""

    def __init__(self, table: str) -> None:
        self.effects: dict[str, Callable[[Tx, S], None]] = {}
        self.before: Hook[S] | None = None
        """Runs while the row is as the rule found it."""
        self.after: Hook[S] | None = None
        """Runs once the effects have."""
        MACHINES[table] = self

    def effect(self, function: Callable[["Tx", S], None]) -> Callable[["Tx", S], None]:
        self.effects[function.__name__] = function
        return function

    def before_each(self, hook: Hook[S]) -> None:
        self.before = hook

    def after_each(self, hook: Hook[S]) -> None:
        self.after = hook


MACHINES: dict[str, Machine[Any]] = {}


@lru_cache(maxsize=8)
def _policy(stored: str | None) -> Policy:
    return Policy.model_validate_json(stored or "{}")


class Tx(WorkingSet):
    """The spec, the time and the rows.

    A function of a Tx may be run again, so it touches nothing else. To refuse and leave nothing
    behind it raises `Refused`. To keep its work and still refuse, it returns one.
    """

    def __init__(
        self,
        stored: Rows,
        cache: Cache,
        spec: Spec,
        token: Callable[[], str],
        now: float,
        epoch: int,
    ) -> None:
        super().__init__(stored)
        self.cache, self.spec, self.token, self.now, self.epoch = cache, spec, token, now, epoch
        self.operator: str | None = None
        self.fired: list[Step] = []
        self.woke: list[str] = []
        self.signals: set[str] = set()
        self._effect: tuple[str, frozenset[str]] | None = None
        """The effect that is running, and the events that it declares."""
        if cache.policy is None or cache.policy[0] != epoch:
            cache.policy = epoch, _policy(self.require(StoreRow, 1).policy)
        self.policy = cache.policy[1]

    def fire(
        self,
        event: str,
        row: Stateful | None = None,
        subject: Any = None,
        /,
        *,
        details: Mapping[str, Any] | None = None,
        **facts: str,
    ) -> Step:
        """Look up the rule for `table.event`. Refuse, or set the state and apply the effects.

        A decision has no `row`. Effects get the `subject`, or else the row. `details` go with a
        refusal.
        """
        lookup, outer = self.spec[event], self._effect
        if outer and event not in outer[1]:
            raise SpecError(f"the effect {outer[0]} fires {event}, and does not declare it")
        step = lookup.cells[row.state if row else lookup.initial, lookup.pick(facts)]
        self.fired.append(step)
        if step.refusal:
            raise step.refused(**details or {})
        if not step.acts:
            return step
        machine, subject = MACHINES.get(lookup.table), row if subject is None else subject
        if machine and machine.before:
            machine.before(self, step, subject)
        if row:
            if not row.known and row.identity[0] in row.__dict__:
                self.add(row)
            row.state, row.rule = step.target, step.code
        try:
            for name in step.effects:
                if not machine or name not in machine.effects:
                    raise SpecError(f"{step.rule} has the effect {name}, which has no code")
                self._effect = lookup.effects[name]
                machine.effects[name](self, subject)
        finally:
            self._effect = outer
        if machine and machine.after:
            machine.after(self, step, subject)
        return step

    def initial(self, table: str) -> str:
        return self.spec.tables[table].initial

    def load(self, kind: type[T], table: str, *key: Any) -> T:
        """A machine's stored row, or else a new one in the table's initial state."""
        if (row := self.get(kind, *key)) is None:
            row = kind(state=self.spec.tables[table].initial)
            row.__dict__.update(zip(kind.identity, key, strict=False))
        return row

    def woken(self) -> tuple[str, ...]:
        """The bots in `woke`, sorted, each once."""
        return tuple(sorted(set(self.woke)))

    def note(
        self,
        kind: str,
        subject: int,
        step: Step | None,
        *,
        bot: int | None = None,
        detail: str | None = None,
    ) -> None:
        """Write to the journal."""
        entry = {"kind": kind, "subject": subject, "at": self.now, "rule": step and step.code}
        self.append(JournalEntry, entry | {"bot": bot, "operator": self.operator, "detail": detail})

    @property
    def directory(self) -> Directory:
        directory = self.cache.directory
        if directory is None or directory.epoch != self.epoch:
            directory = self.cache.directory = Directory(self.epoch, self.stored.authority)
        return directory

    def new_epoch(self) -> int:
        """Call after changing anything that the directory holds."""
        self.epoch = self.require(StoreRow, 1).epoch = self.epoch + 1
        self.settle()  # the directory is read from stored rows
        self.signals.update(("authority", "turn", "send"))
        return self.epoch
