"""Who is woken, when, and what stops bots from waking each other (rulings 5, 6, 14, 15, 27, 28)."""

from math import inf

from botpost.conformance.oracle import authority
from botpost.conformance.oracle.world import Alarm, Attention, InboxKey, Message, Place, World

_TAKEN_UP = "held", "claimed", "answered", "amended", "left", "parked", "withdrawn"
_SETTING = {"human-dm": "direct", "bot-dm": "direct"}


def consider_inbound(w: World, message: Message) -> None:
    """For the bot whose account it came through."""
    place, chain, account = message.place, message.chain, message.place.account
    if account is None:
        return
    reasons = set()
    if message.live and message.direct:
        reasons.add("bot-dm" if message.from_bot else "human-dm")
    if message.live and (echo := place.echoes.get(message.reply_to or "")) and echo.part:
        reasons.add("reply")
    added = () if message.came_addressed else message.live_edits
    edits = (edit.content.mentions for edit in added if chain.counts(edit))
    if account.self_id in set().union(message.mentioned if message.live else (), *edits):
        reasons.add("mention")
    subscription = _subscription(account.channel, account.bot.name)
    inbox, live = InboxKey(account.bot, place, message.thread), message.live or bool(reasons)
    consider(w, message, inbox, reasons, subscription, live=live, context=account.context)


def _subscription(channel: Place | None, bot: str) -> str:
    if channel is None:
        return "mentions"
    return channel.subscriptions[bot] if bot in channel.members else "none"


def admit(w: World, message: Message) -> dict[str, str]:
    """Consider it for every bot that can see it. Returns those that causation kept from waking."""
    place, account = message.place, message.place.account
    if message.kind == "report":
        inbox = InboxKey(w.bot(message.bot), place, message.thread)
        verdicts = {inbox.bot.name: consider(w, message, inbox, {"report"}, "mentions")}
    elif place.owner is None:
        verdicts = _show_in(w, place, message)
    else:
        consider_inbound(w, message)
        bridged = account.channel if account and message.live else None
        verdicts = _show_in(w, bridged, message) if bridged else {}
    return {bot: reason for bot, reason in verdicts.items() if reason}


def _show_in(w: World, channel: Place, message: Message) -> dict[str, str | None]:
    channel.shown += [message] * (message not in channel.shown)
    answered = message.about.addressee.bot if message.about else None
    verdicts = {}
    for name, bot in w.bots.items():
        if name in channel.members and not (message.place.owner and message.place.owner.bot is bot):
            reasons = (
                {"mention"} if message.place is channel and name in message.mentioned else set()
            )
            reasons |= {"reply"} if name == answered else set()
            inbox = InboxKey(bot, channel, None)
            verdicts[name] = consider(w, message, inbox, reasons, channel.subscriptions[name])
    return verdicts


def _grounds(
    message: Message, inbox: InboxKey, reasons: set[str], subscription: str
) -> dict[str, str]:
    """Each ground for admitting it, with how promptly that wakes the bot."""
    bot, account, chain = inbox.bot, inbox.place.account, message.chain
    held = {"none": set(), "mentions": reasons, "all": reasons | {"subscription"}}[subscription]
    grounds = {reason: bot.wake.get(_SETTING.get(reason, reason), "now") for reason in held}
    where = {"conversation" if account else "channel": inbox.place.name, "sender": chain.author}
    where["account"] = account.name if account else None
    for name, trigger in bot.triggers.items():
        shown = chain.heads()[-1].content if chain.edited else chain.original
        conditions = trigger.keys() - {"name", "wake", "contains"}
        if (
            all(trigger[condition] == where.get(condition) for condition in conditions)
            and trigger.get("contains", "").casefold() in (shown.text if shown else "").casefold()
        ):
            grounds[f"trigger:{name}"] = trigger.get("wake", "now")
    return grounds


def consider(
    w: World,
    message: Message,
    inbox: InboxKey,
    reasons: set[str],
    subscription: str,
    *,
    live: bool = True,
    context: bool = False,
) -> str | None:
    """Returns why causation kept the bot from waking, if it did."""
    reads = inbox.bot.active and (message.bot != inbox.bot.name or message.kind == "report")
    grounds = _grounds(message, inbox, reasons, subscription) if reads and live else {}
    mode = min(grounds.values(), key=("now", "digest", "never").index, default=None)
    if grounds:
        verdict = _suppression(w, message, inbox) or "wake"
        verdict = "filed" if mode == "never" and verdict in ("wake", "join") else verdict
    else:
        overhears = reads and context and (subscription == "mentions" or not live)
        verdict = "context" if overhears else "ignored"
    replayed = may_be_replay(w, message)
    if not message.chain.gone:
        kept = "parked" if replayed and verdict in ("wake", "join") else verdict
        _record(w, message, inbox, kept, set(grounds), mode == "digest")
    limit = "hop-limit" if message.cause.hop > w.policy.hop_limit else "wake-limit"
    told = {"limited": limit, "join": "already-delivered", "context": "already-delivered"}
    return told.get(verdict) if grounds else None


def may_be_replay(w: World, message: Message) -> bool:
    """Ruling 35."""
    account = message.place.account
    if message.kind != "inbound":
        return False
    if account and authority.suspension(account, message.place.name) == "restore":
        return True
    return w.restored_at is not None and not (message.dated and message.at >= w.restored_at)


