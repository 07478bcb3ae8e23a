"""A merged forward: the flat list that Lark gives for it, as quoted text and files."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from botpost.events import File
from botpost.providers.lark import content
from botpost.providers.lark.markup import MISSHAPEN, Labels
from botpost.providers.parts import Body, unreadable, with_files
from botpost.providers.wire import obj, word

_Item = Mapping[str, Any]

_MAX_DEPTH = 8


def read(holder: str, listed: Sequence[_Item], labels: Callable[[_Item], Labels]) -> Body:
    """`listed` is all that the forward `holder` contains, at any depth.

    Every line is quoted, so that none reads as the words of the person who forwarded it.
    """
    inside: defaultdict[object, list[_Item]] = defaultdict(list)
    for item in sorted(listed, key=content.created):
        inside[word(item.get("upper_message_id")) or holder].append(item)
    files: list[File] = []

    def said(item: _Item, depth: int) -> list[str]:
        kind = word(item.get("msg_type")) or "part"
        if item.get("deleted") is True:
            return [unreadable("recalled message")]
        if kind == content.FORWARD:
            return list(quoted(word(item.get("message_id")), depth + 1))
        try:
            # Lark serves a forwarded file through the outermost message only.
            body = content.read(holder, kind, item["body"]["content"], labels(item))
        except MISSHAPEN:
            return [unreadable(kind)]
        files.extend(body.files)
        named = [] if kind == "post" and body.text else [f"[{file.name}]" for file in body.files]
        return "\n".join([body.text, *named]).strip("\n").splitlines()

    def quoted(container: str | None, depth: int) -> Iterator[str]:
        # Each list is taken once, so a cycle ends.
        messages = inside.pop(container, []) if depth < _MAX_DEPTH else []
        yield "[forwarded]" if messages else unreadable(content.FORWARD)
        for item in messages:
            sender = obj(item, "sender")
            author = word(sender.get("open_bot_id")) or word(sender.get("id")) or "unknown"
            yield f"> {', '.join(filter(None, (author, content.date(item))))}:"
            yield from (f">   {line}" for line in said(item, depth))

    lines = list(quoted(holder, 0))
    if inside and not any(line.endswith(unreadable(content.FORWARD)) for line in lines):
        lines.append(unreadable(content.FORWARD))  # messages whose container is not listed
    return with_files(Body("\n".join(lines)), files)
