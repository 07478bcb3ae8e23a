"""Opening a store."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field, InstanceOf, SkipValidation

from botpost.errors import invalid
from botpost.handles.base import Resources, checked
from botpost.handles.host import Host
from botpost.policy import Policy
from botpost.runtime.handlers import AsyncSide, Handlers
from botpost.runtime.serving import Options, Serving, stopped_by_signals
from botpost.statemachines.compiler import Spec, default_spec
from botpost.store import locks
from botpost.store.database import Database
from botpost.store.engines.base import Engine, forked
from botpost.store.engines.sqlite import Sqlite, Synchronous
from botpost.store.transaction import Setting


class Post(Host):
    """An open store. It belongs to the host and its operator, and any thread may use it."""

    def __init__(self, resources: Resources, operator: str) -> None:
        super().__init__(resources, operator)
        self._servings: set[Serving] = set()
        locks.call_in_child(self._disown)

    def _disown(self) -> None:
        """After a fork, the runtime's threads and the providers' connections are the parent's."""
        for serving in self._servings:
            serving.done = Future()
            serving.done.set_exception(forked())

    def serve(self, handler: Handlers, **options: Unpack[Options]) -> None:
        """Receive, run `handler` for each turn, and send, until told to stop.

        `handler` is plain or async, or a dict of them by bot. What it returns is never sent.
        Ctrl-C, SIGTERM, the `stop` event and `close` each shut this down cleanly.
        """
        serving = self.serving(handler, **options)
        with stopped_by_signals(serving), serving:
            serving.wait()

    def serving(self, handler: Handlers, **options: Unpack[Options]) -> Serving:
        """`serve` in the background, beside a web server. It leaves signals alone."""
        return self._start(handler, options, None)

    def _start(self, handler: Handlers, options: Options, async_side: AsyncSide | None) -> Serving:
        self._db.check_open()
        serving = Serving(self, handler, options, async_side)
        self._servings.add(serving)
        serving.done.add_done_callback(lambda _: self._servings.discard(serving))
        return serving

    def close(self) -> None:
        """Shut the runtime down cleanly, then close the store and its providers."""
        if self._db.inherited:
            return
        servings = self._servings.copy()
        for serving in servings:
            serving.stop()
        wait([serving.done for serving in servings])
        super().close()


@checked
def open(
    store: Annotated[str | PathLike[str], SkipValidation],
    *,
    policy: Policy | None = None,
    create: bool = True,
    synchronous: Synchronous = "FULL",
    busy_seconds: Annotated[float, Field(ge=0, le=3_600)] = 10,
    clock: Callable[[], float] | None = None,
    tokens: Callable[[], str] | None = None,
    spec: InstanceOf[Spec] | None = None,
) -> Post:
    """Open the store at a path, and create it if it is not there.

    A `policy` is stored, and every process then follows it. Without one, the stored one stays.
    `synchronous="NORMAL"` survives a crash of the process, and may lose the last commits to a
    power cut. `clock`, `tokens` (the source of random ids) and `spec` are for tests.
    """
    setting = Setting(
        spec=default_spec() if spec is None else spec,
        clock=clock,
        tokens=tokens or partial(secrets.token_hex, 8),
    )
    engine = _engine(store, synchronous, busy_seconds)
    return Post(Resources(Database(engine, setting, create=create, policy=policy)), "host")


def _engine(store: str | PathLike[str], synchronous: Synchronous, busy_seconds: float) -> Engine:
    if isinstance(store, str) and store.startswith(("postgresql://", "postgres://")):
        from botpost.store.engines.postgres import Postgres

        return Postgres(store, synchronous, busy_seconds)
    path = str(store) if isinstance(store, str | PathLike) else ""
    if path in ("", ":memory:") or "://" in path or "\0" in path:
        raise invalid("store", "must be the path of a file, or a postgresql:// URL")
    return Sqlite(Path(store).expanduser(), synchronous, busy_seconds)
