"""A Bridge's right to deliver: its fingerprint, and the exclusive consumer lease."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from botpost.events import CutOff, Event
from botpost.statemachines import indexes
from botpost.statemachines.directory import Binding
from botpost.statemachines.records import AccountRow
from botpost.statemachines.run import Machine, Tx


class Bridge(NamedTuple):
    """The authority of an account's handle."""

    account: str
    fingerprint: str
    consumer: str | None = None
    """The token of the lease that it holds."""


machine: Machine[Any] = Machine("ingress")
"""Its other effects are in `gate` and `notices`."""


def holder(tx: Tx, binding: Binding) -> str | None:
    account = tx.require(AccountRow, binding.account)
    left = account.consumer_until - tx.now
    # More than a whole lease to go means that the clock has jumped back.
    return account.consumer if 0 < left <= 2 * account.lease_seconds else None


def lease(tx: Tx, binding: Binding, consumer: str | None, *, anybody: bool = False) -> str:
    """The `lease` fact, for this consumer or for whoever holds it."""
    if not binding.capabilities.exclusive:
        return "held"
    live = holder(tx, binding)
    return "held" if live and (anybody or live == consumer) else "missing"


def _checked(
    tx: Tx, bridge: Bridge, binding: Binding, *, leased: bool, unapproved: bool = False
) -> Binding:
    tx.fire(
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
    return _checked(tx, bridge, binding, leased=True, unapproved=unapproved)


def open_for_reads(tx: Tx, bridge: Bridge) -> Binding:
    """What a fetch or a history read brings is no part of the live stream, and needs no lease."""
    return _checked(tx, bridge, tx.directory.binding(bridge.account), leased=False)


def consume(tx: Tx, bridge: Bridge) -> float:
    """Take the lease, or renew it. Returns its length, which a renewal keeps."""
    binding = open_for_reads(tx, bridge)
    account, held_by = tx.require(AccountRow, binding.account), holder(tx, binding)
    seconds = account.lease_seconds if held_by else tx.policy.consumer_lease_seconds
    free = held_by in (None, bridge.consumer)
    subject = account, bridge.consumer, seconds
    tx.fire("ingress.consume", None, subject, holder="none" if free else "other")
    return float(seconds)


@machine.effect
def take_lease(tx: Tx, subject: tuple[AccountRow, str, float]) -> None:
    account, consumer, seconds = subject
    account.consumer, account.lease_seconds = consumer, seconds
    account.consumer_until = tx.now + seconds
    tx.signals.add("send")


def release(tx: Tx, bridge: Bridge) -> None:
    for account in tx.find(indexes.ACCOUNT_WITH, bridge.fingerprint):
        if account.consumer == bridge.consumer:
            account.consumer_until = 0


def cursor(tx: Tx, bridge: Bridge) -> str | None:
    return tx.find(indexes.ACCOUNT_WITH, bridge.fingerprint)[0].cursor
