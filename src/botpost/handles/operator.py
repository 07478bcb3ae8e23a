"""The operator's handle: it sees everything, and settles what failed closed."""

from collections.abc import Sequence, Set
from dataclasses import replace

from botpost.errors import Refused, invalid
from botpost.events import Id
from botpost.handles import reading
from botpost.handles.base import RowId, checked, identify
from botpost.handles.files import FileOperator
from botpost.handles.inspection import Inspection
from botpost.handles.upkeep import Upkeep
from botpost.provider import Provider
from botpost.results import Ingested
from botpost.statemachines import grants, notices, repairs, restoring, turns
from botpost.statemachines.directory import EVERY
from botpost.store.commands import setup

Conversations = Id | Sequence[Id] | Set[Id]
"""One conversation's native id, a list of them, or `*`."""


def listed(conversations: Conversations) -> Sequence[str]:
    return [conversations] if isinstance(conversations, str) else list(conversations)


class Operator(Inspection, Upkeep, FileOperator):
    """Each of its decisions is recorded under its name."""

    @checked
    def confirm(self, send: RowId) -> str:
        """An `unknown` send did arrive. Returns its state."""
        return self._write(repairs.resolve_send, send, "confirm")

    @checked
    def resend(self, send: RowId) -> str:
        """Send it again, if the fence allows. An `unknown` one may then arrive twice."""
        return self._write(repairs.resolve_send, send, "resend")

    @checked
    def abandon(self, send: RowId) -> str:
        """Give a send up. One that may have arrived keeps its sources answered."""
        return self._write(repairs.resolve_send, send, "abandon")

    @checked
    def choose_head(self, revision: RowId) -> Ingested:
        """End a Revision Conflict with the `revision` of one of the heads that `show` lists."""
        return self._write(repairs.choose_head, revision)

    @checked
    def refresh(
        self, account: Id, conversation: Id, id: Id, *, provider: Provider | None = None
    ) -> Ingested:
        """Fetch one message from its provider, and commit what it shows.

        `provider` is for a process that has not connected the account. It changes no Binding.
        """
        resources = self._resources
        if provider:
            bound = self._db.read(lambda tx: tx.directory.binding(account).fingerprint)
            if identify(provider).fingerprint != bound:
                raise Refused("account-changed", f"These credentials are not those of {account!r}.")
            resources = replace(resources, providers={account: provider})
        result = reading.refresh(resources, account, conversation, id)
        if result.id:
            self._write(repairs.note_refresh, result.id, result.outcome)
        return result

    @checked
    def requeue(self, message: RowId, *, bot: Id | None = None) -> tuple[str, ...]:
        """Offer a parked or filed message to a turn. Returns the bots that woke."""
        return self._write(repairs.decide_attention, message, bot, "requeue")

    @checked
    def dismiss(self, message: RowId, *, bot: Id | None = None) -> None:
        """Knowingly leave a parked, filed or hop-limited message, or an unresolved edit."""
        self._write(repairs.dismiss, message, bot)

    @checked
    def clear(self, notice: RowId) -> None:
        """Take a dead end that has a `notice` off the list, once it has been seen to."""
        self._write(notices.clear, notice)

    @checked
    def map_sender(
        self, account: Id, sender: Id, *, human: Id | None = None, system: Id | None = None
    ) -> None:
        """From now on, that Human or system authors this sender's messages, each at hop 0."""
        if (human is None) == (system is None):
            raise invalid("human", "name either a human or a system")
        kind = "human" if human else "system"
        self._write(setup.map_sender, account, sender, kind, human or system)

    def end_replay(self) -> None:
        """After a restore: providers have nothing more to replay, so no message is doubted."""
        self._write(restoring.end_replay)

    @checked
    def new_root(self, message: RowId) -> tuple[str, ...]:
        """Start a new causation chain at a message. Returns the bots that woke."""
        return self._write(repairs.new_root, message)

    @checked
    def stop_turn(self, turn: RowId) -> None:
        """Its commands get `turn-expired`, and its sources are parked."""
        self._write(turns.stop, turn)

    @checked
    def grant(self, account: Id, *, conversations: Conversations) -> None:
        """Let an account receive and reply there. This never undoes `revoke`."""
        self._write(grants.change, account, "grant", ["receive"], listed(conversations))

    @checked
    def grant_service(self, account: Id, *, conversations: Conversations) -> None:
        """Let an account's bot post there unprompted."""
        self._write(grants.change, account, "grant", ["post"], listed(conversations))

    @checked
    def revoke(
        self, account: Id, *, conversations: Conversations = EVERY, service_only: bool = False
    ) -> None:
        """Nothing more comes in from there, and no send that has not begun will leave."""
        kinds = ["post"] if service_only else grants.KINDS
        self._write(grants.change, account, "revoke", kinds, listed(conversations))

    @checked
    def restore(self, account: Id, *, conversations: Conversations = EVERY) -> None:
        """Bring back revoked or suspended Grants. Sends that they stopped stay stopped."""
        self._write(grants.change, account, "restore", grants.KINDS, listed(conversations))

    @checked
    def restore_suspended(self, account: Id) -> None:
        """After a backup or a changed fingerprint. What an operator revoked stays revoked."""
        self._write(grants.restore_suspended, account)

    @checked
    def deactivate_bot(self, bot: Id) -> None:
        """Nothing is admitted for it, and no send of its own begins."""
        self._write(setup.switch_bot, bot, False)

    @checked
    def activate_bot(self, bot: Id) -> None:
        """What deactivation stopped stays stopped."""
        self._write(setup.switch_bot, bot, True)

    @checked
    def disable_account(self, account: Id) -> None:
        """Switch its Binding off. Its Grants stay as they are."""
        self._write(setup.switch_account, account, False)

    @checked
    def enable_account(self, account: Id) -> None:
        """Switch its Binding back on."""
        self._write(setup.switch_account, account, True)

    @checked
    def pause(
        self,
        account: Id | None = None,
        conversation: Id | None = None,
        *,
        channel: Id | None = None,
    ) -> None:
        """Hold turns and sends in a conversation, a Channel, or everywhere. Ingress goes on."""
        self._write(repairs.set_paused, *_place(account, conversation, channel), True)

    @checked
    def resume(
        self,
        account: Id | None = None,
        conversation: Id | None = None,
        *,
        channel: Id | None = None,
    ) -> None:
        """End the pause that had the same arguments."""
        self._write(repairs.set_paused, *_place(account, conversation, channel), False)


def _place(
    account: str | None, conversation: str | None, channel: str | None
) -> tuple[str | None, str | None]:
    if bool(account) != bool(conversation) or (account and channel):
        raise invalid("conversation", "name an account and its conversation, a channel, or nothing")
    return account, conversation or channel
