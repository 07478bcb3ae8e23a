"""The stateful fuzzer, for a host's own test suite. It needs the `testing` extra."""

from botpost.policy import Policy
from botpost.providers.extras import missing_extra

try:
    from botpost.conformance.fuzz.episode import Failure, Stores, postgres_stores, sqlite_store
    from botpost.conformance.fuzz.machine import Campaign, Machine
except ModuleNotFoundError as error:
    raise missing_extra("testing", error.name) from error

__all__ = ["Campaign", "Failure", "fuzz", "postgres_stores", "state_machine"]


def fuzz(
    *,
    seconds: float = 10,
    seed: int = 0,
    policy: Policy | None = None,
    stores: Stores = sqlite_store,
) -> Campaign:
    """Raises `Failure`, an `AssertionError` that holds the shrunk scenario."""
    return Campaign(seed, policy, stores).run(seconds)


def state_machine(*, policy: Policy | None = None, stores: Stores = sqlite_store) -> type[Machine]:
    """A Hypothesis machine, to subclass or to run as its `TestCase`."""
    return Campaign(0, policy, stores).machine()
