"""Keeping a short-lived access token fresh."""

import time
from collections.abc import Callable
from threading import Lock

from botpost.provider import NotSent, ProviderError, Rejected
from botpost.providers.outcomes import Failure


class TokenCache:
    """A short-lived token, which `refresh` returns with its lifetime in seconds.

    Concurrent callers share one refresh. A refresh that fails proves that the send which needed
    the token did not happen, so it is never `Unknown`.
    """

    def __init__(self, refresh: Callable[[], tuple[str, float]], *, margin: float = 300) -> None:
        self._refresh = refresh
        self._margin = margin
        self._lock = Lock()
        self._token: str | None = None
        self._good_until = 0.0

    def get(self) -> str:
        with self._lock:
            # The wall clock, because the monotonic one stands still while a machine sleeps.
            if self._token is None or time.time() >= self._good_until:
                try:
                    self._token, lifetime = self._refresh()
                except ProviderError as error:
                    later = NotSent(error.reason, error.retry_after)
                    outcome = Rejected(error.reason) if error.permanent else later
                    raise Failure(outcome, advice=error.advice) from None
                self._good_until = time.time() + max(lifetime - self._margin, lifetime / 2)
            return self._token

    def forget(self, token: str) -> None:
        """The provider refused `token`. A newer one, from another thread, is kept."""
        with self._lock:
            if self._token == token:
                self._token = None