def _suppression(w: World, message: Message, inbox: InboxKey) -> str | None:
    (root, hop, link), key = message.cause, (message.cause.root, inbox.bot.name)
    if hop > w.policy.hop_limit or (link != "root" and w.wakes[key] >= w.policy.wakes_per_chain):
        return "limited"
    if link == "output" and key not in w.woken_by_bots:
        w.woken_by_bots.add(key)
    elif link == "output" and w.policy.wake_once_per_chain:
        since = [a.message for a in waiting(w, inbox) if a.message.number >= root]
        company = (m for m in since[: w.policy.turn_sources] if m.cause.root == root)
        shared = (not inbox.place.owner or m.chain.author == message.chain.author for m in company)
        return "join" if any(shared) else "context"
    return None


def wake_key(item: Attention) -> tuple[int, str] | None:
    """Every turn on a report or a bot's message counts, but for that on a chain's first words."""
    message = item.message
    edited = message.chain.edited and not message.chain.purged
    counts = message.is_bots and (message.cause.link != "root" or edited)
    return (message.cause.root, item.inbox.bot.name) if counts else None


def _record(
    w: World, message: Message, inbox: InboxKey, verdict: str, reasons: set[str], digest: bool
) -> None:
    """Considering a message again can only raise the attention that it has."""
    if inbox.bot.name not in message.attention:
        w.attention.append(Attention(message, inbox))
        message.attention[inbox.bot.name] = w.attention[-1]
    item = message.attention[inbox.bot.name]
    if (
        item.state in _TAKEN_UP
        or (item.state == "waiting" and verdict != "wake")
        or (item.state != "ignored" and verdict in ("context", "ignored"))
    ):
        return
    item.reasons |= reasons
    item.digest = digest
    if item.state == "waiting":
        _set_alarm(w, item)
    elif verdict == "wake":
        offer(w, item)
    elif verdict == "join":
        item.state = "waiting" if message.chain.content else "held"
    elif verdict == "context":
        as_context(w, item, "context")
    else:
        item.state, item.doubted = verdict, verdict == "parked"


def offer(w: World, item: Attention) -> None:
    """Put it before its bot, as far as the message allows."""
    chain = item.message.chain
    item.state = "withdrawn" if chain.gone else "waiting" if chain.content else "held"
    if item.state == "waiting":
        w.woke.add(item.inbox.bot.name)
        _set_alarm(w, item)


def _set_alarm(w: World, item: Attention) -> None:
    policy, number = item.inbox.bot.wake, item.message.number
    alarm = w.alarms.setdefault(item.inbox, Alarm(number, w.now + policy.get("digest_seconds", 30)))
    alarm.oldest, quiet = min(alarm.oldest, number), policy.get("quiet_seconds", 0)
    at_once = float("-inf")
    if item.digest:
        alarm.digested += 1
        alarm.due = at_once if alarm.digested >= policy.get("digest_events", 5) else alarm.due
    elif quiet and alarm.due != at_once:
        alarm.burst = w.now if alarm.burst is None else alarm.burst
        alarm.due = min(w.now + quiet, alarm.burst + 10 * quiet)
    else:
        alarm.due = at_once


def waiting(w: World, inbox: InboxKey) -> list[Attention]:
    items = (item for item in w.attention if item.state == "waiting" and item.inbox == inbox)
    return sorted(items, key=lambda item: item.message.number)


def changed(w: World, item: Attention) -> None:
    """The message was revised or retracted, or fell into conflict."""
    chain = item.message.chain
    if item.state in ("answered", "amended"):
        if chain.gone:
            item.state = "answered"
        else:
            as_context(w, item, "amended")
    elif item.state in ("context", "filed", "limited"):
        item.state = "withdrawn" if chain.gone else item.state
    elif item.state in ("left", "parked") and not chain.gone and _is_in_doubt(w, item):
        item.state, item.doubted = "parked", True
    elif item.state in ("held", "claimed", "left", "parked") or (
        item.state == "waiting" and not chain.content
    ):
        offer(w, item)


def _is_in_doubt(w: World, item: Attention) -> bool:
    return item.doubted or may_be_replay(w, item.message)


def as_context(w: World, item: Attention, state: str) -> None:
    news = item.reasons and item.message.chain.edited
    item.state, item.at = state, w.now if news else item.message.at
    if (item.at, item.message.number) < w.passed.get(item.inbox[:2], (-inf, 0)):
        drop(item)
    context(w, item.inbox)


def context(w: World, inbox: InboxKey) -> list[Attention]:
    """The conversation's unsettled items, newest first, after retention (ruling 32)."""
    items = [
        item
        for item in w.attention
        if item.state in ("context", "amended") and item.inbox[:2] == inbox[:2]
    ]
    items.sort(key=lambda item: (item.at, item.message.number), reverse=True)
    recent = [item for item in items if w.now - item.at <= w.policy.context_kept_seconds]
    kept = recent[: w.policy.context_kept_items]
    for item in items[len(kept) :]:
        drop(item)
    return kept


def drop(item: Attention) -> None:
    item.state = {"context": "discarded", "amended": "answered"}.get(item.state, item.state)
