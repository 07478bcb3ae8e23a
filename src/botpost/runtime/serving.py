"""One run of the runtime, from its first lease to its clean shutdown."""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from threading import Thread, current_thread, main_thread
from time import monotonic
from typing import Annotated, Any, Protocol, Self, TypedDict, runtime_checkable

from pydantic import ConfigDict, Field

from botpost.errors import Refused
from botpost.events import Input
from botpost.handles.host import Host
from botpost.runtime.consumers import LeaseKeeper
from botpost.runtime.failures import describe
from botpost.runtime.handlers import AsyncSide, Caller, Handlers
from botpost.runtime.loop import Loop, ignore, log
from botpost.runtime.sends import Sends
from botpost.runtime.turns import OnError, Turns
from botpost.store.commands import work
from botpost.store.database import Commit

_TICK_SECONDS = 0.1
_CHORES_SECONDS = 0.4
_UNWIND_SECONDS = 2
"""How long cancelled handlers and the last writes are waited for."""

_Count = Annotated[int, Field(strict=True, ge=1, le=10_000)]
_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@runtime_checkable
class Flag(Protocol):
    """A `threading.Event` or an `asyncio.Event`."""

    def is_set(self) -> bool: ...


class Options(TypedDict, total=False):
    concurrency: int
    send_concurrency: int
    grace_seconds: float
    send_grace_seconds: float
    stop: Flag | None
    on_error: OnError | None


class _Settings(Input):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    concurrency: _Count = 32
    send_concurrency: _Count = 32
    grace_seconds: _Seconds = 10
    send_grace_seconds: _Seconds = 10
    stop: Flag | None = None
    on_error: OnError | None = None


