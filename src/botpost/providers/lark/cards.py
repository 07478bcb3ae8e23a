"""A card's source, in version 1.0 or 2.0 of Lark's card JSON, as lines of text."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from botpost.providers.lark.markup import Labels, link, markdown, mention
from botpost.providers.parts import unreadable
from botpost.providers.wire import items, obj, word

# Where a component keeps words or other components, in reading order. A callback's `value`,
# styles and settings are shown to nobody.
_PARTS = (
    *("header", "title", "subtitle", "text_tag_list", "label", "text", "placeholder"),
    *("default_value", "initial_date", "initial_time", "initial_datetime", "alt"),
    *("body", "elements", "fields", "columns", "actions", "options", "persons", "extra"),
)
_MEDIA = {
    **dict.fromkeys(("img", "image", "img_combination", "select_img"), "image"),
    **{tag: tag for tag in ("audio", "video", "chart")},
}
_DECORATIONS = ("br", "standard_icon", "custom_icon")
_MAX_DEPTH = 64


def read(card: Mapping[str, Any], labels: Labels) -> str:
    return "\n".join(_lines(card, labels, 0))


def _lines(node: object, labels: Labels, depth: int) -> Iterator[str]:
    if depth > _MAX_DEPTH:
        yield unreadable("nested part")
    elif isinstance(node, list):
        for part in node:
            yield from _lines(part, labels, depth + 1)
    elif isinstance(node, Mapping):
        yield from _component(node, labels, depth + 1)
    elif node not in (None, ""):
        yield str(node)


def _component(node: Mapping[str, Any], labels: Labels, depth: int) -> list[str]:
    tag = word(node.get("tag"))
    if tag == "table":
        return _table(node, labels, depth)
    if tag == "hr":
        return ["---"]
    lines = _words(node, tag, labels)
    for name in _PARTS:
        part = node.get(name) or _first_translation(node.get(f"i18n_{name}"))
        lines += _lines(part, labels, depth)
    if address := _address(node):
        inline = len(lines) == 1 and tag != "interactive_container"
        lines = [link(lines[0], address)] if inline else [*lines, address]
    if tag == "checker":
        lines = [f"[{'x' if node.get('checked') else ' '}] {' '.join(lines)}"]
    if tag in _MEDIA:
        return [*lines, unreadable(_MEDIA[tag])]  # Lark serves no file of a card
    is_empty = "content" in node or any(name in node for name in _PARTS) or tag in _DECORATIONS
    return lines if lines or tag is None or is_empty else [unreadable(tag)]


def _words(node: Mapping[str, Any], tag: str | None, labels: Labels) -> list[str]:
    if user := word(node.get("user_id")) or word(node.get("id") if tag is None else None):
        return [mention(user, labels)]
    translations = node.get("i18n_content") or node.get("i18n")
    if text := word(node.get("content")) or word(_first_translation(translations)):
        return [text if tag == "plain_text" else markdown(text, labels)]
    return []


def _first_translation(by_locale: object) -> object:
    """In the order of the locales' names, since the order of keys can differ between reads."""
    return next((value for _, value in sorted(obj(by_locale).items()) if value), None)


def _address(node: Mapping[str, Any]) -> str | None:
    given = [node.get("url"), node.get("href")]
    given += [obj(node, name).get("url") for name in ("multi_url", "card_link")]
    given += [obj(behaviour).get("default_url") for behaviour in items(node.get("behaviors"))]
    return next(filter(None, map(word, given)), None)


def _table(node: Mapping[str, Any], labels: Labels, depth: int) -> list[str]:
    columns = {str(obj(c).get("name")): obj(c) for c in items(node.get("columns"))}
    places = {name: place for place, name in enumerate(columns)}

    def cell(value: object) -> str:
        text = " ".join(_lines(value, labels, depth))
        if not text and value not in (None, "", []):
            text = json.dumps(value, ensure_ascii=False, sort_keys=True)
        return markdown(text, labels).replace("\n", " ")

    lines = [" | ".join(cell(c.get("display_name") or name) for name, c in columns.items())]
    for row in map(obj, items(node.get("rows"))):
        names = sorted((name for name in row if name in places), key=places.__getitem__)
        # A row with gaps names its cells, so that the text grows no faster than the card.
        whole = len(names) == len(places)
        lines.append(" | ".join(cell(row[n]) if whole else f"{n}: {cell(row[n])}" for n in names))
    return lines
