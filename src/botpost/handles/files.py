"""Moves bytes between the commands on files: a download, a working copy, an import."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from botpost.attachments import vault, workspace
from botpost.attachments.transfer import Transfer
from botpost.errors import Refused, invalid
from botpost.events import Id, Text
from botpost.handles import reading
from botpost.handles.base import Handle, Resources, RowId, checked, identify
from botpost.provider import Provider
from botpost.results import Detail, Saved, Selection
from botpost.statemachines import attachments, deletions, files, selections, workspaces
from botpost.statemachines.attachments import Plan, Request
from botpost.statemachines.turns import Ticket
from botpost.store.commands import folders
from botpost.store.engines.base import Scope
from botpost.store.jobs import Job
from botpost.store.queries import details

Progress = Callable[[int], object]
"""Is told how many bytes have arrived, on the calling thread. Raising cancels the transfer."""
Wait = Annotated[float, Field(ge=0, allow_inf_nan=False)]

WAIT_SECONDS = 300
_CHECK_SECONDS = 0.25

_log = logging.getLogger("botpost.files")


def _folder(resources: Resources) -> Path:
    return resources.db.read(folders.locate, resources.db.engine.path)


def directory(folder: str | Path, mode: int = 0o700) -> Path:
    """The real path of a directory that a host or a Human named, created if it is not there."""
    try:
        real = Path(folder).expanduser().resolve()
        real.mkdir(mode, parents=True, exist_ok=True)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise invalid("folder", f"cannot be used as a directory: {cause}") from None
    return real


def tidy(resources: Resources) -> None:
    """Delete what is purged, what dead transfers left, and results that were never sent."""
    if resources.db.read(attachments.needs_sweep):
        paths, folder = resources.db.write(Job(attachments.sweep, ())), _folder(resources)
        with vault.disk_errors("delete from the store's directory for files"):
            for path in paths:
                (folder / path).unlink(missing_ok=True)
        resources.db.write(Job(deletions.forget, (paths,)))


def _tidy_in_passing(resources: Resources) -> None:
    """One file that cannot be deleted must not stop every other."""
    try:
        tidy(resources)
    except Refused as refusal:
        _log.warning("files are left to delete: %s", refusal)


def save(
    resources: Resources,
    request: Request,
    providers: Mapping[str, Provider],
    into: Path | None,
    progress: Progress | None,
    wait_seconds: float,
) -> Saved:
    """Acquire a file, and copy it into a Human's folder or else the turn's workspace."""
    plan, folder = resources.db.read(attachments.authorize, request), _folder(resources)
    if path := _claim(resources, plan, wait_seconds):
        _download(resources, plan, providers[plan.account], folder, path, progress)
    plan, stored = resources.db.read(attachments.stored, plan, folder)
    destination = files.Workspace(directory(into, 0o777)) if into else plan.workspace
    assert destination
    with vault.disk_errors("save the file"), stored.open("rb") as source:
        return workspace.save(source, destination, files.safe_name(plan.file.name))


def _claim(resources: Resources, plan: Plan, wait_seconds: float) -> str | None:
    """Wait out another caller's transfer. If that fails, the claim falls to one who waited."""
    deadline, pause = time.monotonic() + wait_seconds, 0.005
    while True:
        _tidy_in_passing(resources)
        try:
            return resources.db.write(Job(attachments.request, (plan,), plan.scope))
        except Refused as refusal:
            if refusal.code != "transfer-busy" or time.monotonic() >= deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 1.5, _CHECK_SECONDS)


def _download(
    resources: Resources,
    plan: Plan,
    provider: Provider,
    folder: Path,
    path: str,
    progress: Progress | None,
) -> None:
    chunks = partial(provider.download, plan.route, plan.file)
    limit, transfer, whole = resources.db.policy.max_file_bytes, None, False
    try:
        with vault.disk_errors("write to the store's directory for files"):
            transfer = Transfer(chunks, folder / path, limit)
        while not transfer.ended.wait(_CHECK_SECONDS):
            _report(progress, transfer)
            resources.db.write(Job(attachments.progress, (plan, path, transfer.size), plan.scope))
        _report(progress, transfer)
        _raise_failure(transfer)
        whole = transfer.size <= limit
        resources.db.write(Job(attachments.complete, (plan, path, transfer.size), plan.scope))
    except BaseException as error:
        if transfer:
            transfer.cancel()
        cause = error.code if isinstance(error, Refused) else type(error).__name__
        _log.info("the download of %s stopped: %s", plan.request.file_id, cause)
        _give_up(resources, plan, folder, path, maybe_kept=whole)
        raise
    _log.info("downloaded %s: %d bytes", plan.request.file_id, transfer.size)


