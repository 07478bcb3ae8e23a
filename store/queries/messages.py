"""Reading messages: one by its id, a Channel, and a bot's Inbox."""

from typing import Any

import sqlalchemy as sa

from botpost.results import ChannelPage, InboxItem, Shown
from botpost.statemachines import chains, speakers, turns
from botpost.statemachines.chains import Linked
from botpost.statemachines.directory import not_found
from botpost.statemachines.records import Attention, Chain
from botpost.statemachines.run import Tx
from botpost.statemachines.speakers import Who
from botpost.store import schema
from botpost.store.statements import param
from botpost.store.transaction import SqlTx

column = schema.attention.c


def _shown(tx: Tx, chain: Chain) -> Shown:
    if chain.message is None:
        return Shown("purged" if chain.state == "purged" else "unresolved", None)
    message = Linked(chains.event(tx, chain.message), chain)
    rivals = chains.heads(chain) if chain.state == "conflict" else ()
    return Shown(
        chain.state,
        chain.message,
        message.source(tx) if chain.state == "current" else None,
        tuple(message.source(tx, head.event) for head in rivals),
    )


def show(tx: Tx, message: int) -> Shown:
    return _shown(tx, chains.linked(tx, message).chain)


def show_native(tx: SqlTx, account: str, name: str, native_id: str) -> Shown:
    conversation = chains.find_conversation(tx, tx.directory.binding(account).account, name) or 0
    chain = chains.load(tx, conversation, native_id)
    if chain.saved is None and not tx.lookup(
        schema.echo, conversation=conversation, native_id=native_id
    ):
        raise not_found("message", native_id)
    return _shown(tx, chain)


def _placed() -> Any:
    placement = schema.placement.c
    return sa.select(placement.id, placement.message).where(placement.channel == param("channel"))


def _placed_after() -> Any:
    position = schema.placement.c.id
    return _placed().where(position > param("after")).order_by(position).limit(param("limit"))


def _placed_last() -> Any:
    return _placed().order_by(schema.placement.c.id.desc()).limit(param("limit"))


def read_channel(
    tx: SqlTx, who: Who, name: str, after: int | None, limit: int, private: bool = False
) -> ChannelPage:
    """With `private`, a turn or Assignment elsewhere is not shown what other conversations say."""
    speaker = speakers.resolve(tx, who)
    channel = speakers.channel(tx, speaker, name, "read").id
    if after is None:
        rows = tx.all(_placed_last, channel=channel, limit=limit)[::-1]
    else:
        rows = tx.all(_placed_after, channel=channel, after=after, limit=limit)
    messages = [chains.linked(tx, row.message) for row in rows]
    assigned = speaker.session and speaker.session.turn
    turn = turns.load(tx, assigned) if assigned else speaker.turn
    if private and turn and turn.conversation != channel:
        visible = channel, turn.conversation
        messages = [message for message in messages if message.original.conversation in visible]
    current = tuple(message.source(tx) for message in messages if message.standing == "current")
    return ChannelPage(current, rows[-1].id if rows else after or 0)


def _there(private: bool) -> list[Any]:
    return [column.conversation == param("conversation")] * private


def _waiting(private: bool) -> Any:
    wakeup = schema.wakeup.c
    inbox = [column[name] == wakeup[name] for name in ("conversation", "bot", "thread")]
    return (
        schema.attention.select()
        .join(schema.wakeup, sa.and_(*inbox))
        .where(schema.IS_WAITING, wakeup.bot == param("bot"), *_there(private))
        .order_by(wakeup.message)
        .limit(param("limit"))
    )


def _filed(private: bool) -> Any:
    return (
        schema.attention.select()
        .where(column.state == "filed", column.bot == param("bot"), *_there(private))
        .order_by(column.message.desc())
        .limit(param("limit"))
    )


def inbox(tx: SqlTx, who: Who, limit: int, private: bool = False) -> list[InboxItem]:
    """What waits for a turn, and then the newest of what was admitted without waking.

    With `private`, a turn is shown only that of its own conversation.
    """
    speaker = speakers.orchestrator(tx, who)
    bot, items = speaker.actor.id, []
    given = {"bot": bot, "limit": limit, "conversation": speaker.turn and speaker.turn.conversation}
    for row in (*tx.all((_waiting, private), **given), *tx.all((_filed, private), **given)):
        conversation = chains.place(tx, row.conversation)
        message = chains.linked(tx, row.message)
        if message.standing == "current" and tx.directory.may_answer(bot, conversation):
            binding = tx.directory.voices.get((conversation.account, bot))
            source = message.source(tx, reasons=Attention.of(row._asdict()).why)
            account = binding.name if binding else None
            items.append(InboxItem(row.state, account, conversation.name, source))
    return items[:limit]
