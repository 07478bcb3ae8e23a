"""What all the handles of one open store share."""

import inspect
import logging
import math
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, wraps
from threading import Lock, RLock
from typing import Annotated, Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from pydantic import ConfigDict, Field, ValidationError, validate_call

from botpost.errors import Refused, invalid
from botpost.provider import Identity, Provider, ProviderError, Upload
from botpost.store.commands import folders
from botpost.store.database import Database
from botpost.store.engines.base import Scope
from botpost.store.jobs import Job

P = ParamSpec("P")
T = TypeVar("T")

RowId = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Limit = Annotated[int, Field(strict=True, ge=1, le=10_000)]

_log = logging.getLogger("botpost.store")


class KeyedLocks:
    """A lock for each key that is in use."""

    def __init__(self) -> None:
        self._guard = Lock()
        self._locks: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    def alone(self, key: Hashable) -> AbstractContextManager[object]:
        with self._guard:
            lock: AbstractContextManager[object] = self._locks.setdefault(key, RLock())
            return lock


@dataclass(slots=True)
class Resources:
    db: Database
    providers: dict[str, Provider] = field(default_factory=dict)
    """The adapters registered in this process, by account."""
    leases: dict[str, str | None] = field(default_factory=dict)
    """For each exclusive account, the consumer token that this process holds."""
    fetching: bool = False
    """Whether any of those providers can fetch."""
    swept_at: float = math.inf
    """So the first sweep looks for a clock that jumped back while the store was closed."""
    doubted: dict[int, str] = field(default_factory=dict)
    """The keys given to calls that may have committed, by the hash of each call."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """What each of them authenticated as."""
    connecting: KeyedLocks = field(default_factory=KeyedLocks)
    effects: KeyedLocks = field(default_factory=KeyedLocks)
    """So that a try waits for a side effect that an earlier one is still running."""

    def locate(self, reference: dict[str, Any]) -> Upload:
        """The file that a send's stored reference names."""
        return self.db.read(folders.upload, reference, self.db.engine.path)


class Handle:
    def __init__(self, resources: Resources, operator: str | None = None) -> None:
        self._resources = resources
        self._db = resources.db
        self._operator = operator

    def _write(self, command: Callable[..., T | Refused], *args: Any, scope: Scope = None) -> T:
        return self._db.write(Job(command, args, scope, self._operator))

    def _say(self, command: Callable[..., T | Refused], *args: Any, key: str | None) -> T:
        """A call with no key gets one, and gets it again if it is repeated after a lost commit."""
        call, doubted = hash(repr((command, args))), self._resources.doubted
        chosen = key or doubted.pop(call, None) or f"local:{self._db.setting.tokens()}"
        try:
            return self._write(command, *args, chosen)
        except Refused as refusal:
            if refusal.code == "store-unavailable" and not key:
                doubted[call] = chosen
            raise


def insisting(write: Callable[[], T], tries: int) -> T:
    """For the record of something that has happened, which is worth waiting for."""
    for _ in range(tries - 1):
        try:
            return write()
        except Refused as refusal:
            if not refusal.retryable:
                raise
            _log.warning("an outcome is not recorded yet: %s", refusal.code)
            time.sleep(1)
    return write()


def identify(provider: Provider) -> Identity:
    try:
        return provider.identify()
    except ProviderError as error:
        advice = f"{provider.name} did not authenticate ({error.reason}). Check its settings."
        raise Refused("provider-unavailable", advice, reason=error.reason) from None


def checked(method: Callable[P, T]) -> Callable[P, T]:
    """Check a call's arguments against its annotations, and refuse bad ones by name."""

    @cache
    def validating() -> Callable[P, T]:  # built on first use, to keep the import quick
        return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(method)

    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return validating()(*args, **kwargs)
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            names, where = list(inspect.signature(method).parameters), (*first["loc"], "call")[0]
            name = names[where] if isinstance(where, int) and where < len(names) else str(where)
            raise invalid(name, first["msg"]) from None

    return call
