"""Weighs a message for each bot that can see it: admission, then causation, then attention."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from botpost.policy import Wake
from botpost.statemachines import waking
from botpost.statemachines.content import Content
from botpost.store import schema
from botpost.store.commands import attention, causation, chains
from botpost.store.commands.chains import Linked
from botpost.store.directory import Actor, Binding, Channel
from botpost.store.records import Attention, EventRow
from botpost.store.statements import param
from botpost.store.transaction import Tx

event = schema.event.c

Suppressed = dict[str, str]

_SETTING = {"human-dm": "direct", "bot-dm": "direct"}
"""Reasons whose Wake Policy setting has another name."""

_SUPPRESSIONS = {
    "hop-limit": ("limited", "hop-limit"),
    "wake-limit": ("limited", "wake-limit"),
    "already-delivered": ("context", "already-delivered"),
    "joined": ("join", "already-delivered"),
}
"""For each outcome of causation: what attention is told, and what the sender is."""


class Reader(NamedTuple):
    bot: Actor
    conversation: int
    thread: str
    place: tuple[str | None, str]
    subscription: str
    addressed: list[str]
    live: bool = True
    context: bool = False


def weigh(tx: Tx, message: Linked, reader: Reader, *, fresh: bool) -> str | None:
    """Returns why causation kept the bot from waking, if it did."""
    bot, original = reader.bot, message.original
    triggers = _triggers(tx, message, reader) if bot.triggers else {}
    own = original.actor == bot.id and original.kind != "report"
    step = tx.decide(
        "admission.consider",
        reader="author" if own else "other" if bot.active else "inactive",
        delivery="live" if reader.live else "history",
        addressed="yes" if reader.addressed else "no",
        subscription=reader.subscription,
        trigger="matched" if triggers else "none",
        context="on" if reader.context else "off",
    )
    row = None if fresh else tx.load(Attention, message=original.id, bot=bot.id)
    row = row or Attention(
        message=original.id,
        bot=bot.id,
        conversation=reader.conversation,
        thread=reader.thread,
        state=tx.initial("attention"),
    )
    admission, suppressed = step.outcome, None
    grounds = attention.Grounds(step.code, [], False)
    if admission == "admit":
        modes = _wake_modes(reader) | triggers
        mode = waking.strongest(modes.values())
        grounds.reasons, grounds.digest = list(modes), mode == "digest"
        delivery = causation.deliver(tx, message, row)
        admission = "file" if mode == "never" else "wake"
        if delivery.outcome in _SUPPRESSIONS:
            admission, suppressed = _SUPPRESSIONS[delivery.outcome]
            grounds.decided_by = delivery.code
    if admission in ("wake", "join") and may_be_answered(tx, original):
        admission = "doubt"
    attention.fire(tx, row, "offer", grounds, admission=admission, source=message.standing)
    return suppressed


def may_be_answered(tx: Tx, original: EventRow) -> bool:
    """Whether the store that a backup replaced may have answered a provider's message."""
    directory = tx.directory
    if not directory.restored or original.provenance == "local":
        return False
    place = chains.place(tx, original.conversation)
    owner = directory.owners.get(place.account)
    suspended = owner is not None and owner.reception(place.name) == "restored"
    return suspended or directory.may_be_replay(original.sent_at)


def _wake_modes(reader: Reader) -> dict[str, Wake]:
    reasons = [] if reader.subscription == "none" else reader.addressed
    if reader.subscription == "all":
        reasons = [*reasons, "subscription"]
    policy = reader.bot.wake_policy
    return {reason: getattr(policy, _SETTING.get(reason, reason)) for reason in reasons}


def _triggers(tx: Tx, message: Linked, reader: Reader) -> dict[str, Wake]:
    sender, text = message.original.sender, chains.event(tx, message.head).content.text
    return {
        f"trigger:{trigger.name}": trigger.wake
        for trigger in reader.bot.triggers
        if waking.matches(trigger, reader.place, sender, text)
    }


