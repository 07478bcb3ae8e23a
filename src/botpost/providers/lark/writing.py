"""Text, as the body of a Lark message that shows it as written and pings only on request."""

import json
import re
from collections.abc import Sequence

from botpost.provider import TextLimit

# Lark takes 30 KB of rich text. That is for the whole request, where text is JSON inside JSON.
_RICH_TEXT_BYTES = 29_700

# Lark documents no escape, and an inline tag pings from rich text too. So a zero-width space goes
# inside whatever would ping, and nowhere else.
_BREAK = "\u200b"
_PING = re.compile(
    r"<(?=at[\s/]|\s++at\s++\w*(?:ids?|email)\s*+=)|@(?=_all(?![a-z0-9_]))", re.IGNORECASE
)
# What a text message may turn into a style or a link. A text node of rich text shows it as it is.
_MARKUP = re.compile(r"<(?=[/a-z])|\](?=\()|\*(?=\*)", re.IGNORECASE)

TEXT_LIMIT = TextLimit(
    size=28_000,  # the rest is for the envelope, and the host's mentions
    unit="utf-8",
    escapes={c: json.dumps(json.dumps(c)[1:-1])[1:-1] for c in ['"', "\\", *map(chr, range(32))]}
    | {c: c + _BREAK for c in "<@"},
)


def write(text: str, mentions: Sequence[str]) -> tuple[str, str]:
    """The type and content of a message that pings `mentions` and nobody else."""
    text = _broken(_PING, text)
    if _MARKUP.search(text):
        nodes = [{"tag": "at", "user_id": user} for user in mentions]
        nodes.append({"tag": "text", "text": f" {text}" if mentions else text})
        content = serialised({"zh_cn": {"content": [nodes]}})
        if len(serialised(content).encode(errors="replace")) <= _RICH_TEXT_BYTES:
            return "post", content
        # Very many mentions, or a part that was queued under a higher limit.
        text = _broken(_MARKUP, text)
    pings = "".join(f'<at user_id="{user}"></at> ' for user in mentions)
    return "text", serialised({"text": pings + text})


def serialised(body: object) -> str:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":"))


def _broken(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(rf"\g<0>{_BREAK}", text)
