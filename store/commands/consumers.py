"""A Bridge's right to deliver: its fingerprint, and the exclusive consumer lease."""

from collections.abc import Sequence
from typing import NamedTuple

from botpost.events import CutOff, Event
from botpost.store import schema
from botpost.store.directory import Binding
from botpost.store.statements import Row
from botpost.store.transaction import Effects, Tx


class Bridge(NamedTuple):
    """The authority of an account's handle."""

    account: str
    fingerprint: str
    consumer: str | None = None
    """The token of the lease that it holds."""


effect: Effects[tuple[int, str, float]] = Effects()


def holder(tx: Tx, binding: Binding) -> str | None:
    return _holder(tx, tx.one(schema.account, id=binding.account))


def _holder(tx: Tx, account: Row) -> str | None:
    left = account.consumer_until - tx.now
    # More than a whole lease to go means that the clock has jumped back.
    return account.consumer if 0 < left <= 2 * account.lease_seconds else None


def lease(tx: Tx, binding: Binding, consumer: str | None, *, anybody: bool = False) -> str:
    """The `lease` fact, for this consumer or for whoever holds it."""
    if not binding.capabilities.exclusive:
        return "held"
    live = holder(tx, binding)
    return "held" if live and (anybody or live == consumer) else "missing"


def _checked(tx: Tx, bridge: Bridge, *, leased: bool, unapproved: bool = False) -> Binding:
    binding = tx.directory.binding(bridge.account)
    tx.allow(
        "ingress.deliver",
        fingerprint="same" if binding.fingerprint == bridge.fingerprint else "changed",
        lease=lease(tx, binding, bridge.consumer) if leased else "held",
        approval="awaited" if unapproved else "given",
    )
    return binding


def open_gate(tx: Tx, bridge: Bridge, events: Sequence[Event], cursor: str | None) -> Binding:
    """A cursor covers every conversation, so any suspended Grant holds it."""
    binding = tx.directory.binding(bridge.account)
    unapproved = binding.suspended and binding.awaits_approval(
        (e.conversation or "" for e in events if type(e) is not CutOff) if cursor is None else None
    )
    return _checked(tx, bridge, leased=True, unapproved=unapproved)


def open_for_reads(tx: Tx, bridge: Bridge) -> Binding:
    """What a fetch or a history read brings is no part of the live stream, and needs no lease."""
    return _checked(tx, bridge, leased=False)


def consume(tx: Tx, bridge: Bridge) -> float:
    """Take the lease, or renew it. Returns its length, which a renewal keeps."""
    assert bridge.consumer
    account = tx.one(schema.account, id=open_for_reads(tx, bridge).account)
    held_by = _holder(tx, account)
    if held_by is None:
        tx.reach()  # the last holder's deliveries end first
    free = held_by in (None, bridge.consumer)
    step = tx.allow("ingress.consume", holder="none" if free else "other")
    seconds = account.lease_seconds if held_by else tx.policy.consumer_lease_seconds
    effect.apply(tx, step, (account.id, bridge.consumer, seconds))
    return float(seconds)


@effect
def take_lease(tx: Tx, subject: tuple[int, str, float]) -> None:
    account, consumer, seconds = subject
    lease = {"consumer": consumer, "consumer_until": tx.now + seconds, "lease_seconds": seconds}
    tx.update(schema.account, {"id": account}, **lease)
    tx.signals.add("send")


def release(tx: Tx, bridge: Bridge) -> None:
    held = {"fingerprint": bridge.fingerprint, "consumer": bridge.consumer}
    tx.update(schema.account, held, consumer_until=0)


def cursor(tx: Tx, bridge: Bridge) -> str | None:
    stored: str | None = tx.one(schema.account, fingerprint=bridge.fingerprint).cursor
    return stored
