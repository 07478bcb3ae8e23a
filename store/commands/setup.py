"""Set-up: actors, accounts, Channels and attention policy, and an operator's switches for them.

Every set-up call is safe to repeat at each start. None undoes what an operator has switched off.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from botpost.errors import Refused, invalid
from botpost.policy import Policy, Trigger, WakePolicy
from botpost.provider import Identity
from botpost.statemachines import grants, outbox
from botpost.statemachines.content import check_id
from botpost.statemachines.directory import LOCAL, not_found
from botpost.statemachines.records import SessionRow
from botpost.store import schema
from botpost.store.statements import Row
from botpost.store.transaction import SqlTx

_SUBSCRIPTIONS = ("all", "mentions", "none")


def _set(tx: SqlTx, table: sa.Table, key: dict[str, Any], **values: Any) -> None:
    """Write only a change, so that repeating set-up disturbs no other process's caches."""
    row = tx.lookup(table, **key)
    if row is None or any(getattr(row, name) != value for name, value in values.items()):
        tx.put(table, key, **values)
        tx.new_epoch()


def set_policy(tx: SqlTx, policy: Policy) -> None:
    """Only what differs from the defaults is stored, so that a release can still change those."""
    stored, tx.policy = policy.model_dump_json(exclude_defaults=True), policy
    _set(tx, schema.store, {"id": 1}, policy=stored)
    tx.note("authority", 0, None, detail=f"policy {stored}")


def actor_named(tx: SqlTx, name: str, kind: str | None = None) -> Row:
    row = tx.lookup(schema.actor, name=check_id(tx.policy, kind or "actor", name))
    if row is None or kind not in (None, row.kind):
        raise not_found(kind or "actor", name)
    return row


def channel_named(tx: SqlTx, name: str) -> Row:
    row = tx.lookup(schema.conversation, account=LOCAL, name=check_id(tx.policy, "channel", name))
    if row is None:
        raise not_found("channel", name)
    return row


def add_actor(tx: SqlTx, kind: str, name: str) -> int:
    row = tx.lookup(schema.actor, name=check_id(tx.policy, kind, name))
    if row and row.kind != kind:
        raise Refused("name-taken", f"{name!r} is a {row.kind} already. Choose another name.")
    if row:
        return int(row.id)
    actor = tx.insert(schema.actor, kind=kind, name=name, active=1)
    if kind == "bot":
        tx.add(SessionRow(name=f"bot:{name}", bot=actor, role="orchestrator"))
    tx.new_epoch()
    return actor


def set_wake_policy(tx: SqlTx, bot: str, policy: WakePolicy) -> None:
    row = actor_named(tx, bot, "bot")
    _set(tx, schema.actor, {"id": row.id}, wake_policy=policy.model_dump_json())


def add_trigger(tx: SqlTx, bot: str, trigger: Trigger) -> None:
    name = check_id(tx.policy, "name", trigger.name)
    if binding := tx.directory.bindings.get(trigger.account or ""):
        tx.fire("admission.watch", overhear=binding.capabilities.overhear)
    key = {"bot": actor_named(tx, bot, "bot").id, "name": name}
    _set(tx, schema.trigger, key, body=trigger.model_dump_json())


def remove_trigger(tx: SqlTx, bot: str, name: str) -> None:
    key = {"bot": actor_named(tx, bot, "bot").id, "name": check_id(tx.policy, "name", name)}
    if tx.lookup(schema.trigger, **key):
        tx.delete(schema.trigger, **key)
        tx.new_epoch()


def add_channel(tx: SqlTx, name: str, members: Mapping[str, Sequence[str]]) -> None:
    """`members` lists names by kind. One who was removed stays out, until `join`."""
    row = tx.lookup(schema.conversation, account=LOCAL, name=check_id(tx.policy, "channel", name))
    channel = row.id if row else tx.insert(schema.conversation, account=LOCAL, name=name)
    changed = row is None
    for kind, names in members.items():
        for member in names:
            actor = (
                actor_named(tx, member, kind).id if kind == "bot" else add_actor(tx, kind, member)
            )
            key = {"channel": channel, "actor": actor}
            if not tx.lookup(schema.member, **key):
                tx.put(schema.member, key, subscription="mentions", present=1)
                changed = True
    if changed:
        tx.new_epoch()


def set_membership(tx: SqlTx, channel: str, actor: str, present: bool) -> None:
    key = {"channel": channel_named(tx, channel).id, "actor": actor_named(tx, actor).id}
    row = tx.lookup(schema.member, **key)
    subscription = row.subscription if row else "mentions"
    _set(tx, schema.member, key, subscription=subscription, present=int(present))
    change = "joins" if present else "leaves"
    tx.note("authority", key["channel"], None, detail=f"{actor} {change} {channel}")


