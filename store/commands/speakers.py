"""Who is acting. A handle holds only a name or a ticket; the role comes from the store."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from botpost.statemachines import causes
from botpost.statemachines.causes import Cause
from botpost.store import schema
from botpost.store.commands import causation, links, turns
from botpost.store.commands.links import Lead
from botpost.store.commands.turns import Ticket
from botpost.store.directory import Actor, Channel, not_found
from botpost.store.records import TurnRow
from botpost.store.statements import Row, param
from botpost.store.transaction import Tx


class Named(NamedTuple):
    kind: str
    """`human`, `system` or `session`."""
    name: str


Who = Named | Ticket


class Speaker(NamedTuple):
    actor: Actor
    role: str
    turn: TurnRow | None = None
    session: Row | None = None

    @property
    def activity(self) -> str:
        return "active" if self.actor.active else "inactive"


def resolve(tx: Tx, who: Who) -> Speaker:
    if isinstance(who, Ticket):
        turn = turns.act(tx, who)
        return Speaker(tx.directory.actors[turn.bot], "orchestrator", turn)
    if who.kind != "session":
        return Speaker(tx.directory.actor(who.name, who.kind), who.kind)
    session = tx.get(schema.session, name=who.name)
    if session is None:
        raise not_found("session", who.name)
    return Speaker(tx.directory.actors[session.bot], session.role, None, session)


def role(tx: Tx, who: Who) -> str:
    return resolve(tx, who).role


def orchestrator(tx: Tx, who: Who) -> Speaker:
    speaker = resolve(tx, who)
    tx.allow("access.orchestrate", role=speaker.role)
    return speaker


def channel(tx: Tx, speaker: Speaker, name: str, action: str) -> Channel:
    """The Channel, if the speaker may `read` or `send` there."""
    found = tx.directory.channels_by_name.get(name)
    granted = speaker.session.channels if speaker.session else None
    member = found and speaker.actor.id in found.members
    member = member and (granted is None or name in json.loads(granted))
    facts = {"role": speaker.role, "actor": speaker.activity, "member": "yes" if member else "no"}
    step = tx.decide(f"access.{action}", **facts)
    if step.refusal:
        raise step.refused(channel=name)
    if found is None:
        raise not_found("channel", name)
    return found


def _live_turns() -> Any:
    return schema.turn.select().where(schema.TURN_IS_LIVE, schema.turn.c.bot == param("bot"))


def _latest_turn(*conditions: Any) -> Any:
    column = schema.turn.c
    mine = schema.turn.select().where(column.bot == param("bot"), *conditions)
    return mine.order_by(column.id.desc()).limit(1)


def _latest_there() -> Any:
    return _latest_turn(schema.turn.c.conversation == param("conversation"))


def _latest_relayed() -> Any:
    return _latest_turn(schema.turn.c.relayed == 1)


def trace(tx: Tx, speaker: Speaker, conversation: int, mentions: Sequence[str] = ()) -> Cause:
    """The cause of what a speaker now says in a conversation. `mentions` names local bots."""
    if speaker.actor.kind != "bot":
        return causation.trace(tx, "person")
    # A bot that speaks through its Session during a turn cannot shed that turn's cause.
    live: Sequence[TurnRow] = [speaker.turn] if speaker.turn else []
    live = live or [TurnRow.of(row) for row in tx.all(_live_turns, bot=speaker.actor.id)]
    known = [turns.cause(tx, turn) for turn in live]
    recent = [] if speaker.turn else _recent_causes(tx, speaker.actor, conversation, mentions)
    parent = causes.deepest([*known, *recent]) if known or recent else None
    return causation.trace(tx, "bot", parent, inferred=parent not in known)


def _recent_causes(tx: Tx, bot: Actor, conversation: int, mentions: Sequence[str]) -> list[Cause]:
    """Those of its latest turn there, and of the latest that a bot began, wherever that was."""
    rows = tx.all(_latest_there, bot=bot.id, conversation=conversation)
    rows += tx.all(_latest_relayed, bot=bot.id)
    leads = [
        Lead(
            turns.cause(tx, turn), turn.conversation, max(i.message for i in turns.items(tx, turn))
        )
        for turn in map(TurnRow.of, rows)
        if tx.now - turn.moved_at <= tx.policy.inference_seconds
    ]
    named = filter(None, map(tx.directory.actors_by_name.get, mentions))
    return list(links.unbroken(tx, leads, {bot.id, *(actor.id for actor in named)}))
