"""Set-up, Grants and leases (rulings 7, 8 and 24)."""

from types import SimpleNamespace
from typing import Any

from botpost.conformance.oracle import outbox
from botpost.conformance.oracle.world import (
    NUMBERS,
    Account,
    Bot,
    Grant,
    InboxKey,
    Place,
    Refusal,
    Result,
    Unmodelled,
    World,
    found,
    nth,
    step,
)

_SCRIPTED = dict.fromkeys(
    ("reply", "post", "edits", "overhear", "threads", "files", "send_files"), "supported"
)


def can(account: Account, capability: str) -> bool:
    return bool(account.can.get(capability) == "supported")


def barrier(account: Account, conversation: str, kind: str = "receive") -> str | None:
    """Why the account may not act there. A Grant by name overrides the one for `*`."""
    if not (account.enabled and account.bot.active):
        return "grant-revoked"
    for name in (conversation, "*"):
        grant = account.grants.get((kind, name))
        if grant and (grant.given or grant.off):
            return "grant-revoked" if grant.off else None
    return "no-grant"


def suspension(account: Account, conversation: str) -> str | None:
    """`fingerprint` or `restore`, if a suspended Grant is all that keeps messages out."""
    grants = (account.grants.get(("receive", name)) for name in (conversation, "*"))
    grant = next((grant for grant in grants if grant and (grant.given or grant.off)), Grant())
    if grant.off == "suspended" and account.enabled and account.bot.active:
        return "fingerprint" if account.unapproved else "restore"
    return None


def voice(inbox: InboxKey) -> Account | None:
    account = inbox.place.account
    return account if account and account.bot is inbox.bot else None


def may_speak(inbox: InboxKey, kind: str = "receive") -> bool:
    if inbox.place.owner is None:
        return inbox.bot.active and inbox.bot.name in inbox.place.members
    account = voice(inbox)
    return account is not None and not barrier(account, inbox.place.name, kind)


def consumer(w: World, account: Account) -> object:
    holder, until, length = account.leases.get(account.self_id, (None, 0, 0))
    return holder if w.now < until <= w.now + 2 * length else None


def leased(w: World, account: Account, caller: object) -> bool:
    return not account.can.get("exclusive") or (
        caller is not None and caller is consumer(w, account)
    )


def cut_sends(w: World) -> None:
    """Restoring authority later brings back no send that was queued under the old."""
    for send in w.sends:
        send.cut |= not may_speak(send.inbox, "receive" if send.slot else "post")


def suspend(w: World, account: Account, *, new_identity: bool) -> None:
    still = account.unapproved and any(g.off == "suspended" for g in account.grants.values())
    account.unapproved = new_identity or still
    for grant in account.grants.values():
        if grant.given:
            grant.off = grant.off or "suspended"
    cut_sends(w)


@step("bot")
def add_bot(w: World, bot: str) -> None:
    if bot in w.people:
        raise Refusal("name-taken")
    w.bots.setdefault(bot, Bot(bot))


def add_person(w: World, name: str, kind: str) -> None:
    if name in w.bots or w.people.setdefault(name, kind) != kind:
        raise Refusal("name-taken")


@step("account")
def add_account(w: World, account: str, bot: str | None = None, **fields: Any) -> None:
    if fields.get("provider"):
        raise Unmodelled("a provider's decoder")
    bound = w.accounts.setdefault(account, Account(account, w.bot(bot)))
    if bound.bot is not w.bot(bot):
        raise Refusal("binding-conflict")
    bound.order, bound.context = fields.get("order") or "version", fields.get("context", False)
    bound.can = _SCRIPTED | fields.get("capabilities", {})
    bound.channel = w.channel(fields.get("channel", ""))
    bound.granted_at_start = fields.get("grant", True)
    bound.present, bound.past, bound.served, bound.downloads = {}, {}, {}, 0
    bound.receiver, bound.file_messages = None, {}
    bound.sender = bound.sender if bound.can.get("exclusive") else None
    if changed := bound.self_id not in ("", fields["self"]):
        bound.former = bound.self_id
        suspend(w, bound, new_identity=True)
        w.connections.remove(bound)
    bound.self_id = fields["self"]
    for send in w.sends if changed else ():
        place = send.inbox.place
        if send.state == "pending" and place.owner is bound and not place.account:
            outbox.end(w, send, "failed")
    bound.connected[bound.self_id] = min(bound.connected.get(bound.self_id, w.now), w.now)
    w.connections += [bound] * (bound not in w.connections)
    w.declared = [*(other for other in w.declared if other is not bound), bound]
    if bound.granted_at_start:
        grant(w, account)


@step("restart")
def restart(w: World) -> None:
    """Nothing is lost but what the process held, and the host repeats its set-up."""
    w.connections = list(w.declared)
    for account in w.connections:
        account.receiver = account.sender = None
        if account.granted_at_start:
            grant(w, account.name)


@step("policy")
def set_policy(w: World, policy: dict[str, Any]) -> None:
    w.policy = SimpleNamespace(**NUMBERS | policy)
    restart(w)


