"""Lark's message bodies, as plain text and file descriptors."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from itertools import groupby
from typing import Any

from botpost.events import File
from botpost.providers.lark import cards
from botpost.providers.lark.markup import Labels, link, markdown, mention, plain_text
from botpost.providers.parts import Body, unreadable, with_files
from botpost.providers.wire import items, load_object, obj, word

CARD, FORWARD = "interactive", "merge_forward"

_Node = Mapping[str, Any]

_FILE_TYPES = ("file", "image", "audio", "media", "video")
_FILE_TAGS = {"img": "[image]", "media": "[video]", "audio": "[audio]", "file": ""}
_EVENT = ("event", "summary", "start_time", "end_time")
# The types that are a few fields: what to call each, and then those fields.
_RECORDS = {
    "location": ("location", "name", "latitude", "longitude"),
    "share_chat": ("shared chat", "chat_id"),
    "share_user": ("shared contact", "user_id"),
    **dict.fromkeys(("calendar", "general_calendar", "share_calendar_event"), _EVENT),
    "video_chat": ("call", "topic", "start_time"),
    "todo": ("task", "summary", "due_time"),
    "vote": ("poll", "topic", "options"),
    "hongbao": ("red packet", "text"),
}
# What the outline of a 2.0 card says in place of its content.
_UPGRADE_NOTICE = "请升级至最新版本客户端"


class _Line(str):
    """The text of a node that shares its line with no other."""


def read(holder: str, kind: str, content: str, labels: Labels) -> Body:
    """`holder` is the id of the message through which Lark serves the files.

    A part that cannot be read leaves a marker. A body of the wrong shape raises.
    """
    if kind not in ("text", "post", "folder", CARD, *_FILE_TYPES, *_RECORDS):
        return Body(unreadable(kind))  # a forward's messages take another request
    body = json.loads(content)
    if kind == "text":
        return Body(plain_text(body["text"], labels))
    if kind == "post":
        return _post(holder, body, labels)
    if kind == "folder":
        return Body(_folder(body))
    if kind == CARD:
        return Body(_card(body, labels) or unreadable("card"))
    if kind in _RECORDS:
        return Body(_record(kind, body, labels))
    return Body(word(body.get("speech_to_text")) or "", (_file(holder, body, kind),))


def created(message: _Node, field: str = "create_time") -> int:
    """In milliseconds, or 0 if it is not given."""
    digits = str(message.get(field))
    return int(digits) if digits.isdecimal() and len(digits) < 15 else 0


def date(message: _Node, field: str = "create_time") -> str:
    """Empty if it is not given."""
    seconds = created(message, field) // 1000
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC" if seconds else ""


def _post(holder: str, body: _Node, labels: Labels) -> Body:
    post = body
    if not {"content", "content_v2", "title"} & body.keys():  # keyed by locale
        locales = sorted(name for name in body if isinstance(body[name], dict))
        post = body[locales[0]] if locales or "files" not in body else body
    # `content_v2` keeps the Markdown that `content` simplifies, but not that Markdown's images.
    rows, simplified = post.get("content_v2") or [], post.get("content") or []
    lines = _rows(post.get("title"), rows or simplified, labels)
    files = [
        _file(holder, node, "image" if node["tag"] == "img" else node["tag"])
        for row in (*simplified, *rows)
        for node in items(row)
        if isinstance(node, dict) and word(node.get("tag")) in _FILE_TAGS and _has_key(node)
    ]
    for entry in map(obj, items(body.get("files") or post.get("files"))):
        if entry.get("is_folder"):
            lines.append(_folder(entry))
        elif _has_key(entry):
            files.append(_file(holder, entry, "file"))
        else:
            lines.append(unreadable("file"))
    return with_files(Body("\n".join(lines)), files)


def _rows(title: object, rows: list[Any], labels: Labels, *, in_card: bool = False) -> list[str]:
    if not isinstance(rows, list):
        raise TypeError
    lines = [text] if (text := word(title)) else []
    for row in rows:
        nodes = row if isinstance(row, list) else [row] * (row is not None)
        parts = [_node_text(n if isinstance(n, dict) else {}, labels, in_card) for n in nodes]
        for kind, run in groupby(parts or [""], type):
            lines.append(("\n" if kind is _Line else "").join(run))
    return lines


def _node_text(node: _Node, labels: Labels, in_card: bool) -> str:
    text, tag = word(node.get("text")) or "", word(node.get("tag"))
    match tag:
        case "text":
            return _Line(unreadable("card")) if in_card and _UPGRADE_NOTICE in text else text
        case "md":
            return markdown(text, labels)
        case "at" if user := word(node.get("user_id")):
            return mention(user, labels)
        case "a":
            return link(text, node.get("href"))
        case "code_block":
            language = (word(node.get("language")) or "").lower()
            return _Line(f"```{language}\n{text.removesuffix(chr(10))}\n```")
        case "emotion" if name := word(node.get("emoji_type")):
            return f":{name}:"
        case "hr":
            return "---"
        case str() if in_card:
            return _Line(cards.read(node, labels))
        case str() if tag in _FILE_TAGS and _has_key(node):
            return _FILE_TAGS[tag]
    return text or _Line(unreadable(tag))


def _card(body: _Node, labels: Labels) -> str:
    """From the card's source if Lark gave it, and else from its outline, which is like a post."""
    card = load_object(word(body.get("user_dsl")) or "") or obj(body, "card") or body
    rows = items(card.get("elements"))
    if any(isinstance(row, list) for row in rows):
        return "\n".join(_rows(card.get("title"), rows, labels, in_card=True))
    return cards.read(card, labels)


def _record(kind: str, body: _Node, labels: Labels) -> str:
    name, *fields = _RECORDS[kind]
    lines = [f"[{name}]"]
    for field in fields:
        value = body.get(field)
        if field.endswith("_time"):
            value = date(body, field)
        elif isinstance(value, dict):
            value = _post("", value, labels).text
        elif isinstance(value, list):
            value = "; ".join(map(str, value))
        if value not in (None, ""):
            lines.append(f"{field}: {value}")
    return "\n".join(lines)


def _folder(entry: _Node) -> str:
    """Lark's API serves a folder's name, and nothing in it."""
    return f"{unreadable('folder')} {word(entry.get('file_name')) or ''}".rstrip()


def _has_key(node: _Node) -> bool:
    return word(node.get("image_key" if node.get("tag") == "img" else "file_key")) is not None


def _file(holder: str, body: _Node, kind: str) -> File:
    key = body["image_key" if kind == "image" else "file_key"]
    # The id is a digest, so that showing it to a model reveals no resource key.
    digest = sha256("\0".join((holder, key)).encode()).hexdigest()[:32]
    return File(id=digest, key=key, name=word(body.get("file_name")) or kind)
