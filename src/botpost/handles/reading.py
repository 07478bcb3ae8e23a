"""Bounded reads from a provider, each made between two transactions."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from botpost.errors import Refused
from botpost.handles.base import Resources
from botpost.provider import NotSent, Provider, ProviderError
from botpost.results import Ingested
from botpost.statemachines import claims, reconciliation
from botpost.statemachines.claims import Claim
from botpost.statemachines.reconciliation import Fetch
from botpost.store.commands import work
from botpost.store.jobs import Job

T = TypeVar("T")

_log = logging.getLogger("botpost.providers")


def reason_of(error: Exception) -> str:
    """Another exception's own text might hold a secret, so only its type is kept."""
    return error.reason if isinstance(error, ProviderError) else type(error).__name__


def _read(resources: Resources, account: str, read: Callable[[Provider], T]) -> T:
    if account not in resources.providers:
        advice = f"No provider is registered for {account!r} in this process. Connect it."
        raise Refused("provider-unavailable", advice, reason="provider-unavailable")
    try:
        return read(resources.providers[account])
    except Exception as error:
        reason, wait = reason_of(error), getattr(error, "retry_after", None)
        _log.warning("a read from %r failed: %r", account, reason)
        advice = f"The provider could not be read ({reason}). Try again."
        raise Refused("provider-unavailable", advice, reason=reason, retry_after=wait) from None


def fetch(resources: Resources, plan: Fetch) -> Ingested:
    events = _read(
        resources, plan.bridge.account, lambda provider: list(provider.fetch(plan.route))
    )
    result = resources.db.write(
        Job(reconciliation.commit_fetch, (plan, events), (plan.route.conversation,))
    )
    if result is None:
        advice = "The provider did not return that message."
        raise Refused("provider-unavailable", advice, reason="not-returned")
    return result


def refresh(resources: Resources, account: str, conversation: str, native_id: str) -> Ingested:
    return fetch(
        resources, resources.db.read(reconciliation.plan_refresh, account, conversation, native_id)
    )


def fetch_sources(resources: Resources, plans: Iterable[Fetch]) -> NotSent | None:
    """Why the sources of a send could not all be checked, if they could not."""
    for plan in plans:
        try:
            result = fetch(resources, plan)
        except Refused as refusal:
            reason = refusal.details.get("reason", refusal.code)
            if reason == "permission-missing":  # as for an account that cannot fetch at all
                continue
            return NotSent(f"fetch failed: {reason}", refusal.details.get("retry_after"))
        if result.outcome == "rejected":
            return NotSent(f"fetch failed: {result.code}")
    return None


def recover(resources: Resources) -> bool:
    """Give one unresolved or conflicting chain its one fetch. False if none is due."""
    for account in tuple(resources.providers):
        if chain := resources.db.read(work.next_recovery, account):
            key = chain.conversation, chain.native_id
            if resources.db.write(Job(reconciliation.take_recovery, key, (chain.name,))):
                try:
                    refresh(resources, account, chain.name, chain.native_id)
                except Refused as refusal:
                    _log.info("recovery on %r gave up: %s", account, refusal.code)
            return True
    return False


def sync_history(resources: Resources, claim: Claim) -> Claim:
    """If history cannot be read, the turn goes on. Raises `turn-expired` if the turn is over."""
    sync, limit = claim.history, resources.db.policy.history_items
    if isinstance(sync, str):
        return claim
    try:
        page = _read(
            resources, sync.bridge.account, lambda p: p.history(sync.route, sync.cursor, limit)
        )
        resources.db.write(Job(reconciliation.commit_history, (sync, page), claim.scope))
        synced = resources.db.write(Job(claims.after_sync, (claim,), claim.scope))
    except Refused as refusal:
        if refusal.code == "turn-expired":
            raise
        return replace(claim, history="unavailable")
    if synced is None:
        raise Refused("turn-expired", "History showed that the turn has nothing left to answer.")
    return synced
