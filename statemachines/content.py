"""Content: the text, mentions and files of a revision, in the form that is stored and compared."""

import json
import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from botpost.errors import InvalidInput, invalid
from botpost.events import File
from botpost.policy import Policy

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Content(NamedTuple):
    text: str
    mentions: str | None = None
    """A JSON list, sorted and without repeats."""
    files: str | None = None
    """A JSON list of descriptors."""

    def hash(self) -> str:
        return hash_of(*self)

    def mentioned(self) -> tuple[str, ...]:
        return tuple(json.loads(self.mentions)) if self.mentions else ()

    def descriptors(self) -> tuple[File, ...]:
        return tuple(File(**fields) for fields in json.loads(self.files)) if self.files else ()


def hash_of(*fields: object) -> str:
    return blake2b(json.dumps(fields).encode(), digest_size=16).hexdigest()


def clean(text: str) -> str:
    """A NUL or a lone surrogate becomes U+FFFD."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def clip(policy: Policy, text: str) -> str:
    """A reason or a provider's id that must be stored, whatever it holds."""
    return clean(text[: policy.max_id_characters])


def past_limit(field: str, limit: int, unit: str) -> InvalidInput:
    return invalid(field, f"the limit is {limit:,} {unit}", limit=limit)


def check_id(policy: Policy, field: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise invalid(field, "must be a non-empty string")
    if len(value) > policy.max_id_characters:
        raise past_limit(field, policy.max_id_characters, "characters")
    if clean(value) != value:
        raise invalid(field, "must hold no NUL or lone surrogate")
    return value


def normalise(
    policy: Policy, text: str, mentions: Sequence[str] = (), files: Sequence[File] = ()
) -> Content:
    """Raises `InvalidInput`, naming the field and the limit."""
    limit = policy.max_text_bytes
    if len(text) <= limit:
        text = clean(text)
    # A character is four bytes at most, so short text need not be encoded to be measured.
    if len(text) > limit or (len(text) * 4 > limit and len(text.encode()) > limit):
        raise past_limit("text", limit, "bytes of UTF-8")
    if not mentions and not files:
        return Content(text)
    return Content(text, _mentions(policy, mentions), _files(policy, files))


def _mentions(policy: Policy, mentions: Sequence[str]) -> str | None:
    if len(mentions) > policy.max_mentions:
        raise past_limit("mentions", policy.max_mentions, "mentions")
    ids = sorted({check_id(policy, "mentions", mention) for mention in mentions})
    return json.dumps(ids) if ids else None


def _files(policy: Policy, files: Sequence[File]) -> str | None:
    if len(files) > policy.max_files:
        raise past_limit("files", policy.max_files, "files")
    stored = [
        {
            field: check_id(policy, f"files.{field}", clean(value) if field == "name" else value)
            for field, value in file.model_dump(exclude_none=True).items()
            if value
        }
        for file in files
    ]
    return json.dumps([{"name": "", **fields} for fields in stored]) if stored else None
