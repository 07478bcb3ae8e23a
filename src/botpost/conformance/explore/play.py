"""One move on one state: a transaction of the core over rows in memory, and what it did."""

from collections.abc import Callable
from typing import Any, Protocol

from botpost.conformance.explore.memory import MemoryRows
from botpost.conformance.explore.states import Handler, Move, State
from botpost.conformance.explore.worlds import Line, World
from botpost.errors import Refused
from botpost.results import Attempt
from botpost.statemachines import (
    chains,
    claims,
)
from botpost.statemachines.compiler import Spec
from botpost.statemachines.records import Values
from botpost.statemachines.run import Cache, Tx


class Setting(Protocol):
    """What a move needs to know of its world."""

    spec: Spec
    world: World
    accounts: list[str]


class Inapplicable(Exception):
    """The move does not apply here, as when there is no turn to reply in."""


class Play:
    """One move, as it is played. Afterwards it holds what happened."""

    def __init__(self, setting: Setting, state: State, move: Move) -> None:
        self.setting, self.move, self.state, self.host = setting, move, state, state.host
        self.rows, known = MemoryRows(state.tables), state.cache
        cache = Cache(
            known.directory, known.policy, known.conversations.copy(), known.places.copy()
        )
        epoch = state.tables["store"][1,]["epoch"]
        self.tx = Tx(self.rows, cache, setting.spec, self._token, state.now, epoch)
        self.result: Line = {}
        self.spelled: Line = {}
        """Fields that the move left open, as a scenario must give them."""
        self.attempt: Attempt | None = None
        """The attempt that it began or ended."""
        self.claim: claims.Claim | None = None

    def _token(self) -> str:
        self.host = self.host._replace(tokens=self.host.tokens + 1)
        return f"k{self.host.tokens}"

    def call(self, command: Callable[..., Any], *args: Any) -> Any:
        """One job."""
        outcome = command(self.tx, *args)
        self.tx.release()
        return outcome

    def table(self, name: str) -> list[Values]:
        return list(self.rows.tables[name].values())

    def send(self, nth: int) -> Values:
        if nth > len(sends := self.table("intent")):
            raise Inapplicable
        return sends[nth - 1]

    def handler(self) -> Handler:
        if found := self.host.handler(self.move.bot, self.move.line.get("earlier", 0)):
            return found
        raise Inapplicable

    def update(self, handler: Handler, **fields: Any) -> None:
        handlers = (h._replace(**fields) if h is handler else h for h in self.host.handlers)
        self.host = self.host._replace(handlers=tuple(handlers))

    def message(self) -> int:
        """The id of the move's message, which must be stored."""
        account, name, native_id = self.move.name
        there = chains.find_conversation(self.tx, self.tx.directory.binding(account).account, name)
        if message := there and chains.load(self.tx, there, native_id).message:
            return message
        raise Inapplicable

    def run(self, player: Callable[["Play"], Line | Refused | None]) -> None:
        tx, before = self.tx, self.state
        try:
            outcome = player(self)
        except Refused as refusal:
            self.result, tx.fired = _refused(refusal), [s for s in tx.fired if not s.acts]
            return
        self.result = _refused(outcome) if isinstance(outcome, Refused) else outcome or {}
        if (
            self.rows.tables is not before.tables
            or self.host is not before.host
            or tx.now != before.now
        ):
            self.state = State(self.rows.tables, tx.cache, tx.now, self.host)
            tx.cache.directory = tx.directory


def _refused(refusal: Refused) -> Line:
    return {"outcome": "refused", "code": refusal.code}
