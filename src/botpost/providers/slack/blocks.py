"""Slack's blocks as text, and the users that they mention. Never raises on any JSON value."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from botpost.providers.parts import unreadable
from botpost.providers.wire import items, obj, word

MAX_DEPTH = 24

_MENTION = re.compile(r"<@([\w.-]+)(?:\|[^<>]*)?>", re.ASCII)
_CODE = re.compile(r"```.*?```|(?<!\w)`[^`\n]++`(?!\w)", re.DOTALL)

# The fields that hold what a block shows, in the order shown.
_PARTS = {
    "section": ("text", "fields", "accessory"),
    "card": ("hero_image", "title", "subtitle", "body", "subtext", "actions"),
    "container": ("title", "rich_text_title", "subtitle", "child_blocks"),
    "plan": ("title", "tasks"),
    "task_card": ("title", "status", "details", "output", "sources"),
    "input": ("label", "element", "hint"),
    "action_cell": ("element",),
    "divider": (),
    **dict.fromkeys(("header", "alert", "plain_text", "tag"), ("text",)),
    **dict.fromkeys(("rich_text", "context", "actions", "carousel"), ("elements",)),
}
_OTHER_PARTS = (
    *("title", "label", "text", "alt_text", "description", "details", "output"),
    *("placeholder", "options", "elements", "title_url", "url"),
)

# Elements that name something, written as a message's `text` writes them.
_REFERENCES = {
    "channel": ("channel_id", "<#{}>"),
    "usergroup": ("usergroup_id", "<!subteam^{}>"),
    "broadcast": ("range", "<!{}>"),
    "emoji": ("name", ":{}:"),
    "color": ("value", "{}"),
    "date": ("fallback", "{}"),
}


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def lines(parts: Iterable[str]) -> str:
    return "\n".join(filter(None, parts))


def quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def link(address: object, label: str) -> str:
    if not word(address):
        return label
    return f"<{address}|{label}>" if label and label != address else f"<{address}>"


def mentions_in(markup: str) -> list[str]:
    """Read before unescaping: a `<@U1>` that was typed arrives as entities, and is no mention."""
    if "<@" not in markup:
        return []
    return _MENTION.findall(_CODE.sub(" ", markup) if "`" in markup else markup)


class Blocks:
    """Renders one author's blocks, and notes what it meets on the way."""

    def __init__(self) -> None:
        self.mentions: list[str] = []
        self.shown_as_code: set[str] = set()
        """User ids that rich text shows as code."""
        self.literals: list[str] = []
        """The pieces of rich text that a message's `text` would repeat as they are."""

    def markup(self, text: object) -> str:
        markup = word(text) or ""
        self.mentions += mentions_in(markup)
        return unescape(markup)

    def render(self, node: object, depth: int = 0) -> str:
        if depth > MAX_DEPTH:
            return unreadable("nesting")
        if isinstance(node, list):
            return lines(self.render(child, depth + 1) for child in node)
        if not isinstance(node, dict):
            return unescape(word(node) or "")
        kind = word(node.get("type"))
        if kind in _PARTS:
            return self._parts(node, _PARTS[kind], depth)
        match kind:
            case "mrkdwn" | "markdown":
                return self.markup(node.get("text"))
            case "raw_text" | "raw_number":
                number = node.get("value")
                is_number = isinstance(number, float) or (
                    isinstance(number, int) and number.bit_length() < 1024
                )
                return word(node.get("text")) or (str(number) if is_number else "")
            case "rich_text_section":
                return self._inline(node, code=False)
            case "rich_text_preformatted":
                return f"```{self._inline(node, code=True)}```"
            case "rich_text_quote":
                return quoted(self._inline(node, code=False))
            case "rich_text_list":
                entries = (self.render(entry, depth + 1) for entry in items(node.get("elements")))
                if node.get("style") == "ordered":
                    return lines(f"{n}. {entry}" for n, entry in enumerate(entries, 1))
                return lines(f"• {entry}" for entry in entries)
            case "table" | "data_table":
                rows = (self._row(row, depth) for row in items(node.get("rows")))
                return lines((self.render(node.get("caption"), depth + 1), *rows))
            case "button" | "workflow_button":
                label = self.render(node.get("text"), depth + 1)
                return f"[button: {link(node.get('url'), label)}]"
            case "text" | "link" | "url" | "user" | "emoji":
                return self._element(node, code=False)
        shown = self._parts(node, _OTHER_PARTS, depth)
        return shown if shown and kind is None else lines((shown, unreadable(kind)))

    def _parts(self, node: Mapping[str, Any], names: Iterable[str], depth: int) -> str:
        return lines(self.render(node[name], depth + 1) for name in names if name in node)

    def _row(self, row: object, depth: int) -> str:
        cells = (self.render(cell, depth + 1) for cell in items(row))
        return " | ".join(cell.replace("\n", " ").replace("|", r"\|") for cell in cells)

    def _inline(self, node: Mapping[str, Any], *, code: bool) -> str:
        return "".join(self._element(obj(e), code=code) for e in items(node.get("elements")))

    def _element(self, element: Mapping[str, Any], *, code: bool) -> str:
        kind, text = word(element.get("type")), word(element.get("text")) or ""
        styled = obj(element, "style").get("code") is True
        if kind == "text":
            self.literals.append(text)
            if code or styled:
                self.shown_as_code.update(_MENTION.findall(text))
        elif kind == "user" and (user := word(element.get("user_id"))):
            self.literals.append(user)
            (self.shown_as_code.add if code or styled else self.mentions.append)(user)
            text = f"<@{user}>"
        elif kind in _REFERENCES and (name := word(element.get(_REFERENCES[kind][0]))):
            if kind in ("channel", "usergroup"):
                self.literals.append(name)
            text = _REFERENCES[kind][1].format(name)
        else:
            if kind == "link":
                address = word(element.get("url")) or ""
                self.literals += [address] if text in address else [address, text]
            text = link(element.get("url"), text) or unreadable(kind)
        return f"`{text}`" if styled and not code else text
