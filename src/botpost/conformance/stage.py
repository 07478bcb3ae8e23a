"""Where a scenario is played: a real store, a virtual clock and scripted providers."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from botpost.errors import Refused
from botpost.handles.account import Account, Consumer
from botpost.handles.actors import Assignment
from botpost.handles.base import Handle
from botpost.handles.turn import Turn
from botpost.post import Post, open
from botpost.provider import SendOutcome
from botpost.results import Attempt, Send
from botpost.store.database import Commit
from botpost.testing.clock import START, VirtualClock
from botpost.testing.scripted import ScriptedProvider

Result = dict[str, Any]


@dataclass(slots=True)
class DeclaredAccount:
    """One declared account."""

    provider: ScriptedProvider
    decoder: str | None
    handle: Account
    former: Account | None = None
    """The handle from before the account's fingerprint last changed."""
    consumers: list[Consumer] = field(default_factory=list)
    """The handle of each lease that the scenario has taken, oldest first."""

    def consumer(self, nth: int) -> Consumer:
        if nth > len(self.consumers):
            raise missing(f"consumer {nth}")
        return self.consumers[nth - 1]


class Judging(Protocol):
    def heard(self, commit: Commit) -> None: ...

    def play(self, line: Mapping[str, Any]) -> Result: ...


def missing(what: str) -> Refused:
    return Refused("not-found", f"The scenario has no {what}.")


class Stage:
    post: Post

    def __init__(self, store: str | Path, folder: Path = Path(), **options: Any) -> None:
        """`folder` is where `payload` files are. `options` go to `botpost.open`."""
        self.store, self.folder, self.options = store, folder, options
        self.clock = VirtualClock()
        self.bots: list[str] = []
        self.accounts: dict[str, DeclaredAccount] = {}
        self.claims: list[Turn] = []
        """Every turn's handle, oldest first."""
        self.assignments: dict[str, Assignment] = {}
        self.said: list[int] = []
        """The ids of Channel messages and reports, in order."""
        self.pages: dict[str, int] = {}
        """The cursor of each Channel's latest `read`."""
        self.attempts: list[Attempt] = []
        self.answers: deque[SendOutcome | BaseException] = deque()
        self.native_ids = count(1)
        self.effects = 0
        """How many side effects have run."""
        self.fired: list[str] = []
        """The rules that the step in hand has fired."""
        self.at_start: list[Callable[[], object]] = []
        """The host's set-up, which it repeats after a restart."""
        self.judge: Judging | None = None
        self.cleanup = ExitStack()
        self._tokens = count(1)
        self._open()

    def _open(self) -> None:
        self.post = self.another_process()

    def another_process(self) -> Post:
        defaults: dict[str, Any] = {"clock": self.clock, "tokens": lambda: f"k{next(self._tokens)}"}
        post = open(self.store, **defaults | self.options)
        post.listen(self._heard)
        return post

    def _heard(self, commit: Commit) -> None:
        self.fired += [step.rule for step in commit.steps]
        if self.judge:
            self.judge.heard(commit)

    def set_up(self, call: Callable[[], object]) -> None:
        call()
        self.at_start.append(call)

    def restart(self) -> None:
        self.post.close()
        self._open()
        for call in self.at_start:
            call()
        # A handler that outlives its host: its claim must be judged by the store alone.
        self._move_handles()

    def reopen(self) -> None:
        """Lose all that the open store has cached. The providers and leases stay."""
        former, self.post._resources.db = self.post._db, self.another_process()._db
        former.close()
        self._move_handles()

    def _move_handles(self) -> None:
        handles: list[Handle | None] = [self.post, *self.claims, *self.assignments.values()]
        for declared in self.accounts.values():
            handles += [declared.handle, declared.former, *declared.consumers]
        for handle in filter(None, handles):
            handle._resources, handle._db = self.post._resources, self.post._resources.db

    def close(self) -> None:
        self.post.close()
        self.cleanup.close()

    def time(self, at: float | None) -> float:
        return self.clock() if at is None else START + at

    def bot(self, name: str | None) -> str:
        if name is None and not self.bots:
            raise missing("bot")
        return name or self.bots[0]

    def account(self, name: str | None) -> DeclaredAccount:
        declared = self.accounts.get(name or next(iter(self.accounts), ""))
        if declared is None:
            raise missing(f"account {name!r}" if name else "account")
        return declared

    def turn(self, bot: str | None, earlier: int = 0) -> Turn:
        """The bot's latest handle, or the one so many claims before it."""
        name = self.bot(bot)
        claims = [claim for claim in self.claims if claim.bot == name]
        if earlier >= len(claims):
            raise missing(f"{'such earlier ' if claims else ''}turn of {name!r} yet")
        return claims[-1 - earlier]

    def sends(self) -> list[Send]:
        found: list[Send] = []
        while page := self.post.outbox(after=found[-1].id if found else 0):
            found += page
        return found

    def send(self, nth: int) -> Send:
        sends = self.sends()
        if nth > len(sends):
            raise missing(f"intent {nth}")
        return sends[nth - 1]
