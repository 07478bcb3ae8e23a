"""The model's records, and its lookups in the spec."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from botpost.conformance.explore.worlds import Line
from botpost.policy import Policy
from botpost.provider import Capabilities, Order
from botpost.statemachines.causes import ROOT, Cause
from botpost.statemachines.compiler import Spec, Step
from botpost.statemachines.loader import ANY, SpecError
from botpost.statemachines.revisions import Heads

MENTION = "\0@"
"""Content is a text, followed by this if it mentions the bot."""


def text_of(content: str) -> str:
    return content.removesuffix(MENTION)


class Violation(Exception):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant, self.detail = invariant, detail


class Refusal(Exception):
    """The step is refused, and leaves nothing behind."""


class Impossible(Exception):
    """The move does not apply here, as when there is no turn to reply in."""


@dataclass(eq=False, slots=True)
class Move:
    """A scenario step, read once. `line` has the fields that are not spelled out here."""

    number: int
    line: Line
    do: str = field(init=False)
    id: str = field(init=False)
    content: str = field(init=False)
    sender: str = field(init=False)
    live: bool = field(init=False)

    def __post_init__(self) -> None:
        line = self.line
        self.do, self.id = line["do"], line.get("id", "")
        self.content = line.get("text", "") + MENTION * bool(line.get("mentions"))
        self.sender, self.live = line.get("sender", "u1"), not line.get("history")


class Kept(NamedTuple):
    """An event beside a chain. Sorted, these forget arrival order, except around a choice."""

    choices_before: int
    number: int
    kind: str
    move: Move


class Chain(NamedTuple):
    state: str
    original: Move | None = None
    place: int = 0
    """The original's place in the order of arrival, from 1."""
    live: bool = False
    cause: Cause = ROOT
    heads: Heads = ()
    kept: tuple[Kept, ...] = ()

    @property
    def standing(self) -> str:
        return self.state if self.state in ("current", "conflict") else "retracted"

    @property
    def content(self) -> str:
        assert self.original
        return self.heads[-1].digest if self.heads else self.original.content

    def change_since(self, observed: str) -> str:
        if self.state != "current":
            return self.standing
        return "same" if self.content == observed else "revised"


class Item(NamedTuple):
    message: str
    observed: str


class Turn(NamedTuple):
    state: str
    tries: int = 0
    due: float | None = None
    sources: tuple[Item, ...] = ()
    context: tuple[Item, ...] = ()
    unlisted: tuple[str, ...] = ()
    """Sources that `observe` left out of the handler's list."""
    altered: bool = False
    """It has observed other content than it began with."""
    overdue: bool = False
    """Its lease lapsed so long ago that its next try is due too."""


class Send(NamedTuple):
    state: str
    slot: str
    texts: tuple[str, ...]
    ties: tuple[Item, ...]
    progress: tuple[Any, ...]
    """The fields of `sending.Progress`."""
    hop: int = 0
    holds: frozenset[str] = frozenset()
    """The sources whose slot it holds."""
    due: float | None = None
    deadline: float | None = None
    attempted: int = 0
    """The last part that has had an attempt."""
    attempted_at: float = 0
    authorized: bool = True
    """False once the Grant has a newer revision."""
    past_turn: tuple[int, Turn] | None = None
    """Once a later turn has started: the first send of its own turn, and how that ended."""


class Attempt(NamedTuple):
    send: int
    part: int
    latest: bool = True


class Echo(NamedTuple):
    state: str
    part: tuple[int, int] | None = None
    deadline: float | None = None


class Setting(NamedTuple):
    """What a world's opening declares."""

    bot: str
    self_id: str
    order: Order
    context: bool
    capabilities: Capabilities
    policy: Policy
    overlapping: bool
    """Whether the first attempt's result may still come after a later attempt has begun."""


State = tuple[Any, ...]


class Model:
    """One state, open for a move, and what that move has done so far."""

    def __init__(self, spec: Spec, setting: Setting) -> None:
        self.spec, self.setting, self.policy = spec, setting, setting.policy
        self.initial = {name: table.initial for name, table in spec.tables.items()}
        self.no_chain = Chain(self.initial["revision"])
        ungranted = (self.initial["grant"],) * 2
        self.thaw(((), (), (), (), None, None, None, None, ungranted, None, False, frozenset()))

    def thaw(self, state: State) -> None:
        chains, attention, echoes, sends, turn, wakeup, first, last, grants, *rest = state
        hop, paused, doubted = rest
        self.chains: dict[str, Chain] = dict(chains)
        self.attention: dict[str, str] = dict(attention)
        self.echoes: dict[str, Echo] = dict(echoes)
        self.sends: list[Send] = list(sends)
        self.turn: Turn | None = turn
        """The latest turn that started."""
        self.wakeup: int | None = wakeup
        """The place of the oldest message that woke the bot since a turn took what waited."""
        self.first_attempt: Attempt | bool | None = first
        """False once it is recorded or lost."""
        self.last_attempt: Attempt | None = last
        self.grants: tuple[str, ...] = grants
        """The Grants for `*`: to receive, and to post."""
        self.output_hop: int | None = hop
        """The hop of our output that a foreign bot would now be following."""
        self.paused: bool = paused
        self.doubted: frozenset[str] = doubted
        self.fired: list[Step] = []
        self.woke: list[str] = []
        self.attempt: Attempt | None = None
        """The attempt that this move began or ended."""
        self.spelled: Line | None = None
        """Fields that the move left open, as a scenario must give them."""

    def freeze(self) -> State:
        return (
            tuple(sorted(self.chains.items())),
            tuple(sorted(self.attention.items())),
            tuple(sorted(self.echoes.items())),
            tuple(self.sends),
            self.turn,
            self.wakeup,
            self.first_attempt,
            self.last_attempt,
            self.grants,
            self.output_hop,
            self.paused,
            self.doubted,
        )

    def decide(self, event: str, state: str = ANY, /, **facts: str) -> Step:
        try:
            step = self.spec.step(event, state, facts)
        except SpecError:
            machine, name = event.split(".")
            rules = self.spec.tables[machine].on[name].items()
            covering = (n for n, r in rules if state in (r.sources or [state]) and r.matches(facts))
            raise Violation("never", f"{event}.{next(covering)} fired, from {state}") from None
        self.fired.append(step)
        return step

    def allow(self, event: str, state: str = ANY, /, **facts: str) -> Step:
        step = self.decide(event, state, **facts)
        if step.refusal:
            raise Refusal(step.refusal)
        return step

    def chain(self, message: str) -> Chain:
        return self.chains.get(message, self.no_chain)

    @property
    def granted(self) -> bool:
        return self.grants[0] == "active"

    @property
    def suspended(self) -> bool:
        """By a restore: the model has one fingerprint."""
        return self.grants[0] == "suspended"


UNOBSERVED: set[str] = set()
"""The effects that write something that the model does not keep."""


class Effects(dict[str, Callable[..., None]]):
    """One machine's effects, by name. Use as a decorator."""

    def __init__(self, *unobserved: str) -> None:
        super().__init__(dict.fromkeys(unobserved, lambda *_subject: None))
        UNOBSERVED.update(unobserved)

    def __call__(self, effect: Callable[..., None]) -> Callable[..., None]:
        self[effect.__name__] = effect
        return effect

    def apply(self, step: Step, *subject: object) -> None:
        for name in step.effects:
            if name not in self:
                raise Violation("wiring", f"{step.rule} has the effect {name}, which nothing wires")
            self[name](*subject)
