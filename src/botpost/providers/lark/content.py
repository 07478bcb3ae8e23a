"""Lark's message bodies, to plain text and back."""

import json
import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from botpost.events import File
from botpost.provider import TextLimit

FILE_TYPES = frozenset({"file", "image", "audio", "media"})

_PLACEHOLDER = re.compile(r"@_user_\d+")
_LINE_TAGS = {"hr": "---", "img": "[image]", "media": "[video]"}

# Lark documents no escape, so a zero-width space goes inside whatever it would interpret:
# a tag, a [label](url) link, or the placeholder of a mention.
_BREAK = "\u200b"
_MARKUP = re.compile(r"<(?=[\s/]*+(?:at\b|[bius]\s*+>))|\](?=\()|@(?=_(?:all|user))", re.IGNORECASE)

TEXT_LIMIT = TextLimit(
    # Lark's 150 KB is for the whole request, where text is JSON inside a JSON string.
    size=128_000,
    unit="utf-8",
    escapes={c: json.dumps(json.dumps(c)[1:-1])[1:-1] for c in ['"', "\\", *map(chr, range(32))]}
    | {c: c + _BREAK for c in "<]@"},
)


def write(text: str, mentions: Sequence[str]) -> dict[str, str]:
    """The content of a text message that pings `mentions` and nobody else."""
    pings = "".join(f'<at user_id="{user}"></at> ' for user in mentions)
    return {"text": pings + _MARKUP.sub(rf"\g<0>{_BREAK}", text)}


def read(
    message_id: str, kind: str, content: str, labels: Mapping[str, str]
) -> tuple[str, tuple[File, ...]]:
    """A body's text and files. `labels` is what each mention's placeholder stands for."""
    if kind not in FILE_TYPES and kind not in ("text", "post"):
        return f"[{kind}]", ()  # cards and the like are rendered differently on each read
    body = json.loads(content)
    if kind == "text":
        return _PLACEHOLDER.sub(lambda found: labels.get(found[0], found[0]), body["text"]), ()
    if kind != "post":
        return "", (_file(message_id, body, kind),)
    post = body if "content" in body else next(iter(body.values()))  # may be keyed by locale
    rows = post["content"] or ()
    lines = ["".join(_node_text(node, labels) for node in row) for row in rows]
    files = [
        _file(message_id, node, "image" if node["tag"] == "img" else node["tag"])
        for row in rows
        for node in row
        if node["tag"] in ("img", "media", "file")
    ]
    title = [post["title"]] if post.get("title") else []
    return "\n".join(title + lines), tuple({file.id: file for file in files}.values())


def _node_text(node: Mapping[str, Any], labels: Mapping[str, str]) -> Any:
    text = node.get("text") or ""
    match node["tag"]:
        case "at":
            user = node["user_id"]
            return labels.get(user) or ("@_all" if user in ("all", "@_all") else f"@{user}")
        case "a":
            address = node.get("href") or text
            return address if text in ("", address) else f"[{text}]({address})"
        case "code_block":
            language = (node.get("language") or "").lower()
            return f"```{language}\n{text.removesuffix(chr(10))}\n```"
        case "emotion":
            return f":{node['emoji_type']}:"
        case tag:
            return _LINE_TAGS.get(tag, text)


def _file(message_id: str, body: Mapping[str, Any], kind: str) -> File:
    key = body["image_key" if kind == "image" else "file_key"]
    # The id is a digest, so that showing it to a model reveals no resource key.
    digest = sha256("\0".join((message_id, key)).encode()).hexdigest()[:32]
    return File(id=digest, key=key, name=body.get("file_name") or kind)
