"""What a Matrix event's content says: its text, its files, and whom it mentions.

Members choose their events' content, so no field's type is trusted.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import unescape
from typing import Any
from urllib.parse import unquote

from botpost.events import File
from botpost.providers.parts import Body, unreadable, with_files
from botpost.providers.wire import items, obj, word

_STICKER = "m.sticker"
_POLLS = ("m.poll.start", "org.matrix.msc3381.poll.start")
MESSAGE_TYPES = ("m.room.message", _STICKER, *_POLLS)
"""The types of event that people write."""

_MEDIA = ("m.file", "m.image", "m.audio", "m.video")
_GALLERIES = ("m.gallery", "dm.filament.gallery")
_MAX_NAME_CHARACTERS = 512  # by default, the core refuses a message with a longer name
_MXC = re.compile(r"mxc://([\w\[][\w.:\[\]-]{0,254}/[\w-]{1,255})", re.ASCII)
_QUOTE = re.compile(r"> (?:\* )?<@.*\n(?:>.*\n)*+\n?")
_USER_LINK = re.compile(
    r"(?:https://matrix\.to/#/(?:@|%40)|matrix:(?://[^/]*/)?u(?:ser)?/)([^?/#\s]{1,765})", re.I
)
_WORD = re.compile(r"\w+")

# Not html.parser, whose time is quadratic on broken markup in some supported Pythons.
_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<(/?)([a-z][a-z0-9-]*+)([^<>]*+)>|(<?[^<]++|<)", re.I | re.S
)
_ATTRIBUTE = re.compile(r"""([^\s=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
_LINE_TAGS = frozenset(
    ("p", "br", "div", "li", "tr", "pre", "blockquote", "summary", *(f"h{n}" for n in range(1, 7)))
)


@dataclass(slots=True)
class Content:
    text: object
    """A string, unless the event is malformed."""
    files: tuple[File, ...] = ()
    mentions: tuple[str, ...] = ()


def read(kind: object, content: Mapping[str, Any], holder: str | None = None) -> Content:
    """Read the content of an event of type `kind`. `holder` marks its files as a parent's."""
    html = _Html.of(content)
    if "m.mentions" in content:
        mentions = items(obj(content, "m.mentions").get("user_ids"))
    else:  # a client from before Matrix 1.7 mentions with a link
        mentions = html.users if html else []
    text, attachments = _parts(kind, content)
    files, lines = [], []
    if html and isinstance(text, str):
        lines += html.beyond(text)
        attachments += html.images
    for attachment in attachments:
        name = word(attachment.get("filename")) or word(attachment.get("body")) or "file"
        if media := _MXC.fullmatch(word(attachment.get("url")) or ""):
            if len(name) > _MAX_NAME_CHARACTERS:  # a description, and no name
                lines += [] if name.strip() in str(text) else [name]
            files.append(File(id=media[1], name=name[:_MAX_NAME_CHARACTERS], message=holder))
        else:  # one that was forwarded from an encrypted room has `file` in place of `url`
            marker = unreadable("encrypted file" if "file" in attachment else "file")
            lines.append(f"{marker} {name}")
    held: tuple[File, ...] = ()
    if (lines or files) and isinstance(text, str):
        text, held = with_files(Body("\n".join(filter(None, [text, *lines]))), files)
    return Content(text, held, tuple(dict.fromkeys(filter(word, mentions))))


def _parts(kind: object, content: Mapping[str, Any]) -> tuple[object, list[Mapping[str, Any]]]:
    """The plain text, and the objects that each describe a file."""
    body, msgtype = content.get("body"), content.get("msgtype")
    if kind in _POLLS:
        return _poll(content), []
    if kind == _STICKER:
        return f"[sticker] {word(body) or ''}".strip(), [content]
    if not isinstance(body, str):
        return body, []
    if obj(content, "m.relates_to", "m.in_reply_to") and (quote := _QUOTE.match(body)):
        body = body[quote.end() :]  # older clients quote the parent above a reply
    if msgtype in _MEDIA:  # the body is a caption only where it differs from a given file name
        return body if word(content.get("filename")) not in (None, body) else "", [content]
    if msgtype in _GALLERIES:
        return body, [obj(item) for item in items(content.get("itemtypes"))]
    if msgtype == "m.location" and (place := word(content.get("geo_uri"))) and place not in body:
        return f"{body}\n{place}".strip(), []
    if msgtype not in ("m.text", "m.notice", "m.emote"):  # the body stands in for an unknown type
        holds_file = "url" in content or "file" in content
        return body or unreadable(word(msgtype) or "message"), [content] * holds_file
    return body, []


def _poll(content: Mapping[str, Any]) -> str:
    poll = next(filter(None, (obj(content, key) for key in ("m.poll", *_POLLS))), {})
    if not (question := _plain(obj(poll, "question"))):
        return _plain(content) or unreadable("poll")
    answers = (_plain(obj(answer)) or unreadable("answer") for answer in items(poll.get("answers")))
    return "\n- ".join([f"[poll] {question}", *answers])


def _plain(block: Mapping[str, Any]) -> str | None:
    """A poll's text is a string, or a list of renderings."""
    forms = [obj(form) for form in items(block.get("m.text"))]
    found = [form.get("body") for form in forms if form.get("mimetype") in (None, "text/plain")]
    found += map(block.get, ("m.text", "org.matrix.msc1767.text", "body"))
    return next(filter(None, map(word, found)), None)


@dataclass(slots=True)
class _Html:
    """A `formatted_body`, after any quoted parent."""

    shown: list[str] = field(default_factory=list)
    words: set[str] = field(default_factory=set)
    """Those outside links to users, whose names each client spells in its own way."""
    links: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    images: list[Mapping[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "_Html | None":
        if not (markup := word(content.get("formatted_body"))):
            return None
        html, code, in_name = cls(), 0, False
        for closing, tag, attributes, text in _tokens(markup.rpartition("</mx-reply>")[2]):
            if text:
                html.shown.append(text)
                html.words.update(() if in_name else _WORD.findall(text))
            elif tag in ("code", "pre"):
                code = max(0, code + (-1 if closing else 1))
            elif tag == "a":
                in_name = not closing and html._link(attributes.get("href", ""), in_code=code > 0)
            elif tag == "img" and not closing:
                html._image(attributes)
            if tag in _LINE_TAGS or (closing and tag in ("td", "th")):
                html.shown.append("\n" if tag in _LINE_TAGS else "\t")
        return html

    def beyond(self, body: str) -> list[str]:
        """What people are shown and `body` leaves out: some senders put only a summary there."""
        lines = []
        if any(each not in body for each in self.words):
            lines = [line.rstrip() for line in "".join(self.shown).split("\n") if line.strip()]
        said = "\n".join([body, *lines])
        # A client turns a bare `example.org` into a link, and escapes an address as it sees fit.
        bare = {link: link.split(":", 1)[-1].strip("/") for link in self.links}
        return lines + [k for k, v in bare.items() if v not in said and unquote(v) not in said]

    def _link(self, address: str, *, in_code: bool) -> bool:
        """Returns whether it leads to a user."""
        user = _USER_LINK.match(address)
        if user and not in_code:
            self.users.append(f"@{unquote(user[1])}")
        elif address and not user:
            self.links.append(address)
        return bool(user)

    def _image(self, attributes: Mapping[str, str]) -> None:
        name = attributes.get("alt") or attributes.get("title")
        if "data-mx-emoticon" in attributes:  # a custom emoji
            self.shown.append(name or "")
        else:
            self.images.append({"url": attributes.get("src"), "body": name or "image"})


def _tokens(markup: str) -> Iterator[tuple[bool, str, dict[str, str], str]]:
    """Each tag as (closing, name, attributes, ""), and each run of text in the last place."""
    for closing, tag, rest, text in _TOKEN.findall(markup):
        found = _ATTRIBUTE.findall(rest)
        attributes = {name.lower(): unescape("".join(value)) for name, *value in found}
        yield bool(closing), tag.lower(), attributes, unescape(text)
