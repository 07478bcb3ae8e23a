"""Stored rules and journal rows, as an operator reads them."""

from typing import Any

import sqlalchemy as sa

from botpost.findings import Entry
from botpost.store import schema
from botpost.store.queries.lookup import account_name
from botpost.store.queries.sends import rule_name
from botpost.store.statements import Row, param
from botpost.store.transaction import SqlTx

HOST = "host"
"""The name under which the host's own handle acts."""

journal = schema.journal.c


def why(tx: SqlTx, code: int) -> str:
    """The rule's own reason, or else what its refusal or the state that it leads to means."""
    name = rule_name(tx, code)
    rule = tx.spec.rules.get(name)
    if rule is None:
        return ""
    table = tx.spec.tables[name.partition(".")[0]]
    return (
        rule.why
        or (table.refusals | table.reasons).get(rule.refuse or rule.reason or "")
        or table.states.get(rule.to or "", "")
    )


def entry(tx: SqlTx, at: float, about: str, id: int | None, code: int | None, **rest: Any) -> Entry:
    if code is None:
        return Entry(at, about, id, **rest)
    name = rule_name(tx, code)
    clauses = tuple(tx.spec.rules[name].cite) if name in tx.spec.rules else ()
    return Entry(at, about, id, rule=name, clauses=clauses, why=why(tx, code), **rest)


def noted(tx: SqlTx, row: Row) -> Entry:
    return entry(
        tx,
        row.at,
        "attention" if row.bot else row.kind,
        None if row.kind == "authority" else row.subject,
        row.rule,
        detail=row.detail or "",
        bot=tx.directory.actors[row.bot].name if row.bot else None,
        operator=None if row.operator == HOST else row.operator,
    )


def rejected(tx: SqlTx, row: Row) -> Entry:
    detail = f"{account_name(tx, row.account)}/{row.conversation}/{row.native_id}: {row.reason}"
    return entry(tx, row.at, "rejection", None, row.rule, detail=detail)


def _acts() -> Any:
    by_somebody = sa.or_(journal.operator != HOST, journal.kind == "authority")
    by_somebody |= journal.detail == "purged"
    latest = journal.id.desc()
    return schema.journal.select().where(by_somebody).order_by(latest).limit(param("limit"))


def audit(tx: SqlTx, limit: int) -> list[Entry]:
    return [noted(tx, row) for row in reversed(tx.all(_acts, limit=limit))]


def _latest_rejections() -> Any:
    return schema.rejection.select().order_by(schema.rejection.c.at.desc()).limit(param("limit"))


def rejections(tx: SqlTx, limit: int) -> list[Entry]:
    return [rejected(tx, row) for row in reversed(tx.all(_latest_rejections, limit=limit))]
