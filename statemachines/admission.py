"""Offers a message to each bot that can see it: admission, causation, offer, then attention."""

from collections.abc import Sequence
from typing import NamedTuple

from botpost.policy import Wake
from botpost.statemachines import attention, causation, chains, waking
from botpost.statemachines.chains import Linked
from botpost.statemachines.directory import Actor, Binding, Channel
from botpost.statemachines.records import Attention, EventRow, Placement
from botpost.statemachines.run import Tx

Suppressed = dict[str, str]

_SETTING = {"human-dm": "direct", "bot-dm": "direct"}
"""Reasons whose Wake Policy setting has another name."""


class Reader(NamedTuple):
    bot: Actor
    conversation: int
    thread: str
    place: tuple[str | None, str]
    subscription: str
    addressed: list[str]
    live: bool = True
    context: bool = False


def admit(tx: Tx, message: Linked, reader: Reader, *, fresh: bool) -> str | None:
    """Returns why causation kept the bot from waking, if it did."""
    bot, original = reader.bot, message.original
    triggers = _triggers(tx, message, reader) if bot.triggers else {}
    own = original.actor == bot.id and original.kind != "report"
    step = tx.fire(
        "admission.consider",
        reader="author" if own else "other" if bot.active else "inactive",
        delivery="live" if reader.live else "history",
        addressed="yes" if reader.addressed else "no",
        subscription=reader.subscription,
        trigger="matched" if triggers else "none",
        context="on" if reader.context else "off",
    )
    row = (None if fresh else tx.get(Attention, original.id, bot.id)) or Attention(
        message=original.id,
        bot=bot.id,
        conversation=reader.conversation,
        thread=reader.thread,
        state=tx.initial("attention"),
    )
    grounds, mode, delivery = attention.Grounds(step.code, [], False), None, None
    if step.means("admit"):
        modes = _wake_modes(reader) | triggers
        mode = waking.strongest(modes.values())
        grounds.reasons, grounds.digest = list(modes), mode == "digest"
        delivery = causation.deliver(tx, message, row)
    offer = tx.fire(
        "offer.decide",
        admission=step.outcome,
        causation=delivery.outcome if delivery else "unasked",
        wake="never" if mode == "never" else "sometime",
        replay="possible" if may_be_answered(tx, original) else "no",
    )
    if offer.reason and delivery:
        grounds.decided_by = delivery.code
    attention.fire(tx, row, "offer", grounds, admission=offer.outcome, source=message.standing)
    return offer.reason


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
    if chains.output_named(tx, original.conversation, original.reply_to):
        found.append("reply")
    return found


def mention_is_new(binding: Binding, message: Linked) -> bool:
    """Whether an edit that mentions the bot adds that. An edited copy hides what came first."""
    original = message.original
    return original.marked or binding.self_id not in original.content.mentioned()


def _mentioned_by_edit(tx: Tx, binding: Binding, message: Linked) -> bool:
    if not mention_is_new(binding, message):
        return False
    edits = chains.standing_events(tx, message.chain, message.original.sender, "edit", "copy")
    return any(e.provenance == "live" and binding.self_id in e.content.mentioned() for e in edits)


def external(
    tx: Tx,
    binding: Binding,
    name: str,
    message: Linked,
    *,
    fresh: bool = False,
    also: Sequence[str] = (),
) -> None:
    """Offer a message of the provider's conversation `name` to the bound bot.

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
    admit(tx, message, reader, fresh=fresh)


def place(
    tx: Tx,
    channel: Channel,
    message: Linked,
    *,
    fresh: bool,
    replied_to: int | None = None,
    skip: Actor | None = None,
) -> Suppressed:
    """Show a message in a Channel, and offer it to the member bots."""
    original, suppressed = message.original, {}
    if fresh or not tx.get(Placement, original.id, channel.id):
        tx.add(Placement(channel=channel.id, message=original.id))
    # A provider's mentions are native ids, which name no local actor.
    mentioned = original.content.mentioned() if original.conversation == channel.id else ()
    for member, subscription in channel.members.items():
        bot = tx.directory.actors[member]
        if bot.kind == "bot" and bot is not skip:
            addressed = ["mention"] * (bot.name in mentioned) + ["reply"] * (bot.id == replied_to)
            reader = Reader(bot, channel.id, "", (None, channel.name), subscription, addressed)
            if reason := admit(tx, message, reader, fresh=fresh):
                suppressed[bot.name] = reason
    return suppressed


def bridged(
    tx: Tx, binding: Binding, name: str, message: Linked, *, fresh: bool, also: Sequence[str] = ()
) -> None:
    """Offer a provider's message to the bound bot, and to the Bridge's Channel if it has one."""
    external(tx, binding, name, message, fresh=fresh, also=also)
    if binding.channel and message.chain.live:
        place(tx, binding.channel, message, fresh=fresh, skip=binding.bot)
