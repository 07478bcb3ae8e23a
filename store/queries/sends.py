"""Reading the outbox."""

from typing import Any

from botpost.results import Receipt, Send
from botpost.statemachines import chains, outbox
from botpost.store import schema
from botpost.store.statements import Row, param
from botpost.store.transaction import SqlTx


def rule_name(tx: SqlTx, code: int) -> str:
    """A rule that the spec no longer has keeps its name in the store."""
    return tx.spec.names.get(code) or str(tx.one(schema.rule, code=code).name)


def _receipt(part: Row) -> Receipt:
    if part.native_id:
        return Receipt("native", part.native_id, part.server_id)
    return Receipt("client-acknowledgement", part.acknowledgement, part.server_id)


def send(tx: SqlTx, send_id: int) -> Send:
    found = outbox.load(tx, send_id)
    intent, parts = found.intent, tx.rows(schema.part, intent=send_id)
    return Send(
        id=intent.id,
        state=intent.state,
        rule=rule_name(tx, intent.rule),
        reason=intent.reason,
        bot=tx.directory.actors[intent.bot].name,
        account=found.binding.name if found.binding else None,
        conversation=found.conversation.name,
        sources=tuple(source.message for source in found.sources),
        slot=intent.slot,
        text="".join(chains.event(tx, part.id).content.text for part in parts),
        keys=tuple(part.key for part in parts),
        attempts=intent.attempts,
        receipts=tuple(_receipt(part) for part in parts if part.native_id or part.acknowledgement),
    )


def _sends_after() -> Any:
    sends = schema.intent.c.id
    return (
        schema.intent.select().where(sends > param("after")).order_by(sends).limit(param("limit"))
    )


def page(tx: SqlTx, after: int, limit: int) -> list[Send]:
    return [send(tx, row.id) for row in tx.all(_sends_after, after=after, limit=limit)]
