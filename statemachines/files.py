"""The ids and names of files, and the facts that need no store."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from botpost.events import File
from botpost.results import Attachment
from botpost.statemachines.content import hash_of

_FILE_ID = re.compile(r"f([1-9][0-9]{0,17})-[0-9a-f]{12}")
_REORDERING = frozenset("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_NAME_BYTES = 200
_SUFFIX_CHARACTERS = 16


def file_id(source: int, file: File) -> str:
    """What a model sees. It is the same in every revision that lists the file."""
    return f"f{source}-{hash_of(source, file.id, file.key)[:12]}"


def source_of(file_id: str) -> int | None:
    match = _FILE_ID.fullmatch(file_id)
    return int(match[1]) if match else None


def attachments(source: int, files: Iterable[File]) -> tuple[Attachment, ...]:
    return tuple(Attachment(file_id(source, file), file.name) for file in files)


def identity(fingerprint: str, conversation: str, message: str | None, file: File) -> str:
    """Names the bytes, whichever source leads to them."""
    return hash_of(fingerprint, conversation, file.message or message, file.id, file.key)


def selection_id(turn: int, name: str, sha256: str) -> str:
    """Another try that imports the same result gets the same id, so its reply is a duplicate."""
    return f"r{turn}-{seal(name, sha256)}"


def seal(name: str, sha256: str) -> str:
    return hash_of(name, sha256)


def safe_name(name: str) -> str:
    """The last path component, without controls or direction marks, and short enough to create."""
    last = re.split(r"[/\\]", name)[-1]
    shown = (c for c in last if unicodedata.category(c) not in ("Cc", "Cs", "Zl", "Zp"))
    last = "".join(c for c in shown if c not in _REORDERING).strip()
    if not last.strip("."):
        return "attachment"
    suffix = PurePosixPath(last).suffix
    suffix = suffix if len(suffix) <= _SUFFIX_CHARACTERS else ""
    stem = last.removesuffix(suffix).encode()[: _NAME_BYTES - len(suffix.encode())]
    return stem.decode(errors="ignore") + suffix


CONVERSATIONS = "conversations"


class Workspace(NamedTuple):
    folder: Path
    own: Path = Path()
    """Relative to it: where the files of one conversation are saved."""
