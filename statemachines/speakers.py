"""Who is acting. A handle holds only a name or a ticket; the role comes from the store."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from botpost.statemachines import causation, causes, indexes, links, turns
from botpost.statemachines.causes import Cause
from botpost.statemachines.directory import Actor, Channel, not_found
from botpost.statemachines.links import Lead
from botpost.statemachines.records import SessionRow, TurnRow
from botpost.statemachines.run import Tx
from botpost.statemachines.turns import Ticket

_RELAYED_TURNS = 8


class Named(NamedTuple):
    kind: str
    """`human`, `system` or `session`."""
    name: str


Who = Named | Ticket


class Speaker(NamedTuple):
    actor: Actor
    role: str
    turn: TurnRow | None = None
    session: SessionRow | None = None

    @property
    def activity(self) -> str:
        return "active" if self.actor.active else "inactive"


def resolve(tx: Tx, who: Who) -> Speaker:
    if isinstance(who, Ticket):
        turn = turns.act(tx, who)
        return Speaker(tx.directory.actors[turn.bot], "orchestrator", turn)
    if who.kind != "session":
        return Speaker(tx.directory.actor(who.name, who.kind), who.kind)
    session = tx.get(SessionRow, who.name)
    if session is None:
        raise not_found("session", who.name)
    return Speaker(tx.directory.actors[session.bot], session.role, None, session)


def role(tx: Tx, who: Who) -> str:
    return resolve(tx, who).role


def orchestrator(tx: Tx, who: Who) -> Speaker:
    speaker = resolve(tx, who)
    tx.fire("access.orchestrate", role=speaker.role)
    return speaker


def channel(tx: Tx, speaker: Speaker, name: str, action: str) -> Channel:
    """The Channel, if the speaker may `read` or `send` there."""
    found = tx.directory.channels_by_name.get(name)
    granted = speaker.session.channels if speaker.session else None
    member = found and speaker.actor.id in found.members
    member = member and (granted is None or name in json.loads(granted))
    facts = {"role": speaker.role, "actor": speaker.activity, "member": "yes" if member else "no"}
    tx.fire(f"access.{action}", details={"channel": name}, **facts)
    if found is None:
        raise not_found("channel", name)
    return found


def trace(tx: Tx, speaker: Speaker, conversation: int, mentions: Sequence[str] = ()) -> Cause:
    """The cause of what a speaker now says in a conversation. `mentions` names local bots."""
    if speaker.actor.kind != "bot":
        return causation.trace(tx, "person")
    # A bot that speaks through its Session during a turn cannot shed that turn's cause.
    live = [speaker.turn] if speaker.turn else tx.find(indexes.RUNNING_TURNS_OF, speaker.actor.id)
    known = [turns.cause(tx, turn) for turn in live]
    recent = [] if speaker.turn else _recent_causes(tx, speaker.actor, conversation, mentions)
    parent = causes.deepest([*known, *recent]) if known or recent else None
    return causation.trace(tx, "bot", parent, inferred=parent not in known)


def _recent_causes(tx: Tx, bot: Actor, conversation: int, mentions: Sequence[str]) -> list[Cause]:
    """Those of its latest turn there, and of the latest that local bots began anywhere."""
    there = tx.first(indexes.LATEST_TURN, conversation, bot.id)
    relayed = tx.find(indexes.RELAYED_TURNS, bot.id, limit=_RELAYED_TURNS)
    leads = [
        Lead(
            turns.cause(tx, turn), turn.conversation, max(i.message for i in turns.items(tx, turn))
        )
        for turn in filter(None, (there, *relayed))
        if tx.now - turn.moved_at <= tx.policy.inference_seconds
    ]
    named = filter(None, map(tx.directory.actors_by_name.get, mentions))
    return list(links.unbroken(tx, leads, {bot.id, *(actor.id for actor in named)}))