def subscribe(tx: SqlTx, channel: str, bot: str, subscription: str) -> None:
    if subscription not in _SUBSCRIPTIONS:
        raise invalid("subscription", f"must be one of {', '.join(_SUBSCRIPTIONS)}")
    key = {"channel": channel_named(tx, channel).id, "actor": actor_named(tx, bot, "bot").id}
    _require_member(tx, **key)
    _set(tx, schema.member, key, subscription=subscription)


def _require_member(tx: SqlTx, channel: int, actor: int) -> None:
    if not tx.lookup(schema.member, channel=channel, actor=actor):
        raise Refused("not-a-member", "The bot is not in that Channel. Add it first.")


def add_account(
    tx: SqlTx, name: str, bot: str, identity: Identity, context: bool, channel: str | None
) -> bool:
    """Returns whether the name had another fingerprint, so that its Grants are now suspended."""
    owner, account = actor_named(tx, bot, "bot").id, _account(tx, identity)
    target = None if channel is None else channel_named(tx, channel).id
    if target and identity.capabilities.channels != "supported":
        raise invalid("channel", "this account's messages go to its bot's Inbox only")
    if target:
        _require_member(tx, target, owner)
    before = tx.lookup(schema.binding, name=check_id(tx.policy, "account", name))
    if before and before.bot != owner:
        advice = f"The account {name!r} is bound to another bot. Use a new name."
        raise Refused("binding-conflict", advice, account=name)
    enabled = before.enabled if before else 1
    if enabled:
        require_sole_owner(tx, account, name)
    _set(
        tx,
        schema.binding,
        {"name": name},
        account=account,
        bot=owner,
        channel=target,
        enabled=enabled,
        context=int(context),
        capabilities=identity.capabilities.model_dump_json(),
    )
    changed = bool(before and before.account != account)
    if before and changed:
        grants.suspend(tx, name, "fingerprint")
        outbox.review_account(tx, before.account)  # no dispatcher will come for these now
    return changed


def require_sole_owner(tx: SqlTx, account: int, name: str) -> None:
    """So no message can ever have two enabled Bindings that might own it."""
    rival = tx.lookup(schema.binding, account=account, enabled=1)
    if rival and rival.name != name:
        advice = f"This identity is already bound as {rival.name!r}. Disable that account first."
        raise Refused("binding-conflict", advice, account=rival.name)


def _account(tx: SqlTx, identity: Identity) -> int:
    fingerprint = check_id(tx.policy, "fingerprint", identity.fingerprint)
    self_id = check_id(tx.policy, "self_id", identity.self_id)
    row = tx.lookup(schema.account, fingerprint=fingerprint)
    if row is None:
        fields = {"self_id": self_id, "order_basis": identity.order, "connected_at": tx.now}
        return tx.insert(
            schema.account, fingerprint=fingerprint, decoder=identity.decoder, **fields
        )
    if row.self_id != self_id:
        raise invalid("self_id", "this fingerprint belongs to another sender")
    if row.order_basis != identity.order:
        raise invalid("order", f"this account's stored edits are ordered by {row.order_basis!r}")
    if row.decoder < identity.decoder:
        before = last_event(tx)
        _set(tx, schema.account, {"id": row.id}, decoder=identity.decoder, decoded_before=before)
    if row.connected_at > tx.now:
        correct_first_connection(tx, row.id)
    return int(row.id)


def _last_event() -> Any:
    return sa.select(sa.func.max(schema.event.c.id).label("id"))


def last_event(tx: SqlTx) -> int:
    return tx.all(_last_event)[0].id or 0


def correct_first_connection(tx: SqlTx, account: int) -> None:
    """The clock was ahead at the time, and every live message would pass for history."""
    _set(tx, schema.account, {"id": account}, connected_at=tx.now)


def map_sender(tx: SqlTx, account: str, sender: str, kind: str, name: str) -> None:
    binding = grants.binding_named(tx, account).id
    key = {"binding": binding, "sender": check_id(tx.policy, "sender", sender)}
    _set(tx, schema.sender_map, key, actor=add_actor(tx, kind, name))


def switch_bot(tx: SqlTx, bot: str, active: bool) -> None:
    row = actor_named(tx, bot, "bot")
    epoch = tx.new_epoch()
    revision = row.revision if active else epoch
    tx.update(schema.actor, {"id": row.id}, active=int(active), revision=revision)
    tx.note("authority", row.id, None, detail=f"{'activate' if active else 'deactivate'} {bot}")


def switch_account(tx: SqlTx, account: str, enabled: bool) -> None:
    row = grants.binding_named(tx, account)
    if enabled:
        require_sole_owner(tx, row.account, account)
    epoch = tx.new_epoch()
    revision = row.revision if enabled else epoch
    tx.update(schema.binding, {"id": row.id}, enabled=int(enabled), revision=revision)
    tx.note("authority", row.id, None, detail=f"{'enable' if enabled else 'disable'} {account}")
