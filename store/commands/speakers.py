"""Who is acting. A handle holds only a name or a ticket; the role comes from the store."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from botpost.statemachines import causes
from botpost.statemachines.causes import Cause
from botpost.store import schema
from botpost.store.commands import turns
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


def parent(tx: Tx, speaker: Speaker) -> Cause | None:
    """A bot that speaks through its Session during a turn cannot shed that turn's cause."""
    if speaker.actor.kind != "bot":
        return None
    live: Sequence[TurnRow] = [speaker.turn] if speaker.turn else []
    live = live or [TurnRow.of(row) for row in tx.all(_live_turns, bot=speaker.actor.id)]
    return causes.deepest(turns.cause(tx, turn) for turn in live) if live else None