@step("consume")
def consume(w: World, account: str | None = None, rival: bool = False) -> None:
    bound, token = w.account(account), object()
    if consumer(w, bound):
        raise Refusal("consumer-unavailable")
    length = w.policy.consumer_lease_seconds
    bound.leases[bound.self_id] = token, w.now + length, length
    if not rival:
        bound.receiver = bound.sender = token
        bound.consumers.append((bound.self_id, token))


@step("lease")
def lease(w: World, account: str | None = None, release: bool = False, **which: int) -> None:
    """A lapsed lease can be renewed until another takes it. Only its holder can give it up."""
    bound = w.account(account)
    self_id, token = nth(bound.consumers, which["consumer"])
    holder, _, length = bound.leases.get(self_id, (None, 0, 0))
    if release:
        bound.sender = None if bound.sender is token else bound.sender
        if holder is token:
            del bound.leases[self_id]
    elif self_id != bound.self_id:
        raise Refusal("account-changed")
    elif consumer(w, bound) not in (None, token):
        raise Refusal("consumer-unavailable")
    else:
        length = length if consumer(w, bound) else w.policy.consumer_lease_seconds
        bound.leases[self_id], bound.sender = (token, w.now + length, length), token


@step("grant")
def grant(
    w: World, account: str | None = None, conversation: str = "*", service: bool = False
) -> None:
    """Granting never undoes a revocation, not even that of `*`."""
    grants, kind = w.account(account).grants, "post" if service else "receive"
    mine = grants.setdefault((kind, conversation), Grant())
    if not mine.given:
        mine.off = mine.off or grants.get((kind, "*"), mine).off
    mine.given = True


def _reached(account: Account, conversation: str) -> list[tuple[str, str]]:
    """`*` reaches every Grant."""
    named = [(kind, conversation) for kind in ("receive", "post")]
    return named + list(account.grants) * (conversation == "*")


@step("revoke")
def revoke(w: World, account: str | None = None, conversation: str = "*") -> None:
    bound = w.account(account)
    for key in _reached(bound, conversation):
        bound.grants.setdefault(key, Grant()).off = "revoked"
    cut_sends(w)


@step("restore")
def restore(w: World, account: str | None = None, conversation: str = "*") -> None:
    grants = w.account(account).grants
    for kind, name in _reached(w.account(account), conversation):
        cover = grants.get((kind, "*"), Grant())
        if cover.given and cover.off:  # it stays off, so the conversation needs its own Grant
            grants[kind, name] = Grant(given=True)
        elif (kind, name) in grants:
            grants[kind, name].off = None


@step("switch")
def switch(
    w: World, what: str, on: bool, bot: str | None = None, account: str | None = None
) -> None:
    if what == "bot":
        w.bot(bot).active = on
    else:
        w.account(account).enabled = on
    cut_sends(w)


@step("map_sender")
def map_sender(w: World, sender: str, account: str | None = None, **who: str) -> None:
    bound, name = w.account(account), who.get("human") or who.get("system", f"system {sender}")
    add_person(w, name, "human" if "human" in who else "system")
    bound.mapped[sender] = name


@step("pause")
def pause(w: World, on: bool = True, account: str | None = None, **where: str) -> None:
    if "conversation" in where:
        w.keep(w.place(w.account(account), where["conversation"])).paused = on
    elif "channel" in where:
        found(w.channel(where["channel"])).paused = on
    else:
        w.paused = on


@step("channel")
def add_channel(
    w: World, channel: str, humans: Any = (), bots: Any = (), systems: Any = ()
) -> None:
    for kind, people in ("human", humans), ("system", systems):
        for name in people:
            add_person(w, name, kind)
    names = [*humans, *(w.bot(bot).name for bot in bots), *systems]
    place = w.keep(w.channel(channel) or Place(channel))
    for name in names:
        if name not in place.subscriptions:
            set_member(w, channel, name)


@step("member")
def set_member(w: World, channel: str, actor: str, present: bool = True) -> None:
    place = found(w.channel(channel))
    if actor not in w.people:
        w.bot(actor)
    place.subscriptions.setdefault(actor, "mentions")
    (place.members.add if present else place.members.discard)(actor)


@step("subscribe")
def subscribe(w: World, channel: str, to: str, bot: str | None = None) -> None:
    subscriptions = found(w.channel(channel)).subscriptions
    if w.bot(bot).name not in subscriptions:
        raise Refusal("not-a-member")
    subscriptions[w.bot(bot).name] = to


@step("wake_policy")
def set_wake_policy(w: World, policy: dict[str, Any], bot: str | None = None) -> None:
    w.bot(bot).wake = policy


@step("trigger")
def add_trigger(w: World, trigger: dict[str, Any], bot: str | None = None) -> None:
    account = w.accounts.get(trigger.get("account", ""))
    if account and not can(account, "overhear"):
        raise Refusal("capability-unavailable")
    w.bot(bot).triggers[trigger["name"]] = trigger


@step("remove_trigger")
def remove_trigger(w: World, trigger: str, bot: str | None = None) -> None:
    w.bot(bot).triggers.pop(trigger, None)


@step("elsewhere")
def elsewhere(w: World, step: dict[str, Any]) -> Result:
    """It binds this process at once."""
    w.shared = True
    return w.play(step)
