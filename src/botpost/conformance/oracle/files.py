"""Downloads, workspaces and results (ADR-0107 and ruling 33)."""

import re
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from botpost.conformance.oracle import authority, repairs, turns
from botpost.conformance.oracle.world import (
    Bot,
    Download,
    Message,
    Path,
    Refusal,
    Result,
    Selection,
    Turn,
    World,
    found,
    step,
)


def _provide(bot: Bot) -> None:
    """A scenario's bot gets a writable workspace at first need."""
    if not bot.provided:
        bot.workspace, bot.provided, bot.folder = "writable", True, {}


@step("workspace")
def workspace(w: World, bot: str | None = None, write: bool = True, **fields: str) -> None:
    owner, action = w.bot(bot), fields.get("as", "grant")
    owner.provided = True
    if action in ("revoke", "restore") and not owner.workspace:
        raise Refusal("no-workspace")
    if action == "revoke":
        owner.workspace = "revoked"
    elif action == ("restore" if owner.workspace == "revoked" else "grant"):
        owner.workspace = "writable" if write else "readable"


def _open_workspace(bot: Bot, *, write: bool) -> None:
    if bot.workspace in (None, "revoked"):
        raise Refusal("workspace-revoked" if bot.workspace else "no-workspace")
    if write and bot.workspace == "readable":
        raise Refusal("workspace-read-only")


def _authorize(w: World, source: Message | None, file: str, turn: Turn | None) -> str:
    """Returns the file's name."""
    if turn and (turn.state != "running" or w.now >= turn.due):
        raise Refusal("turn-expired")
    item = source.attention.get(turn.inbox.bot.name) if source and turn else None
    admitted = not turn or (item and item.reasons and item.inbox.place is turn.inbox.place)
    if not (source and source.chain.original and source.kind == "inbound" and admitted):
        raise Refusal("attachment-unavailable")
    if not source.chain.content:
        raise Refusal("source-retracted" if source.chain.gone else "revision-conflict")
    if file not in source.chain.files():
        removed = file in dict(source.chain.original.files)
        raise Refusal("file-removed" if removed else "attachment-unavailable")
    account = source.place.account
    if not account or authority.barrier(account, source.place.name):
        raise Refusal("grant-revoked")
    if turn and not authority.may_speak(turn.inbox):
        raise Refusal("grant-revoked")
    if not authority.can(account, "files"):
        raise Refusal("capability-unavailable")
    if w.impostor:
        raise Refusal("provider-unavailable")
    if not authority.leased(w, account, authority.consumer(w, account)):
        raise Refusal("consumer-unavailable")
    if turn:
        _open_workspace(turn.inbox.bot, write=True)
    return source.chain.files()[file]


def _acquire(w: World, source: Message | None, turn: Turn | None, fields: dict[str, Any]) -> Result:
    """The bytes are downloaded once, whoever asks and however often."""
    file = str(fields["file"])
    name, key = _authorize(w, source, file, turn), (found(source), file)
    w.drop_silent_downloads()
    if key not in w.downloads:
        mine = w.downloads[key] = Download(w.now + w.policy.attempt_seconds)
        try:
            if not _transfer(w, key, turn, fields):
                return {"outcome": "crashed"}
        except Refusal:
            if w.downloads.get(key) is mine:
                del w.downloads[key]
            raise
    held = w.downloads[key]
    if held.until is not None:
        raise Refusal("transfer-busy")
    if held.size is None:
        raise Refusal("file-missing")
    downloads = sum(account.downloads for account in w.declared)
    return {"outcome": "saved", "size": held.size, "downloads": downloads, "name": name}


def _transfer(
    w: World, key: tuple[Message, str], turn: Turn | None, fields: dict[str, Any]
) -> bool:
    """False if the host died in it."""
    (source, file), mine, cut = key, w.downloads[key], False
    account, provider = found(source.place.account), fields.get("provider")
    size = None if provider == "fails" else account.served.get(file)
    account.downloads += size is not None
    for line in fields.get("during", ()):
        w.play(line)
        cut |= bool(authority.barrier(account, source.place.name))
    if provider == "crash":
        authority.restart(w)
        return False
    if size is None:
        raise Refusal("download-failed")
    _authorize(w, source, file, turn)
    if cut:
        raise Refusal("grant-revoked")
    if w.downloads.get(key) is not mine:
        raise Refusal("transfer-cancelled")
    if size > w.policy.max_file_bytes:
        raise Refusal("too-large")
    mine.until, mine.size = None, size
    return True


@step("download")
def download(w: World, of: str, impostor: bool = False, **fields: Any) -> Result:
    source, w.impostor = repairs.named(w, fields | {"id": of}), impostor
    try:
        result = _acquire(w, source, None, fields)
    finally:
        w.impostor = False
    return {key: value for key, value in result.items() if key != "name"}


@step("save")
def save(w: World, bot: str | None = None, of: str | None = None, **fields: Any) -> Result:
    turn, owner = w.turn(bot), w.bot(bot)
    _provide(owner)
    listing = (source for source, files in turn.files.items() if fields["file"] in files)
    source = next(listing, None) if of is None else repairs.named(w, fields | {"id": of})
    result = _acquire(w, source, turn, fields)
    if "name" in result:  # under its last path component, and over nothing that is there
        last = PurePosixPath(re.split(r"[/\\]", result["name"])[-1])
        names = (f"{last.stem}-{n}{last.suffix}" if n > 1 else last.name for n in count(1))
        paths = ((turn.inbox.place, name) for name in names)
        path = next(path for path in paths if path not in owner.folder)
        owner.copies.setdefault(fields["file"], path)
        owner.folder[path], result["name"] = result["size"], path[1]
    return result


@step("stored")
def stored(w: World, resize: int | None = None, delete: bool = False) -> Result:
    for held in w.downloads.values():
        if held.size is not None and (delete or resize is not None):
            held.size = None if delete else resize
    return {"sizes": sorted(d.size for d in w.downloads.values() if d.size is not None)}


def select(w: World, bot: Bot, path: Path) -> Selection:
    turn = turns.held(w, bot.name)
    _open_workspace(bot, write=False)
    if not bot.active:
        raise Refusal("grant-revoked")
    w.drop_silent_downloads()
    if path[1].startswith(("/", "../")):
        raise Refusal("outside-workspace")
    if path not in bot.folder:
        raise Refusal("file-unavailable")
    if not 0 < bot.folder[path] <= w.policy.max_file_bytes:
        raise Refusal("too-large" if bot.folder[path] else "invalid-file")
    selection = Selection(turn, path[1], bot.folder[path])
    turn.selected.add(selection)
    return selection


@step("import")
def import_file(w: World, path: str, bot: str | None = None, size: int | None = None) -> Result:
    owner = w.turn(bot).inbox.bot
    _provide(owner)
    if size is not None and owner.workspace:
        owner.folder[None, path.rpartition("/")[2]] = size
    near = w.turn(bot).inbox.place, path
    selection = w.selections[path] = select(
        w, owner, near if near in owner.folder else (None, path)
    )
    return {"outcome": "imported", "name": selection.name, "size": selection.size}
