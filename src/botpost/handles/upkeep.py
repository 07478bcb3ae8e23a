"""An operator's care of the store itself: purge, backup and restore."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated

from pydantic import Field, SkipValidation

from botpost.errors import Refused, invalid
from botpost.events import Id
from botpost.findings import Purged
from botpost.handles import files
from botpost.handles.base import Handle, RowId, checked
from botpost.statemachines import erasure, restoring
from botpost.statemachines.erasure import Target
from botpost.store.commands import purge
from botpost.store.commands.purge import Filters
from botpost.store.engines.sqlite import Sqlite
from botpost.store.engines.sqlite_files import Progress, automatic_backups

File = Annotated[str | PathLike[str], SkipValidation]

_log = logging.getLogger("botpost.operator")


def _not_sqlite() -> Refused:
    advice = "Use pg_dump and pg_restore, and then `botpost restore-backup --in-place`."
    return Refused("sqlite-only", advice)


def _path(field: str, file: File) -> Path:
    if "://" in str(file):
        raise _not_sqlite()
    if not isinstance(file, str | PathLike) or not str(file):
        raise invalid(field, "must be the path of a file")
    return Path(file).expanduser().absolute()


@checked
def restore_backup(backup: File, to: File, *, progress: Progress | None = None) -> None:
    """Check a backup, and copy it to a path where there is no store. It then opens paused."""
    Sqlite(_path("backup", backup), "FULL", 10).restore_to(_path("to", to), progress)


class Upkeep(Handle):
    @checked
    def purge(
        self,
        message: RowId | None = None,
        *,
        account: Id | None = None,
        conversation: Id | None = None,
        channel: Id | None = None,
        sender: Id | None = None,
        older_than: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Purged:
        """Erase one message or send, or all that meet every condition. `older_than` is in seconds.

        Ids, senders and decisions stay. A purged send that has not left is abandoned.
        """
        conditions = account, conversation, channel, sender, older_than
        if (message is None) == all(condition is None for condition in conditions):
            raise invalid("message", "name a message, or else give at least one condition")
        batches = (
            iter([[self._db.read(erasure.target, message)]])
            if message is not None
            else self._batches(self._db.read(purge.filters, *conditions), progress)
        )
        counts: Counter[str] = Counter()
        in_flight: list[Target] = []
        for batch in batches:
            left = self._db.read(erasure.in_flight, batch) if dry_run else self._erase(batch)
            counts.update(target.kind for target in batch if target not in left)
            in_flight += left
        engine = self._db.engine
        if not dry_run:
            files.tidy(self._resources)
            _log.info("%r purged %d messages and sends", self._operator, counts.total())
        return Purged(
            messages=counts["chain"],
            sends=counts["send"],
            fragments=counts["event"],
            in_flight=tuple(target.id for target in in_flight),
            scrubbed=not dry_run and isinstance(engine, Sqlite) and engine.empty_log(),
            backups=tuple(automatic_backups(engine.path)) if engine.path else (),
        )

    def _batches(self, chosen: Filters, progress: Progress | None) -> Iterator[list[Target]]:
        after: int | None = 0
        seen: set[Target] = set()
        while after is not None:
            targets, after = self._db.read(purge.next_batch, chosen, after)
            if batch := [target for target in dict.fromkeys(targets) if target not in seen]:
                seen.update(target for target in batch if target.recurs)
                yield batch
            if progress:
                progress(int(after or chosen["last"]), int(chosen["last"]))

    def _erase(self, batch: list[Target]) -> list[Target]:
        started = time.perf_counter()
        left = self._write(erasure.purge, batch)
        if batch[1:]:
            # Other processes poll for the write lock, so it must be free half of the time.
            time.sleep(time.perf_counter() - started)
        return left

    @checked
    def backup(self, to: File, *, progress: Progress | None = None) -> None:
        """Copy the live store to a new file. However that is put back, it opens paused."""
        self._db.check_open()
        engine = self._db.engine
        if not isinstance(engine, Sqlite):
            raise _not_sqlite()
        engine.back_up(_path("to", to), progress)

    def assume_restored(self) -> None:
        """For a store that other tools put back: pause it, and doubt everything that was open.

        This also takes a store back into use after `botpost copy` has retired it.
        """
        self._write(restoring.assume_restored)

    def damage(self) -> list[str]:
        """What SQLite's integrity and foreign key checks find. PostgreSQL has no such checks."""
        self._db.check_open()
        engine = self._db.engine
        return engine.damage() if isinstance(engine, Sqlite) else []
