"""Steps in which an operator purges, backs up and restores."""

from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from pydantic import Field

from botpost.conformance.stage import Result, Stage
from botpost.conformance.steps.base import Native, Step
from botpost.conformance.steps.repairs import OnMessage
from botpost.events import Id, Seconds
from botpost.handles.upkeep import restore_backup

_REMEMBERED = "claims", "assignments", "said", "pages", "attempts"
_backups: WeakKeyDictionary[Stage, tuple[Path, dict[str, Any]]] = WeakKeyDictionary()


class Purge(OnMessage):
    """Purges the message `id`, the `nth` local one, the nth `intent`, or all that match."""

    name: ClassVar[str] = "purge"
    intent: int | None = Field(default=None, ge=1)
    channel: Id | None = None
    sender: Native = None
    older_than: Seconds | None = None
    dry_run: bool = False

    def _selection(self, stage: Stage) -> dict[str, Any]:
        if self.intent:
            return {"message": stage.send(self.intent).id}
        if self.nth is not None:
            return {"message": self.message(stage)}
        if self.id is not None:
            account = stage.account(self.account).handle.name
            return {"message": stage.post.find(str(self.id), account, self.conversation)}
        names = {"account", "conversation", "channel", "sender", "older_than"}
        return {name: getattr(self, name) for name in names & self.model_fields_set}

    def play(self, stage: Stage) -> Result:
        done = stage.post.operator("scenario").purge(**self._selection(stage), dry_run=self.dry_run)
        counts = {"messages": done.messages, "sends": done.sends, "in_flight": len(done.in_flight)}
        return {"outcome": "counted" if self.dry_run else "purged", **counts}


class Backup(Step):
    """On SQLite only."""

    name: ClassVar[str] = "backup"

    def play(self, stage: Stage) -> None:
        path = Path(stage.cleanup.enter_context(TemporaryDirectory())) / "backup.db"
        stage.post.operator("scenario").backup(path)
        _backups[stage] = path, {name: copy(getattr(stage, name)) for name in _REMEMBERED}


class RestoreBackup(Step):
    """Goes back to the latest `backup`. With none, the store is its own backup, as it is now."""

    name: ClassVar[str] = "restore_backup"

    def play(self, stage: Stage) -> None:
        if stage not in _backups:
            stage.post.operator("scenario").assume_restored()
            return
        path, remembered = _backups[stage]
        stage.post.close()
        Path(stage.store).unlink()
        restore_backup(path, stage.store)
        for name, value in remembered.items():
            setattr(stage, name, copy(value))
        stage.restart()


class EndReplay(Step):
    name: ClassVar[str] = "end_replay"

    def play(self, stage: Stage) -> None:
        stage.post.operator("scenario").end_replay()


class DeadEnds(Step):
    name: ClassVar[str] = "dead_ends"

    def play(self, stage: Stage) -> Result:
        return {"kinds": sorted(end.kind for end in stage.post.status(limit=10_000).dead_ends)}
