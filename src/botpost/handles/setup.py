"""The host's set-up calls. Each is safe to repeat at every start."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from botpost.errors import Refused
from botpost.events import Id
from botpost.handles.account import Account
from botpost.handles.actors import Member
from botpost.handles.base import checked, identify
from botpost.handles.files import directory
from botpost.handles.operator import Conversations, Operator
from botpost.policy import Subscription, Trigger, WakePolicy
from botpost.provider import Capabilities, Identity, Order, Provider, fingerprint
from botpost.statemachines.directory import not_found
from botpost.statemachines.speakers import Named
from botpost.store.commands import folders, setup

_fingerprint_of = fingerprint

_log = logging.getLogger("botpost.operator")


class Setup(Operator):
    @checked
    def add_bot(self, name: Id) -> None:
        """A bot's name is shared with no Human or system."""
        self._write(setup.add_actor, "bot", name)

    @checked
    def human(self, name: Id) -> Member:
        """The handle of a Human whom the host has authenticated."""
        return self._member("human", name)

    @checked
    def system(self, name: Id) -> Member:
        """The handle of a named system capability, such as a scheduler."""
        return self._member("system", name)

    def _member(self, kind: str, name: str) -> Member:
        known = self._db.read(lambda tx: tx.directory.actors_by_name.get(name))
        if not (known and known.kind == kind):  # a host asks at every request
            self._write(setup.add_actor, kind, name)
        return Member(self._resources, Named(kind, name))

    @checked
    def add_account(
        self,
        name: Id,
        *,
        bot: Id,
        self_id: Id,
        order: Order = "version",
        capabilities: Capabilities | None = None,
        fingerprint: Id | None = None,
        context: bool = False,
        channel: Id | None = None,
    ) -> Account:
        """Bind an account whose provider the host talks to itself. This grants nothing.

        Messages go to the bot's Inbox, or to `channel`. With `context`, those that do not
        address the bot are shown to its next turn.
        """
        identity = Identity(
            self_id=self_id,
            fingerprint=fingerprint or _fingerprint_of(name, self_id),
            order=order,
            capabilities=capabilities or Capabilities(),
        )
        return self._bind(name, bot, identity, context, channel)

    @checked
    def connect(
        self,
        provider: Provider,
        *,
        bot: Id,
        conversations: Conversations = (),
        name: Id | None = None,
        context: bool = False,
        channel: Id | None = None,
    ) -> Account:
        """Authenticate a provider, bind it to a bot, and grant it these conversations."""
        identity, name = identify(provider), name or provider.name
        with self._resources.connecting.alone(name):
            account = self._bind(name, bot, identity, context, channel)
            self.grant(name, conversations=conversations)
            provider.attach(account)
            self._resources.providers[name] = provider
            self._resources.fingerprints[name] = identity.fingerprint
            self._resources.fetching |= identity.capabilities.fetch == "supported"
        return account

    @checked
    def disconnect(self, name: Id) -> None:
        """Stop listening and sending for an account in this process, and close its provider.

        Its Binding, its Grants and its waiting sends stay.
        """
        with self._resources.connecting.alone(name):
            if name not in self._resources.providers:
                raise not_found("connected account", name)
            del self._resources.fingerprints[name]
            self._resources.providers.pop(name).close()

    def _bind(
        self, name: str, bot: str, identity: Identity, context: bool, channel: str | None
    ) -> Account:
        if self._resources.fingerprints.get(name, identity.fingerprint) != identity.fingerprint:
            advice = f"Another identity is connected as {name!r}. Give this one a name= of its own,"
            raise Refused(
                "binding-conflict", f"{advice} or disconnect that one first.", account=name
            )
        if self._write(setup.add_account, name, bot, identity, context, channel):
            _log.error(
                "account %r has a new identity, so its Grants are suspended and its deliveries"
                " are refused. If that is intended, run: botpost restore --account=%s --suspended",
                name,
                shlex.quote(name),
            )
        if identity.capabilities.exclusive:
            self._resources.leases.setdefault(name, None)
        else:
            self._resources.leases.pop(name, None)
        return self.account(name)

    @checked
    def account(self, name: Id) -> Account:
        """The handle of an account that is already bound."""
        return Account(self._resources, self._db.read(lambda tx: tx.directory.binding(name)))

    @checked
    def grant_workspace(self, bot: Id, folder: str | Path, *, write: bool = False) -> None:
        """Let a bot import results from a directory, and with `write`, save files into it.

        It replaces the bot's former workspace, and never undoes `revoke_workspace`.
        """
        self._write(folders.grant_workspace, bot, directory(folder), write, self._db.engine.path)

    @checked
    def keep_files(self, folder: str | Path) -> None:
        """Keep the store's files there, and not beside it. This moves none that are kept already.

        A PostgreSQL store needs it. Every host must see the directory under this same path.
        """
        self._write(folders.name, directory(folder))

    @checked
    def add_channel(
        self,
        name: Id,
        *,
        humans: Sequence[Id] = (),
        bots: Sequence[Id] = (),
        systems: Sequence[Id] = (),
    ) -> None:
        """Bots start out subscribed to mentions."""
        self._write(setup.add_channel, name, {"human": humans, "bot": bots, "system": systems})

    @checked
    def join(self, channel: Id, actor: Id) -> None:
        """Make a bot, a Human or a system a member."""
        self._write(setup.set_membership, channel, actor, True)

    @checked
    def leave(self, channel: Id, actor: Id) -> None:
        """`add_channel` does not bring the actor back. `join` does."""
        self._write(setup.set_membership, channel, actor, False)

    @checked
    def subscribe(self, channel: Id, bot: Id, to: Subscription) -> None:
        """What wakes a member bot there: `all`, `mentions` or `none`."""
        self._write(setup.subscribe, channel, bot, to)

    @checked
    def set_wake_policy(self, bot: Id, policy: WakePolicy) -> None:
        """It applies to what is admitted from now on."""
        self._write(setup.set_wake_policy, bot, policy)

    @checked
    def add_trigger(self, bot: Id, trigger: Trigger) -> None:
        """Replaces the bot's Trigger of that name."""
        self._write(setup.add_trigger, bot, trigger)

    @checked
    def remove_trigger(self, bot: Id, name: Id) -> None:
        """Does nothing if the bot has no Trigger of that name."""
        self._write(setup.remove_trigger, bot, name)
