"""Which chain a bot's message continues (rulings 27 and 29)."""

from collections.abc import Collection, Iterable

from botpost.conformance.oracle.world import Bot, Cause, Message, Part, Place, Turn, World

ADDRESSED = {"human-dm", "bot-dm", "mention", "reply", "report"}


def deepest(sources: Iterable[Message]) -> Message | None:
    return max(sources, key=lambda source: (source.cause.hop, source.number), default=None)


def _interrupted(
    place: Place, since: int, ours: Collection[str], theirs: str | None = None
) -> bool:
    """Whether a Human has addressed one of these bots there. Other talk resets nothing."""
    for said in place.messages.values():
        if said.number > since and said.came in ("live", "local") and not said.is_bots:
            parent = place.messages.get(said.reply_to or "")
            if (
                any(item.reasons & ADDRESSED for bot, item in said.attention.items() if bot in ours)
                or (said.chain.original and theirs in said.chain.original.mentions)
                or (theirs and parent and parent.chain.author == theirs)
            ):
                return True
    return False


def shows(w: World, place: Place, part: Part) -> None:
    place.outputs[part.cause.hop] = part, w.now, w.stored


def foreign(w: World, message: Message, bot: Bot) -> Cause:
    place, sender, soon = message.place, message.chain.author, w.policy.inference_seconds
    echo, parent = (
        place.echoes.get(message.reply_to or ""),
        place.messages.get(message.reply_to or ""),
    )
    replied = (echo and echo.part) or (parent if parent and parent.bot else None)
    followed = [(part, since) for part, at, since in place.outputs.values() if w.now - at <= soon]
    if message.reply_to and message.reply_to == message.thread:
        answers = [
            (send.parts[0], send.parts[0].number)
            for send in w.sends
            for source in send.sources
            if (source.place, source.reply_to, source.chain.author)
            == (place, message.thread, sender)
            and send.attempts
        ]
        followed += answers[-1:]
    elif replied:
        followed = [pair for pair in followed if pair[0].cause.root == replied.cause.root]
    causes: list[Part | Message] = [replied] if replied else []
    causes += [
        part for part, since in followed if not _interrupted(place, since, [bot.name], sender)
    ]
    if not causes:
        return Cause(message.number)
    root, hop, _ = max(causes, key=lambda output: (output.cause.hop, output.number)).cause
    return Cause(root, hop + 1, "inferred")


def own(
    w: World, bot: Bot, turn: Turn | None, place: Place, number: int, to: Collection[str] = ()
) -> Cause:
    """Speaking outside its turn frees a bot neither of that turn's cause, nor of a recent one's."""
    mine = [] if turn else [t for t in w.turns if t.inbox.bot is bot]
    certain = [s for t in ([turn] if turn else mine) if t.state == "running" for s in t.sources]
    latest = [t for t in mine if t.inbox.place is place][-1:] + [t for t in mine if t.relayed][-8:]
    recent = [
        source
        for t in latest
        for source in t.sources
        if w.now - t.moved <= w.policy.inference_seconds
        and not _interrupted(t.inbox.place, max(s.number for s in t.sources), [bot.name, *to])
    ]
    parent = deepest([*certain, *recent])
    root, hop, _ = parent.cause if parent else Cause(number)
    return Cause(root, hop + 1, "inferred" if parent and parent not in certain else "output")
