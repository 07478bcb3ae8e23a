"""What a process does to a store before anything else."""

from botpost.policy import Policy
from botpost.store import schema
from botpost.store.commands import backups, setup
from botpost.store.transaction import Tx


def _unnamed_rules(tx: Tx) -> set[int]:
    return tx.spec.names.keys() - {row.code for row in tx.rows(schema.rule)}


def is_due(tx: Tx, policy: Policy | None) -> bool:
    return bool(_unnamed_rules(tx)) or backups.is_backup(tx) or policy not in (None, tx.policy)


def begin_use(tx: Tx, policy: Policy | None) -> None:
    for code in _unnamed_rules(tx):
        tx.add(schema.rule, {"code": code, "name": tx.spec.names[code]})
    tx.operator = "restore"
    backups.open_backup(tx)
    if policy is not None and policy != tx.policy:
        tx.operator = "host"
        setup.set_policy(tx, policy)
