"""A Bridge's right to deliver: its fingerprint, and the exclusive consumer lease."""

from typing import NamedTuple

from botpost.store import schema
from botpost.store.directory import Binding
from botpost.store.transaction import Effects, Tx


class Bridge(NamedTuple):
    """The authority of an account's handle."""

    account: str
    fingerprint: str
    consumer: str | None = None
    """The token of the lease that it holds."""


effect: Effects[tuple[Binding, str]] = Effects()


def holder(tx: Tx, binding: Binding) -> str | None:
    row = tx.one(schema.account, id=binding.account)
    left = row.consumer_until - tx.now
    # More than a whole lease to go means that the clock has jumped back.
    return row.consumer if 0 < left <= 2 * tx.policy.consumer_lease_seconds else None


def lease(tx: Tx, binding: Binding, consumer: str | None, *, anybody: bool = False) -> str:
    """The `lease` fact, for this consumer or for whoever holds it."""
    if not binding.capabilities.exclusive:
        return "held"
    live = holder(tx, binding)
    return "held" if live and (anybody or live == consumer) else "missing"


def _checked(tx: Tx, bridge: Bridge, *, leased: bool) -> Binding:
    binding = tx.directory.binding(bridge.account)
    tx.allow(
        "ingress.deliver",
        fingerprint="same" if binding.fingerprint == bridge.fingerprint else "changed",
        lease=lease(tx, binding, bridge.consumer) if leased else "held",
    )
    return binding


def open_gate(tx: Tx, bridge: Bridge) -> Binding:
    return _checked(tx, bridge, leased=True)


def open_for_reads(tx: Tx, bridge: Bridge) -> Binding:
    """What a fetch or a history read brings is no part of the live stream, and needs no lease."""
    return _checked(tx, bridge, leased=False)


def consume(tx: Tx, bridge: Bridge) -> None:
    """Take the lease, or renew it."""
    assert bridge.consumer
    binding = open_for_reads(tx, bridge)
    held_by = holder(tx, binding)
    if held_by is None:
        tx.reach()  # the last holder's deliveries end first
    free = held_by in (None, bridge.consumer)
    step = tx.allow("ingress.consume", holder="none" if free else "other")
    effect.apply(tx, step, (binding, bridge.consumer))


@effect
def take_lease(tx: Tx, subject: tuple[Binding, str]) -> None:
    binding, consumer = subject
    until = tx.now + tx.policy.consumer_lease_seconds
    tx.update(schema.account, {"id": binding.account}, consumer=consumer, consumer_until=until)
    tx.signals.add("send")


def release(tx: Tx, bridge: Bridge) -> None:
    held = {"fingerprint": bridge.fingerprint, "consumer": bridge.consumer}
    tx.update(schema.account, held, consumer_until=0)


def cursor(tx: Tx, bridge: Bridge) -> str | None:
    stored: str | None = tx.one(schema.account, fingerprint=bridge.fingerprint).cursor
    return stored
