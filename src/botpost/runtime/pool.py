"""What turns and sends have in common: find work, take it in one commit, and keep its lease."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from time import monotonic
from typing import Generic, TypeVar

from botpost.runtime.loop import Loop, Skipped

_SHUNNED_SECONDS = 1


@dataclass(eq=False, slots=True, kw_only=True)
class Leased:
    lease_seconds: float
    renewed_at: float = field(default_factory=monotonic)


Found = TypeVar("Found")
Held = TypeVar("Held", bound=Leased)


class WorkPool(ABC, Generic[Found, Held]):
    def __init__(self, loop: Loop, capacity: int) -> None:
        self.loop = loop
        self.stale = True
        """There may be work that has not been looked at."""
        self.open = True
        self.held: set[Held] = set()
        self._capacity = capacity
        self._taking: set[Hashable] = set()
        self._shunned: dict[Hashable, float] = {}
        """Work that could not be taken waits, so that it neither spins nor blocks the rest."""
        self._more = False

    @abstractmethod
    def find(self, limit: int) -> list[Found]: ...

    @abstractmethod
    def key(self, found: Found) -> Hashable: ...

    @abstractmethod
    def take(self, found: Found) -> None:
        """Must lead to a call of `taken`."""

    @abstractmethod
    def renew(self, held: Held) -> None: ...

    @property
    def idle(self) -> bool:
        return not (self.held or self._taking)

    def fill(self) -> None:
        free = self._capacity - len(self.held) - len(self._taking)
        if not (self.stale and self.open and free > 0):
            return
        limit = free + len(self._taking) + len(self._shunned)
        listed = self.find(limit)
        self.stale, self._more = False, len(listed) == limit
        for found in listed:
            key = self.key(found)
            if not free:
                self.stale = True
            elif key not in self._taking and key not in self._shunned:
                free -= 1
                self._taking.add(key)
                self.take(found)

    def taken(self, found: Found, outcome: object) -> None:
        key = self.key(found)
        self._taking.remove(key)
        if isinstance(outcome, Skipped):
            self._shunned[key] = 0  # until the next tick
        elif isinstance(outcome, BaseException):
            self._shunned[key] = monotonic() + _SHUNNED_SECONDS
        # A look that came while this was being taken passed over whatever shares its key.
        self.stale |= self._more or outcome is None

    def tick(self, now: float) -> None:
        self.stale = True
        self._shunned = {key: until for key, until in self._shunned.items() if until > now}
        for held in self.held:
            if now - held.renewed_at >= held.lease_seconds / 4:
                held.renewed_at = now
                self.renew(held)
