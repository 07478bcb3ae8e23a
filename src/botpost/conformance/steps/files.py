"""Steps on files. They name a file by the id that its `message` step gave it.

A bot gets a temporary, writable workspace at its first such step, unless a `workspace` step came
before. Nothing here writes outside the scenario's own temporary directory.
"""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal
from weakref import WeakKeyDictionary

from pydantic import Field, field_validator

from botpost import events
from botpost.conformance.stage import Result, Stage, missing
from botpost.conformance.steps.base import ByBot, InTurn, Native, OnAccount, Step, parse
from botpost.errors import Refused
from botpost.events import Id
from botpost.handles.files import Progress
from botpost.results import Saved, Selection
from botpost.statemachines import files
from botpost.statemachines.content import hash_of
from botpost.testing.scripted import Crash, ScriptedProvider


@dataclass(slots=True)
class Folders:
    """A scenario's directories, and what its steps have put in them."""

    root: Path
    provided: set[str] = field(default_factory=set)
    copies: dict[tuple[str, str], Path] = field(default_factory=dict)
    selections: dict[str, Selection] = field(default_factory=dict)

    def workspace(self, bot: str) -> Path:
        return self.root / f"workspace-{hash_of(bot)}"

    def provide(self, stage: Stage, bot: str) -> Path:
        if bot not in self.provided:
            stage.post.grant_workspace(bot, self.workspace(bot), write=True)
            self.provided.add(bot)
        return self.workspace(bot)

    def working_copy(self, bot: str, file: str) -> Path:
        if (bot, file) not in self.copies:
            raise missing(f"saved file {file!r}")
        return self.copies[bot, file]


_desks: WeakKeyDictionary[Stage, Folders] = WeakKeyDictionary()


def folders(stage: Stage) -> Folders:
    if stage not in _desks:
        root = Path(stage.cleanup.enter_context(TemporaryDirectory())).resolve()
        stage.post.keep_files(root / "store")
        _desks[stage] = Folders(root)
    return _desks[stage]


class Acquiring(OnAccount):
    file: Id
    of: Native = None
    """The message that lists the file."""
    provider: Literal["serves", "fails", "crash"] = "serves"
    during: tuple[Any, ...] = ()
    """Steps that happen while the bytes arrive, if any do."""

    @field_validator("during")
    @classmethod
    def _as_steps(cls, lines: tuple[Any, ...]) -> tuple[Step, ...]:
        return tuple(map(parse, lines))

    def file_id(self, source: int | None) -> str:
        return files.file_id(source or 0, events.File(id=self.file, name=""))

    def named(self, stage: Stage) -> str:
        return self.file_id(stage.account(self.account).handle.show(self.conversation, self.of).id)

    @abstractmethod
    def acquire(self, stage: Stage, progress: Progress) -> Saved: ...

    def play(self, stage: Stage) -> Result:
        providers, steps = (
            [declared.provider for declared in stage.accounts.values()],
            list(self.during),
        )

        def meanwhile(_size: int) -> None:
            while steps:
                with suppress(Refused):
                    steps.pop(0).play(stage)
            if self.provider == "crash":
                stage.restart()
                raise Crash

        failing = providers if self.provider == "fails" else []
        withheld = [(p, p.files.pop(self.file)) for p in failing if self.file in p.files]
        try:
            saved = self.acquire(stage, meanwhile)
        except Crash:
            return {"outcome": "crashed"}
        finally:
            for provider, content in withheld:
                provider.files.setdefault(self.file, content)
        downloads = sum(provider.downloads for provider in providers)
        return {"outcome": "saved", "name": saved.name, "size": saved.size, "downloads": downloads}


class Save(Acquiring, InTurn):
    """Without `of`, the file is looked for among the turn's sources."""

    name: ClassVar[str] = "save"

    def acquire(self, stage: Stage, progress: Progress) -> Saved:
        turn = self.turn(stage)
        folders(stage).provide(stage, turn.bot)
        listed = (f.id for s in turn.messages for f in s.files if f.id == self.file_id(s.id))
        chosen = next(listed, self.file) if self.of is None else self.named(stage)
        saved = turn.save(chosen, progress=progress, wait_seconds=0)
        folders(stage).copies.setdefault((turn.bot, self.file), saved.path)
        return saved


class Download(Acquiring):
    """A Human's download."""

    name: ClassVar[str] = "download"
    of: Native
    impostor: bool = False
    """The Human's provider authenticates as another account."""

    def acquire(self, stage: Stage, progress: Progress) -> Saved:
        return stage.post.download(
            self.named(stage),
            folders(stage).root / "downloads",
            provider=ScriptedProvider("impostor") if self.impostor else None,
            progress=progress,
            wait_seconds=0,
        )


class Workspace(ByBot):
    name: ClassVar[str] = "workspace"
    action: Literal["grant", "revoke", "restore", "withhold"] = Field(default="grant", alias="as")
    """`withhold` only keeps the bot from getting its workspace by default."""
    write: bool = True

    def play(self, stage: Stage) -> None:
        bot = stage.bot(self.bot)
        folders(stage).provided.add(bot)
        if self.action == "grant":
            stage.post.grant_workspace(bot, folders(stage).workspace(bot), write=self.write)
        elif self.action == "revoke":
            stage.post.revoke_workspace(bot)
        elif self.action == "restore":
            stage.post.restore_workspace(bot, write=self.write)


class Import(InTurn):
    name: ClassVar[str] = "import"
    path: Id
    size: int | None = Field(default=None, ge=0, le=2**28)
    """First write this many bytes in the workspace, under the path's last component."""

    def play(self, stage: Stage) -> Result:
        turn = self.turn(stage)
        folder = folders(stage).provide(stage, turn.bot)
        if self.size is not None and folder.is_dir():
            with (folder / files.safe_name(self.path)).open("wb") as result:
                result.truncate(self.size)
        selection = folders(stage).selections[self.path] = turn.import_file(self.path)
        return {"outcome": "imported", "name": selection.name, "size": selection.size}


class Stored(Step):
    """Looks at the acquired files on disk, after changing each behind the store's back."""

    name: ClassVar[str] = "stored"
    resize: int | None = Field(default=None, ge=0, le=2**28)
    delete: bool = False

    def play(self, stage: Stage) -> Result:
        folder = folders(stage).root / "store" / "received"
        for path in list(folder.glob("*")):
            if self.delete:
                path.unlink()
            elif self.resize is not None:
                path.write_bytes(bytes(self.resize))
        return {"sizes": sorted(path.stat().st_size for path in folder.glob("*"))}