def _report(progress: Progress | None, transfer: Transfer) -> None:
    if progress:
        progress(transfer.size)


def _raise_failure(transfer: Transfer) -> None:
    if transfer.disk_error:
        with vault.disk_errors("write to the store's directory for files"):
            raise transfer.disk_error
    if error := transfer.provider_error:
        reason, permanent = reading.reason_of(error), getattr(error, "permanent", False)
        then = "Ask for it to be sent again." if permanent else "Try again."
        advice = f"The provider did not give the file ({reason}). {then}"
        wait = getattr(error, "retry_after", None)
        raise Refused(
            "download-failed", advice, reason=reason, permanent=permanent, retry_after=wait
        )


def _give_up(
    resources: Resources, plan: Plan, folder: Path, path: str, *, maybe_kept: bool
) -> None:
    """If the store cannot be told, the claim lapses by itself."""
    with suppress(Refused):
        maybe_kept = resources.db.write(Job(attachments.fail, (plan, path), plan.scope))
    if not maybe_kept:
        with suppress(OSError):
            (folder / path).unlink()


def select(
    resources: Resources, ticket: Ticket, scope: Scope, path: Path, *, private: bool
) -> Selection:
    """Copy a result out of the workspace, where nothing can then change it."""
    root, folder = resources.db.read(workspaces.to_read, ticket), _folder(resources)
    _tidy_in_passing(resources)
    source, limit = (
        workspace.open_result(root, path, private=private),
        resources.db.policy.max_file_bytes,
    )
    if isinstance(source, str):
        resources.db.read(selections.check, source)
    assert not isinstance(source, str)
    with source, vault.disk_errors("copy the result"):
        if (stated := os.fstat(source.fileno()).st_size) > limit:
            resources.db.read(selections.check, stated)
        with vault.snapshot(source, folder, limit) as (copy, size, sha256):
            name = files.safe_name(path.name)
            selection = Selection(files.selection_id(ticket.turn, name, sha256), name, size)
            resources.db.write(Job(selections.select, (ticket, selection), scope))
            vault.keep(copy, folder / selections.path(selection.id))
    return selection


class FileOperator(Handle):
    """An operator's calls on files."""

    @checked
    def detail(self, message: RowId) -> Detail:
        """A source with its place and its files. `message` may also be a revision of it."""
        return self._db.read(details.detail, message)

    @checked
    def download(
        self,
        file_id: Text,
        folder: str | Path,
        *,
        provider: Provider | None = None,
        progress: Progress | None = None,
        wait_seconds: Wait = WAIT_SECONDS,
    ) -> Saved:
        """Copy a source's file into a folder, by the same acquisition as a bot's `save`.

        `provider` stands in for the account's connected one, for this call, and binds nothing.
        """
        providers, registered = self._resources.providers, self._resources.fingerprints
        if provider:
            fingerprint = identify(provider).fingerprint
            accounts = self._db.read(lambda tx: list(tx.directory.bindings))
            providers = dict.fromkeys(accounts, provider)
            registered = dict.fromkeys(accounts, fingerprint)
        request = Request(file_id, None, registered)
        return save(self._resources, request, providers, Path(folder), progress, wait_seconds)

    @checked
    def revoke_workspace(self, bot: Id) -> None:
        """The bot can neither save nor import. Nothing in the directory is touched."""
        self._write(workspaces.change, bot, "revoke")

    @checked
    def restore_workspace(self, bot: Id, *, write: bool = False) -> None:
        """Bring a revoked Workspace Grant back."""
        self._write(workspaces.change, bot, "restore", write)
