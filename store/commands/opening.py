"""What a process does to a store before anything else."""

from botpost.policy import Policy
from botpost.statemachines import restoring
from botpost.statemachines.records import RuleName
from botpost.store import schema
from botpost.store.commands import setup
from botpost.store.engines.sqlite_files import PAUSED_AS_BACKUP
from botpost.store.transaction import SqlTx


def _unnamed_rules(tx: SqlTx) -> set[int]:
    return tx.spec.names.keys() - {row.code for row in tx.rows(schema.rule)}


def _is_backup(tx: SqlTx) -> bool:
    return bool(tx.one(schema.store, id=1).paused == PAUSED_AS_BACKUP)


def is_due(tx: SqlTx, policy: Policy | None) -> bool:
    return bool(_unnamed_rules(tx)) or _is_backup(tx) or policy not in (None, tx.policy)


def begin_use(tx: SqlTx, policy: Policy | None) -> None:
    for code in _unnamed_rules(tx):
        tx.append(RuleName, {"code": code, "name": tx.spec.names[code]})
    tx.operator = "restore"
    if _is_backup(tx):  # however it was put in place
        restoring.assume_restored(tx)
    if policy is not None and policy != tx.policy:
        tx.operator = "host"
        setup.set_policy(tx, policy)