def addressing(tx: Tx, binding: Binding, message: Linked) -> list[str]:
    """How a provider's message, as first written, addresses the account's bot."""
    original, found = message.original, []
    if original.direct:
        found.append("bot-dm" if original.from_bot else "human-dm")
    if original.mentions and binding.self_id in original.content.mentioned():
        found.append("mention")
    if original.reply_to:
        echo = tx.get(schema.echo, conversation=original.conversation, native_id=original.reply_to)
        if echo and echo.part:
            found.append("reply")
    return found


def _live_mentions() -> Any:
    return sa.select(event.mentions).where(
        standing_edits(("edit", "copy")), event.provenance == "live", event.mentions.is_not(None)
    )


def standing_edits(kinds: Collection[str]) -> sa.ColumnElement[bool]:
    """The author's edits of one chain that were not withdrawn."""
    recall = schema.event.alias("recall").c
    withdrawn = sa.exists().where(
        recall.conversation == event.conversation,
        recall.native_id == event.revision_id,
        recall.digest.is_not(None),
        recall.kind == "retraction",
    )
    return sa.and_(
        event.conversation == param("conversation"),
        event.native_id == param("native_id"),
        schema.BESIDE_CHAIN,
        schema.one_of(event.kind, *kinds),
        event.sender == param("author"),
        ~withdrawn,
    )


def mention_is_new(binding: Binding, message: Linked) -> bool:
    """Whether an edit that mentions the bot adds that. An edited copy hides what came first."""
    original = message.original
    return original.marked or binding.self_id not in original.content.mentioned()


def _mentioned_by_edit(tx: Tx, binding: Binding, message: Linked) -> bool:
    if not mention_is_new(binding, message):
        return False
    chain = message.chain
    key = {"conversation": chain.conversation, "native_id": chain.native_id}
    edits = tx.all(_live_mentions, author=message.original.sender, **key)
    return any(binding.self_id in Content("", edit.mentions).mentioned() for edit in edits)


def external(
    tx: Tx,
    binding: Binding,
    name: str,
    message: Linked,
    *,
    fresh: bool = False,
    also: Sequence[str] = (),
) -> None:
    """Weigh a message of the provider's conversation `name` for the bound bot.

    `also` says how a live edit or a live copy of it addresses the bot.
    """
    original, chain, channel = message.original, message.chain, binding.channel
    addressed = addressing(tx, binding, message) if chain.live else []
    addressed += also
    if "mention" not in also and chain.heads and _mentioned_by_edit(tx, binding, message):
        addressed.append("mention")
    reader = Reader(
        binding.bot,
        original.conversation,
        original.thread or "",
        (binding.name, name),
        channel.members.get(binding.bot.id, "none") if channel else "mentions",
        addressed,
        bool(chain.live or addressed),
        binding.context,
    )
    weigh(tx, message, reader, fresh=fresh)


def place(
    tx: Tx,
    channel: Channel,
    message: Linked,
    *,
    fresh: bool,
    replied_to: int | None = None,
    skip: Actor | None = None,
) -> Suppressed:
    """Show a message in a Channel, and weigh it for the member bots."""
    tx.reach()
    original, suppressed = message.original, {}
    key = {"channel": channel.id, "message": original.id}
    if fresh or not tx.get(schema.placement, **key):
        tx.add(schema.placement, key)
    # A provider's mentions are native ids, which name no local actor.
    mentioned = original.content.mentioned() if original.conversation == channel.id else ()
    for member, subscription in channel.members.items():
        bot = tx.directory.actors[member]
        if bot.kind == "bot" and bot is not skip:
            addressed = ["mention"] * (bot.name in mentioned) + ["reply"] * (bot.id == replied_to)
            reader = Reader(bot, channel.id, "", (None, channel.name), subscription, addressed)
            if reason := weigh(tx, message, reader, fresh=fresh):
                suppressed[bot.name] = reason
    return suppressed


def bridged(
    tx: Tx, binding: Binding, name: str, message: Linked, *, fresh: bool, also: Sequence[str] = ()
) -> None:
    """Weigh a provider's message for the bound bot, and for the Bridge's Channel if it has one."""
    external(tx, binding, name, message, fresh=fresh, also=also)
    if binding.channel and message.chain.live:
        place(tx, binding.channel, message, fresh=fresh, skip=binding.bot)
