"""Who may do what: a snapshot of the authority tables at one epoch.

Every transaction reads the epoch under its lock, and a snapshot of another epoch is never used.
So no write rests on authority that another process has revoked.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from botpost.errors import Refused
from botpost.policy import Trigger, WakePolicy
from botpost.provider import Capabilities, Order
from botpost.statemachines.rows import Scope

EVERY = "*"
LOCAL = 0
"""The account of a Channel."""

_DEFAULT_WAKE_POLICY = WakePolicy()
_STANDING = {"active": "granted", "suspended": "suspended"}


def not_found(kind: str, name: object) -> Refused:
    return Refused("not-found", f"There is no {kind} {name!r}.", kind=kind, name=name)


@dataclass(slots=True)
class Actor:
    id: int
    kind: str
    name: str
    active: bool
    revision: int
    wake_policy: WakePolicy
    triggers: list[Trigger] = field(default_factory=list)


@dataclass(slots=True)
class Channel:
    id: int
    name: str
    members: dict[int, str] = field(default_factory=dict)
    """Each member's subscription."""


@dataclass(slots=True)
class Binding:
    id: int
    name: str
    bot: Actor
    channel: Channel | None
    enabled: bool
    revision: int
    context: bool
    capabilities: Capabilities
    account: int
    fingerprint: str
    self_id: str
    order: Order
    connected_at: float
    decoded_before: int
    """The last event that an earlier version of its adapter decoded."""
    suspension: str | None
    grants: dict[tuple[str, str], Any] = field(default_factory=dict)
    standing: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """By kind and conversation: `granted`, `suspended` or `revoked`, where a Grant says so."""
    suspended: bool = False
    """Whether any of its Grants is."""
    humans: dict[str, Actor] = field(default_factory=dict)
    row_templates: dict[Any, Any] = field(default_factory=dict)

    def authority(self, conversation: str, kind: str = "receive") -> str:
        if not (self.enabled and self.bot.active):
            return "revoked"
        standing = self.standing[kind]
        return standing.get(conversation) or standing.get(EVERY, "no-grant")

    def reception(self, conversation: str) -> str:
        """The `authority` fact of ingress."""
        authority = self.authority(conversation)
        if authority != "suspended":
            return authority
        return "restored" if self.suspension == "restore" else "revoked"

    def awaits_approval(self, conversations: Iterable[str] | None) -> bool:
        """Whether a changed fingerprint has suspended the Grant of one of these, or else of any."""
        names = self.standing["receive"] if conversations is None else conversations
        return self.suspension != "restore" and "suspended" in map(self.authority, names)

    def holds(self, conversation: str, kind: str = "receive", since: int | None = None) -> bool:
        """Whether authority stands, and has stood without a break since that epoch."""
        grants = (self.grants.get((kind, name)) for name in (conversation, EVERY))
        broken = max(self.revision, self.bot.revision, *(g.revision for g in grants if g))
        return self.authority(conversation, kind) == "granted" and (
            since is None or broken <= since
        )


class Directory:
    def __init__(self, epoch: int, rows: Callable[[str], Sequence[Any]]) -> None:
        """`rows` gives those of a table. Of conversations, it gives only the Channels."""
        self.epoch = epoch
        (store,) = rows("store")
        self.paused = bool(store.paused)
        self.restored_at: float | None = store.restored_at
        self.replaying = bool(store.replaying)
        self.actors = {row.id: _actor(row) for row in rows("actor")}
        for row in rows("inbox_trigger"):
            self.actors[row.bot].triggers.append(Trigger.model_validate_json(row.body))
        self.channels = {row.id: Channel(row.id, row.name) for row in rows("conversation")}
        for row in rows("member"):
            if row.present:
                self.channels[row.channel].members[row.actor] = row.subscription
        accounts = {row.id: row for row in rows("account")}
        bindings = {r.id: self._binding(r, accounts[r.account]) for r in rows("binding")}
        for row in rows("binding_grant"):
            binding = bindings[row.binding]
            binding.grants[row.kind, row.conversation] = row
            binding.suspended |= row.state == "suspended"
            if row.state != "none":
                standing = _STANDING.get(row.state, "revoked")
                binding.standing[row.kind][row.conversation] = standing
        for row in rows("sender_map"):
            bindings[row.binding].humans[row.sender] = self.actors[row.actor]

        self.actors_by_name = {actor.name: actor for actor in self.actors.values()}
        self.channels_by_name = {channel.name: channel for channel in self.channels.values()}
        self.bindings = {binding.name: binding for binding in bindings.values()}
        enabled_last = sorted(bindings.values(), key=lambda binding: binding.enabled)
        self.owners = {binding.account: binding for binding in enabled_last}
        """Each account's Binding."""
        self.voices = {(binding.account, binding.bot.id): binding for binding in enabled_last}
        """The Binding through which a bot speaks on an account."""
        self.restored = self.restored_at is not None or any(b.suspended for b in bindings.values())
        """Whether a restore may still bear on any message."""
        self.fetches = any(b.capabilities.fetch == "supported" for b in bindings.values())
        self.senders: dict[str, list[Binding]] = {}
        """Our own accounts, by the id under which they send."""
        for binding in self.owners.values():
            self.senders.setdefault(binding.self_id, []).append(binding)

    def _binding(self, row: Any, account: Any) -> Binding:
        return Binding(
            id=row.id,
            name=row.name,
            bot=self.actors[row.bot],
            channel=self.channels.get(row.channel),
            enabled=bool(row.enabled),
            revision=row.revision,
            context=bool(row.context),
            capabilities=Capabilities.model_validate_json(row.capabilities),
            account=account.id,
            fingerprint=account.fingerprint,
            self_id=account.self_id,
            order=account.order_basis,
            connected_at=account.connected_at,
            decoded_before=account.decoded_before,
            suspension=row.suspension,
        )

    def binding(self, name: str) -> Binding:
        if name not in self.bindings:
            raise not_found("account", name)
        return self.bindings[name]

    def actor(self, name: str, kind: str) -> Actor:
        actor = self.actors_by_name.get(name)
        if actor is None or actor.kind != kind:
            raise not_found(kind, name)
        return actor

    def scope(self, account: int, conversation: str) -> Scope:
        """A Channel gathers messages from many conversations, so its work has no narrow scope."""
        owner = self.owners.get(account)
        return (conversation,) if owner and not owner.channel else None

    def may_be_replay(self, sent_at: float | None) -> bool:
        """Whether a provider's message of this date may have been answered since the backup."""
        if self.restored_at is None:
            return False
        return self.replaying if sent_at is None else sent_at < self.restored_at

    def may_answer(self, bot: int, conversation: Any) -> bool:
        """Whether a bot may now speak in a conversation or Channel."""
        if conversation.account == LOCAL:
            return self.actors[bot].active and bot in self.channels[conversation.id].members
        binding = self.voices.get((conversation.account, bot))
        return binding is not None and binding.holds(conversation.name)


def _actor(row: Any) -> Actor:
    stored = row.wake_policy
    policy = WakePolicy.model_validate_json(stored) if stored else _DEFAULT_WAKE_POLICY
    return Actor(row.id, row.kind, row.name, bool(row.active), row.revision, policy)
