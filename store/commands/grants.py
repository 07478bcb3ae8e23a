"""Runs the grant machine."""

from collections.abc import Sequence

from botpost.statemachines.content import check_id
from botpost.store import schema
from botpost.store.directory import EVERY, not_found
from botpost.store.records import GrantRow
from botpost.store.statements import Row
from botpost.store.transaction import Effects, Tx

KINDS = ("receive", "post")
_COVERS = {"revoked": "halted", "suspended": "suspended", "barred": "barred"}

effect: Effects[GrantRow] = Effects()


@effect
def new_revision(tx: Tx, grant: GrantRow) -> None:
    grant.revision = tx.epoch + 1


def binding_named(tx: Tx, account: str) -> Row:
    row = tx.get(schema.binding, name=check_id(tx.policy, "account", account))
    if row is None:
        raise not_found("account", account)
    return row


def change(
    tx: Tx, account: str, event: str, kinds: Sequence[str], conversations: Sequence[str]
) -> None:
    """`grant`, `revoke`, `suspend` or `restore`. But for `grant`, `*` reaches every Grant."""
    binding, changed = binding_named(tx, account).id, False
    for kind in kinds:
        stored = {
            row.conversation: GrantRow.of(row)
            for row in tx.rows(schema.grant, binding=binding, kind=kind)
        }
        names = {check_id(tx.policy, "conversations", name) for name in conversations}
        if EVERY in names and event != "grant":
            names |= stored.keys()
        # `*` goes first, because it is the cover of the others.
        for name in sorted(names, key=lambda name: (name != EVERY, name)):
            state = tx.initial("grant")
            blank = GrantRow(binding=binding, kind=kind, conversation=name, state=state)
            grant, cover = stored.setdefault(name, blank), stored.get(EVERY)
            covered = _COVERS.get(cover.state, "open") if cover and name != EVERY else "open"
            step = tx.decide(f"grant.{event}", grant.state, cover=covered)
            if step.acts:
                grant.state, grant.rule, changed = step.target, step.code, True
                effect.apply(tx, step, grant)
                tx.save(grant)
                tx.note("authority", binding, step, detail=f"{account}: {kind} in {name}")
    if changed:
        tx.new_epoch()


def suspend(tx: Tx, account: str, cause: str) -> None:
    """`cause` is `fingerprint` or `restore`. A restore approves no new fingerprint."""
    binding = tx.directory.binding(account)
    if cause == "fingerprint" or not (binding.suspended and binding.suspension != cause):
        tx.update(schema.binding, {"id": binding.id}, suspension=cause)
        tx.new_epoch()
    change(tx, account, "suspend", KINDS, [EVERY])
