"""What every decoder does with a message's parts. Needs no extra."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from botpost.events import Edit, File, Message

MAX_FILES = 32
"""By default, the core refuses a message with more."""

_KIND = re.compile(r"[\w .-]{1,64}", re.ASCII)


class Body(NamedTuple):
    text: str
    files: tuple[File, ...] = ()


class Quoted(NamedTuple):
    """The files that a reply is given from the message that it answers."""

    files: tuple[File, ...] = ()
    changed: bool = False
    """That message is edited, recalled or unread, so an earlier lookup may have found others."""


def unreadable(kind: object) -> str:
    """The marker of a part that cannot be read. A sender chose `kind`, so it is checked."""
    return f"[unreadable: {kind if isinstance(kind, str) and _KIND.fullmatch(kind) else 'part'}]"


def with_files(body: Body, more: Iterable[File]) -> Body:
    """Add files, each once. Those past the limit leave a marker."""
    added = list({file.id: file for file in more}.values())
    room = max(MAX_FILES - len(body.files), 0)
    marker = f"\n{unreadable(f'{len(added) - room} more files')}" if len(added) > room else ""
    return Body(body.text + marker, (*body.files, *added[:room]))


def as_edit(message: Message, at: float | None) -> Edit:
    return Edit(
        conversation=message.conversation,
        id=message.id,
        sender=message.sender,
        text=message.text,
        mentions=message.mentions,
        files=message.files,
        at=at,
    )


def keeping_files(reply: Message) -> Edit:
    """Follows an unedited reply in a fetch, so that a change to its parent is no edit of it.

    Dated as the reply itself, it loses to every real edit.
    """
    return as_edit(reply, reply.at).model_copy(update={"files": None})
