"""Runs the grant machine."""

from collections.abc import Sequence

from botpost.statemachines import indexes
from botpost.statemachines.content import check_id
from botpost.statemachines.directory import EVERY, Binding
from botpost.statemachines.records import BindingRow, GrantRow
from botpost.statemachines.run import Machine, Tx

KINDS = ("receive", "post")
_COVERS = {"revoked": "halted", "suspended": "suspended", "barred": "barred"}

machine: Machine[GrantRow] = Machine("grant")


@machine.effect
def new_revision(tx: Tx, grant: GrantRow) -> None:
    grant.revision = tx.epoch + 1


def binding_named(tx: Tx, account: str) -> Binding:
    return tx.directory.binding(check_id(tx.policy, "account", account))


def _fire(tx: Tx, binding: Binding, grant: GrantRow, event: str, cover: str) -> bool:
    step = tx.fire(f"grant.{event}", grant, cover=cover)
    if step.acts:
        detail = f"{binding.name}: {grant.kind} in {grant.conversation}"
        tx.note("authority", binding.id, step, detail=detail)
    return step.acts


def change(
    tx: Tx, account: str, event: str, kinds: Sequence[str], conversations: Sequence[str]
) -> None:
    """`grant`, `revoke`, `suspend` or `restore`. But for `grant`, `*` reaches every Grant."""
    binding, changed = binding_named(tx, account), False
    stored = tx.find(indexes.GRANTS, binding.id)
    for kind in kinds:
        names = {check_id(tx.policy, "conversations", name) for name in conversations}
        if EVERY in names and event != "grant":
            names |= {grant.conversation for grant in stored if grant.kind == kind}
        tx.stored.preload(GrantRow, [(binding.id, kind, name) for name in names])
        # `*` goes first, because it is the cover of the others.
        for name in sorted(names, key=lambda name: (name != EVERY, name)):
            cover = None if name == EVERY else tx.get(GrantRow, binding.id, kind, EVERY)
            covered = _COVERS.get(cover.state, "open") if cover else "open"
            grant = tx.load(GrantRow, "grant", binding.id, kind, name)
            changed |= _fire(tx, binding, grant, event, covered)
    if changed:
        tx.new_epoch()


def suspend(tx: Tx, account: str, cause: str) -> None:
    """`cause` is `fingerprint` or `restore`. A restore approves no new fingerprint."""
    binding = tx.directory.binding(account)
    if cause == "fingerprint" or not (binding.suspended and binding.suspension != cause):
        tx.require(BindingRow, binding.id).suspension = cause
        tx.new_epoch()
    change(tx, account, "suspend", KINDS, [EVERY])


def restore_suspended(tx: Tx, account: str) -> None:
    """Unlike a restore of `*`, this leaves revoked what an operator revoked."""
    binding = binding_named(tx, account)
    suspended = [row for row in tx.find(indexes.GRANTS, binding.id) if row.state == "suspended"]
    for grant in suspended:
        _fire(tx, binding, grant, "restore", "halted")
    if suspended:
        tx.new_epoch()
