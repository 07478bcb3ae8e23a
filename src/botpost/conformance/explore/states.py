"""What the explorer's parts share: a state, a move, and the names of messages."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from botpost.conformance.explore.memory import Tables
from botpost.conformance.explore.worlds import Line
from botpost.results import Attempt, Source
from botpost.statemachines.records import Values
from botpost.statemachines.run import Cache
from botpost.statemachines.turns import Ticket


class Violation(Exception):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant, self.detail = invariant, detail


class Name(NamedTuple):
    """A message, as those outside the store know it. A Channel's has no account, and a number."""

    account: str
    conversation: str
    id: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


Content = tuple[str, tuple[str, ...]]
"""A text and its mentions."""


@dataclass(eq=False, slots=True)
class Move:
    """A scenario step, with its defaults filled in. `line` has the fields that are not here."""

    line: Line
    do: str
    bot: str
    name: Name
    content: Content
    sender: str
    live: bool

    @classmethod
    def of(cls, line: Line, bot: str, account: str) -> "Move":
        place = line.get("account", account), line.get("conversation", "c1")
        return cls(
            line,
            line["do"],
            line.get("bot", bot),
            Name(*place, line.get("id", "")),
            (line.get("text", ""), tuple(sorted(line.get("mentions", ())))),
            line.get("sender", "u1"),
            not line.get("history"),
        )


class Handler(NamedTuple):
    """What a bot's handler has of one claim."""

    bot: str
    ticket: Ticket
    sources: tuple[Source, ...]
    steps: int = 0
    """How many Channel messages it has sent."""


class Host(NamedTuple):
    """What the process holds outside the store."""

    tokens: int = 0
    handlers: tuple[Handler, ...] = ()
    """Oldest first."""
    first_attempt: Attempt | bool | None = None
    """Kept apart only where its result may come late. False once it is recorded."""
    last_attempt: Attempt | None = None

    def handler(self, bot: str, earlier: int = 0) -> Handler | None:
        theirs = [handler for handler in self.handlers if handler.bot == bot]
        return theirs[-1 - earlier] if earlier < len(theirs) else None


class State(NamedTuple):
    tables: Tables
    cache: Cache
    now: float
    host: Host


@lru_cache(maxsize=1_024)
def listed(stored: str | None) -> tuple[object, ...]:
    """A column that holds a JSON list."""
    return tuple(tuple(v) if isinstance(v, list) else v for v in json.loads(stored or "[]"))


class View:
    """A state's rows, by the names of their messages."""

    def __init__(self, state: State) -> None:
        self.state, self.tables = state, state.tables

    def place(self, conversation: int) -> tuple[str, str]:
        row, directory = self.tables["conversation"][conversation,], self.state.cache.directory
        assert directory
        return directory.owners[row["account"]].name if row["account"] else "", row["name"]

    @cached_property
    def chains(self) -> dict[Name, Values]:
        found, placed = {}, self.tables["placement"]
        for (conversation, native_id), chain in self.tables["chain"].items():
            account, name = self.place(conversation)
            number = not account and placed.get((chain["message"], conversation))
            found[Name(account, name, str(number["id"]) if number else native_id)] = chain
        return found

    @cached_property
    def names(self) -> dict[int, Name]:
        return {chain["message"]: name for name, chain in self.chains.items()}

    @cached_property
    def attention(self) -> dict[tuple[Name, str], str]:
        """The state for each message and bot."""
        names, actors = self.names, self.tables["actor"]
        return {
            (names[message], actors[bot,]["name"]): row["state"]
            for (message, bot), row in self.tables["attention"].items()
        }

    @cached_property
    def sends(self) -> list[Values]:
        return list(self.tables["intent"].values())

    def sources(self, send: Values) -> list[Values]:
        return [row for row in self.tables["tie"].values() if row["intent"] == send["id"]]

    def said(self, event: int) -> Content:
        row = self.tables["event"][event,]
        return row["text"], tuple(map(str, listed(row["mentions"])))

    def content(self, name: Name) -> Content | None:
        """None unless the message is current."""
        chain = self.chains.get(name)
        if chain is None or chain["state"] != "current":
            return None
        heads = json.loads(chain["heads"]) if chain["heads"] else [[chain["message"]]]
        return self.said(heads[-1][0])

    def state_of(self, name: Name) -> str:
        return self.chains[name]["state"] if name in self.chains else "absent"
