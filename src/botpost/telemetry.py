"""Metrics through the OpenTelemetry API. Nothing imports this, so it is free until a host does."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from opentelemetry import metrics

from botpost import aio
from botpost.errors import Refused
from botpost.findings import Health
from botpost.post import Post
from botpost.store.database import Commit

_COMMIT_BUCKETS = 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10
_SUPPRESSED = {"hop-limit", "already-delivered", "joined"}

Gauge = Callable[[Health, float], float]


def _age(since: float | None, now: float) -> float:
    return 0 if since is None else max(now - since, 0)


_GAUGES: dict[str, tuple[str, str, Gauge]] = {
    "sends.pending": ("{send}", "Sends that are pending or in flight.", lambda h, _: h.pending),
    "sends.unknown": ("{send}", "Sends that may have left.", lambda h, _: h.unknown),
    "sends.oldest_age": (
        "s",
        "The age of the oldest pending send.",
        lambda health, now: _age(health.pending_since, now),
    ),
    "inbox.oldest_age": (
        "s",
        "The age of the oldest message that waits for a turn.",
        lambda health, now: _age(health.waiting_since, now),
    ),
}


class _Instruments:
    def __init__(self, post: Post, meter: metrics.Meter) -> None:
        self._post: Post | None = post
        self._decisions = meter.create_counter(
            "botpost.decisions", "{decision}", "Rules that fired, with their outcomes."
        )
        self._sends = meter.create_counter("botpost.sends", "{send}", "Sends that entered a state.")
        self._suppressed = meter.create_counter(
            "botpost.loops.suppressed", "{message}", "Wake-ups that causation withheld."
        )
        self._commits = meter.create_histogram(
            "botpost.commit.duration",
            "s",
            "From asking for the write lock until the commit is durable.",
            explicit_bucket_boundaries_advisory=_COMMIT_BUCKETS,
        )
        for name, (unit, description, gauge) in _GAUGES.items():
            observe = partial(self._observe, gauge)
            meter.create_observable_gauge(f"botpost.{name}", [observe], unit, description)
        self._unlisten = post.listen(self._heard)

    def _heard(self, commit: Commit) -> None:
        if commit.seconds:
            self._commits.record(commit.seconds)
        fired = Counter(
            (s.rule, s.outcome, s.source != s.target and s.target) for s in commit.steps
        )
        for (rule, outcome, entered), times in fired.items():
            self._decisions.add(times, {"rule": rule, "outcome": outcome})
            if entered and rule.startswith("outbox."):
                self._sends.add(times, {"state": entered})
            elif outcome in _SUPPRESSED and rule.startswith("causation."):
                self._suppressed.add(times, {"reason": outcome})

    def _observe(self, gauge: Gauge, _options: Any) -> Iterator[metrics.Observation]:
        post = self._post
        if post is None:
            return
        try:
            accounts, now = post.health(), post._db.read(lambda tx: tx.now)
        except Refused:  # closed or unreachable: a gap in the series is the honest reading
            return
        for health in accounts:
            yield metrics.Observation(gauge(health, now), {"account": health.account})

    def stop(self) -> None:
        if self._post:
            self._post = None
            self._unlisten()


def instrument(
    post: Post | aio.Post, provider: metrics.MeterProvider | None = None
) -> Callable[[], None]:
    """Report a store's metrics, by default to the global provider. Returns what ends this."""
    blocking = post.sync if isinstance(post, aio.Post) else post
    return _Instruments(blocking, metrics.get_meter("botpost", meter_provider=provider)).stop