class Serving:
    """The runtime, running in the background. Leaving a `with` block shuts it down cleanly."""

    def __init__(
        self, host: Host, handlers: Handlers, options: Options, async_side: AsyncSide | None = None
    ) -> None:
        self._settings = settings = _Settings(**options)
        self._host, self._resources = host, host._resources
        self._loop = loop = Loop(self._resources.db)
        self._caller = Caller(loop, handlers, async_side)
        self._resources.db.read(work.ready, self._caller.bots, 1)  # refuses an unknown bot now
        self._turns = Turns(
            loop, self._resources, self._caller, settings.concurrency, settings.on_error
        )
        self._sends = Sends(loop, self._resources, settings.send_concurrency)
        self._keepers: dict[str, LeaseKeeper] = {}
        self._chores: set[Callable[[], object]] = set()
        self._next_tick = self._next_chores = 0.0
        self._stopping = self._hurried = False
        self._failure: Refused | None = None
        self.done: Future[None] = Future()
        """Completes once it has shut down, with the error that ended it, if one did."""
        self.done.set_running_or_notify_cancel()
        self._unlisten = host.listen(self._on_commit)
        Thread(target=self._run, name="botpost-runtime", daemon=True).start()

    @property
    def failures(self) -> dict[str, Refused]:
        """Each account whose provider has refused for good to be listened to."""
        keepers = self._keepers.copy().items()
        return {name: failure for name, keeper in keepers if (failure := keeper.failure)}

    def stop(self, *, hurry: bool = False) -> None:
        """Begin the shutdown, from any thread. `hurry` ends the grace periods."""
        self._stopping = True
        self._hurried |= hurry
        self._loop.call(ignore)

    def wait(self) -> None:
        """Wait until it has shut down, and raise the error that ended it, if one did."""
        self.done.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.stop()
        try:
            self.wait()
        except KeyboardInterrupt:  # turns must still be handed back, and sends recorded
            self.stop(hurry=True)
            self.wait()
            raise

    def _on_commit(self, commit: Commit) -> None:
        if commit.signals:
            self._loop.call(self._notice, commit)

    def _notice(self, commit: Commit) -> None:
        self._turns.stale |= "turn" in commit.signals
        self._sends.stale |= "send" in commit.signals

    def _run(self) -> None:
        failure: BaseException | None = None
        try:
            try:
                self._serve()
            finally:
                self._close()
        except BaseException as error:
            failure = error
            log.error("the runtime has stopped: %s", describe(error))
        if failure := failure or self._failure:
            self.done.set_exception(failure)
        else:
            self.done.set_result(None)

    def _serve(self) -> None:
        turns, sends, loop = self._turns, self._sends, self._loop
        # A reply is refused while nobody holds its account's lease, so the leases come first.
        turns.open = False
        self._keep_leases()
        self._until(lambda: self._stopping or all(k.asked.is_set() for k in self._keepers.values()))
        turns.open = True
        self._until(lambda: self._stopping)

        # Listening goes on to the end, so that an edit still fences the last replies.
        turns.open = False
        self._grace(self._settings.grace_seconds, self._drained)
        turns.hand_back()
        self._grace(self._resources.db.policy.turn_lease_seconds, turns.hand_back)
        turns.let_go()
        sends.open = False
        self._grace(self._settings.send_grace_seconds, lambda: sends.idle)
        sends.cut_off()
        deadline = monotonic() + _UNWIND_SECONDS
        self._until(lambda: (turns.idle and not loop.writes) or monotonic() > deadline)

    def _drained(self) -> bool:
        if not (self._turns.drained and self._sends.idle) or self._loop.writes:
            return False
        self._sends.stale = True
        self._sends.fill()
        return self._sends.idle

    def _grace(self, seconds: float, finished: Callable[[], bool]) -> None:
        deadline = monotonic() + seconds
        self._until(lambda: self._hurried or monotonic() >= deadline or finished())

    def _until(self, finished: Callable[[], bool]) -> None:
        while not finished():
            self._sends.fill()
            self._turns.fill()
            self._loop.run_calls(self._next_tick)
            if (now := monotonic()) >= self._next_tick:
                policy = self._resources.db.policy
                shortest = min(policy.turn_lease_seconds, policy.attempt_seconds)
                self._next_tick = now + min(_TICK_SECONDS, shortest / 8)
                self._tick(now)

    def _tick(self, now: float) -> None:
        self._loop.tick()
        self._turns.tick(now)
        self._sends.tick(now)
        flag = self._settings.stop
        if (flag is not None and flag.is_set()) or self._caller.homeless:
            self._stopping = True
        self._keep_leases()
        failures = self.failures
        if failures and failures.keys() >= self._resources.providers.keys() and not self._stopping:
            self._failure, self._stopping = next(iter(failures.values())), True
        if now >= self._next_chores:
            self._next_chores = now + _CHORES_SECONDS
            self._turns.notice_stops()
            if not self._stopping:
                self._chore(self._host.sweep)
                self._chore(self._recover)

    def _keep_leases(self) -> None:
        """An account may be connected, connected again or disconnected while this runs."""
        for name in self._keepers.keys() - self._resources.providers.keys():
            self._keepers.pop(name).stop()
        for name, provider in self._resources.providers.copy().items():
            keeper = self._keepers.get(name)
            if name not in self._resources.leases or (keeper and keeper.provider is provider):
                continue
            if keeper:
                keeper.stop()
            account = partial(self._host.account, name)
            wake = partial(self._loop.call, ignore)
            self._keepers[name] = LeaseKeeper(name, account, provider, wake)

    def _recover(self) -> None:
        while not self._stopping and self._host.recover():
            pass

    def _chore(self, chore: Callable[[], object]) -> None:
        def ended(outcome: object) -> None:
            self._chores.remove(chore)
            if isinstance(outcome, BaseException):
                self._loop.warn(outcome)

        if chore not in self._chores:
            self._chores.add(chore)
            self._loop.spawn(chore, ended)

    def _close(self) -> None:
        self._stopping = True
        self._unlisten()
        for keeper in self._keepers.values():
            keeper.stop()
        self._caller.close()
        self._loop.close()
        for keeper in self._keepers.values():
            keeper.join()


@contextmanager
def stopped_by_signals(serving: Serving) -> Iterator[None]:
    """Ctrl-C and SIGTERM stop it, and a second one hurries. A host's own handlers are kept."""

    def on_signal(number: int, _frame: Any) -> None:
        if serving._resources.db.inherited:  # a forked child has nothing to stop but itself
            signal.signal(number, defaults[number])
            signal.raise_signal(number)
        serving.stop(hurry=serving._stopping)

    defaults: dict[int, Any] = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: signal.SIG_DFL,
    }
    taken = [n for n, default in defaults.items() if signal.getsignal(n) is default]
    if current_thread() is not main_thread():
        taken = []
    for number in taken:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        for number in taken:
            if signal.getsignal(number) is on_signal:
                signal.signal(number, defaults[number])
