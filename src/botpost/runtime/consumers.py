"""Keeps an exclusive account's lease and its `listen` going, or stands by while another does."""

from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread
from time import monotonic

from botpost.errors import Refused
from botpost.events import CutOff
from botpost.handles.account import Account, Consumer
from botpost.handles.reading import reason_of
from botpost.provider import Provider, ProviderError
from botpost.runtime import failures
from botpost.runtime.loop import PASSING, log

_STANDBY_SECONDS = 0.25
_RESTART_SECONDS = 1, 60
"""The first and the longest wait before a `listen` that ended is called again."""
_LISTEN_ENDS_SECONDS = 0.2


class LeaseKeeper:
    """It has a thread of its own, so that no amount of other work can cost it the lease."""

    def __init__(
        self,
        name: str,
        account: Callable[[], Account],
        provider: Provider,
        wake: Callable[[], None],
    ) -> None:
        self.provider = provider
        self.asked = Event()
        """Set once it has asked for the lease, whatever the answer."""
        self.failure: Refused | None = None
        """Why it cannot listen, if trying again is unlikely to help."""
        self._name = name
        self._account = account
        self._wake = wake
        self._closing = Event()
        self._stop = Event()
        self._pause: float = _RESTART_SECONDS[0]
        self._thread = Thread(target=self._keep, name="botpost-lease", daemon=True)
        self._thread.start()

    def _keep(self) -> None:
        name, standing_by = self._name, False
        while not self._closing.is_set():
            pause = _STANDBY_SECONDS
            try:
                try:
                    consumer = self._account().consume()
                finally:
                    self.asked.set()
                    self._wake()
                log.info("listening on %r", name)
                standing_by = False
                self._hold(consumer)
            except Exception as error:
                if isinstance(error, Refused) and _may_pass(error):
                    if not standing_by:
                        log.info("standing by on %r: %s", name, error.code)
                    standing_by = True
                else:
                    pause = self._failed(error)
            self._closing.wait(pause)

    def _hold(self, consumer: Consumer) -> None:
        stop = self._stop = Event()
        errors: list[Exception] = []

        def listen() -> None:
            try:
                self.provider.listen(consumer, stop)
                if not stop.is_set():
                    raise ProviderError("listen returned before it was told to stop")
            except Exception as error:
                errors.append(error)
            finally:
                stop.set()

        listener, began = Thread(target=listen, name="botpost-listen", daemon=True), monotonic()
        listener.start()
        healthy = False
        try:
            while not (self._closing.is_set() or stop.wait(consumer.lease_seconds / 4)):
                self.failure = None
                if not healthy:
                    healthy = self._report(consumer, None)
                _renew(consumer)
        finally:
            stop.set()
            # A long poll may outlast this. Without the lease it can commit nothing.
            listener.join(_LISTEN_ENDS_SECONDS)
            if errors and _is_permanent(errors[0]) and not self._closing.is_set():
                self._report(consumer, errors[0])
            with suppress(Refused):  # then it lapses
                consumer.release()
        if monotonic() - began > _RESTART_SECONDS[1]:
            self._pause = _RESTART_SECONDS[0]
        if errors and not self._closing.is_set():
            raise errors[0]

    def _report(self, consumer: Consumer, error: Exception | None) -> bool:
        """Show in `status` why `listen` ended, or that it runs. False if the store was not told."""
        advice = self._refusal(error).advice if error else ""
        try:
            consumer.ingest(CutOff(code="listen-failed", advice=advice, over=error is None))
        except Refused:
            return False
        return True

    def _refusal(self, error: Exception) -> Refused:
        name, reason = self._name, error.code if isinstance(error, Refused) else reason_of(error)
        remedy = getattr(error, "advice", None) or "Check its credentials."
        advice = f"Account {name!r} receives nothing ({reason}). {remedy}"
        return Refused("provider-unavailable", advice, account=name, reason=reason)

    def _failed(self, error: Exception) -> float:
        name = self._name
        if _is_permanent(error):
            self.failure = self._refusal(error)
            log.error("%s", self.failure.advice)
            return _RESTART_SECONDS[1]
        what = repr(error.reason) if isinstance(error, ProviderError) else failures.describe(error)
        pause, self._pause = self._pause, min(2 * self._pause, _RESTART_SECONDS[1])
        pause = max(pause, getattr(error, "retry_after", None) or 0)
        log.error("listening on %r starts again in %d s, after %s", name, pause, what)
        return pause

    def stop(self) -> None:
        self._closing.set()
        self._stop.set()

    def join(self) -> None:
        self._thread.join()


def _may_pass(refusal: Refused) -> bool:
    """An operator must end a suspension, so that is not asked about four times a second."""
    return (refusal.retryable and refusal.code != "grant-suspended") or refusal.code == "closed"


def _is_permanent(error: Exception) -> bool:
    if isinstance(error, Refused):
        return not (error.retryable or error.code == "closed")
    return isinstance(error, ProviderError) and error.permanent


def _renew(consumer: Consumer) -> None:
    try:
        consumer.renew()
    except Refused as refusal:
        if refusal.code not in PASSING:
            raise
