"""All that the author of a Slack message put in it. Never raises on any JSON value.

That is its `text`, its blocks, and those attachments that are no link previews: forwards, pasted
tables and an app's cards. A display name, or anything else that can change by itself, is left out.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from botpost.providers.parts import unreadable
from botpost.providers.slack.blocks import (
    MAX_DEPTH,
    Blocks,
    lines,
    link,
    mentions_in,
    quoted,
    unescape,
)
from botpost.providers.wire import items, obj, word

SlackMessage = Mapping[str, Any]

_UNFURL_FIELDS = (
    *("from_url", "original_url", "app_unfurl_url"),
    *("is_app_unfurl", "is_msg_unfurl", "is_reply_unfurl", "is_thread_root_unfurl"),
)
_NO_FALLBACK = "[no preview available]"
_MARKUP_CHARACTERS = 64  # usually between two literals; a longer search would be quadratic
_WORD = re.compile(r"[^\W_]+")


class Content(NamedTuple):
    text: str
    mentions: tuple[str, ...]
    files: list[SlackMessage]
    """Slack's file objects: the message's own, then those of its forwards."""


def through_an_app(message: SlackMessage) -> bool:
    return bool(message.get("bot_id") or message.get("app_id") or message.get("bot_profile"))


def content_of(message: SlackMessage, depth: int = 0) -> Content:
    markup = word(message.get("text")) or ""
    text, named = unescape(markup), mentions_in(markup)
    files: list[SlackMessage] = []
    if message.get("blocks") or message.get("attachments") or message.get("files"):
        blocks, has_link = Blocks(), "<http" in markup
        parts = [text, _beyond_text(text, items(message.get("blocks")), blocks)]
        for file in map(obj, items(message.get("files"))):
            if not _is_id(file.get("id")) or file.get("mode") == "hidden_by_limit":
                parts.append(unreadable("file"))
            elif file.get("mode") != "tombstone":
                files.append(file)
        for attachment in map(obj, items(message.get("attachments"))):
            if _is_forward(attachment, message):
                forward = _forward(attachment, depth + 1)
                parts.append(forward.text)
                files += forward.files
            elif not _is_unfurl(attachment, message, has_link):
                parts.append(_card(attachment, blocks))
        text = lines(parts)
        named = [user for user in named if user not in blocks.shown_as_code] + blocks.mentions
    return Content(text, tuple(dict.fromkeys(named)), files)


def _is_id(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isprintable()


def _beyond_text(text: str, nodes: list[Any], blocks: Blocks) -> str:
    """What the blocks add. A person's `text` repeats them, and an app's may be only a summary."""
    is_rich = [obj(node).get("type") == "rich_text" for node in nodes]
    rendered: list[str] = []
    literals: list[str] = []
    for node, rich in zip(nodes, is_rich, strict=True):
        blocks.literals.clear()
        rendered.append(blocks.render(node))
        literals += blocks.literals if rich else ()
    repeated = bool(text) and _occur_in(text, literals)
    shown = zip(rendered, is_rich, strict=True)
    added = lines(part for part, rich in shown if part != text and not (rich and repeated))
    return "" if added in text else added


def _occur_in(text: str, literals: Iterable[str]) -> bool:
    """Whether the text has their words, in order. Markup and emoji are written differently."""
    at = 0
    for literal in map(unescape, literals):
        if (whole := text.find(literal, at, at + len(literal) + _MARKUP_CHARACTERS)) >= 0:
            at = whole + len(literal)
            continue
        for piece in _WORD.findall(literal):
            if (at := text.find(piece, at)) < 0:
                return False
            at += len(piece)
    return True


def _is_forward(attachment: SlackMessage, message: SlackMessage) -> bool:
    has_no_link = not (message.get("text") or message.get("blocks"))
    return bool(attachment.get("is_share") or (attachment.get("is_msg_unfurl") and has_no_link))


def _is_unfurl(attachment: SlackMessage, message: SlackMessage, has_link: bool) -> bool:
    if any(map(attachment.get, _UNFURL_FIELDS)):
        return True
    if through_an_app(message) or message.get("subtype") == "bot_message":
        return has_link and bool(attachment.get("service_name"))
    # Besides a forward, Slack's own clients attach only blocks, such as a pasted table.
    return bool(message.get("text")) and not attachment.get("blocks")


def _forward(attachment: SlackMessage, depth: int) -> Content:
    """Somebody else wrote it, so every line is quoted, and its mentions address nobody."""
    if depth > MAX_DEPTH:
        return Content(unreadable("nesting"), (), [])
    originals = [obj(entry, "message") for entry in items(attachment.get("message_blocks"))]
    message = {
        name: [part for holder in (*originals, attachment) for part in items(holder.get(name))]
        for name in ("blocks", "attachments", "files")
    }
    # Whether an app wrote it is not told, and its cards must not pass for link previews.
    inner = content_of(message | {"text": attachment.get("text"), "subtype": "bot_message"}, depth)
    blocks = Blocks()
    image = unreadable("image") if attachment.get("image_url") else ""
    body = lines((_heading(attachment, blocks), inner.text, _fields(attachment, blocks), image))
    if not (body or inner.files):
        body = _fallback(attachment, blocks) or unreadable("forward")
    author = attachment.get("author_id")
    opening = f"[forwarded from <@{author}>]" if _is_id(author) else "[forwarded]"
    return Content(lines((opening, quoted(body))), (), inner.files)


def _card(attachment: SlackMessage, blocks: Blocks) -> str:
    shown = lines(
        (
            blocks.render(attachment.get("author_name")),
            _heading(attachment, blocks),
            blocks.markup(attachment.get("text")),
            _fields(attachment, blocks),
            blocks.render([*items(attachment.get("blocks")), *items(attachment.get("actions"))]),
            blocks.markup(attachment.get("footer")),
        )
    )
    shown = shown or _fallback(attachment, blocks)
    if attachment.get("image_url"):
        return lines((shown, unreadable("image")))
    return shown or (unreadable("attachment") if attachment.keys() - {"id", "color"} else "")


def _heading(attachment: SlackMessage, blocks: Blocks) -> str:
    pretext, title = (blocks.markup(attachment.get(name)) for name in ("pretext", "title"))
    return lines((pretext, link(attachment.get("title_link"), title)))


def _fields(attachment: SlackMessage, blocks: Blocks) -> str:
    pairs = (
        (blocks.render(field.get("title")), blocks.markup(field.get("value")))
        for field in map(obj, items(attachment.get("fields")))
    )
    return lines(": ".join(filter(None, pair)) for pair in pairs)


def _fallback(attachment: SlackMessage, blocks: Blocks) -> str:
    fallback = attachment.get("fallback")
    return "" if fallback == _NO_FALLBACK else blocks.markup(fallback)
