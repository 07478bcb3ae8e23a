"""What the readers of Lark's bodies share: mentions and links."""

import re
from collections.abc import Mapping

from botpost.providers.wire import word

Labels = Mapping[str, str]
"""What each mention's placeholder, such as `@_user_1`, reads as."""

MISSHAPEN = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
"""What indexing and parsing raise when a JSON value has another shape than the documented one."""

_PLACEHOLDER = re.compile(r"@_user_\d+")
_CODE_OR_MENTION = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*+`|<at\s(?P<attributes>[^<>]*+)>(?:[^<>]*+</at>)?|@_user_\d+",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""\b(\w++)=["']?([^\s"'/]*+)""")


def link(label: str, address: object) -> str:
    target = word(address) or label
    return target if label in ("", target) else f"[{label}]({target})"


def mention(user: str, labels: Labels) -> str:
    """`user` is a placeholder, an id, or everyone."""
    return labels.get(user) or ("@_all" if user == "all" else f"@{user.removeprefix('@')}")


def plain_text(text: str, labels: Labels) -> str:
    return _PLACEHOLDER.sub(lambda found: labels.get(found[0], found[0]), text)


def markdown(text: str, labels: Labels) -> str:
    """Mentions become ids, since a tag holds a display name. Code stays as it is."""

    def read(found: re.Match[str]) -> str:
        if found["attributes"] is None:
            return labels.get(found[0], found[0])
        given = dict(_ATTRIBUTE.findall(found["attributes"]))
        users = next(filter(None, map(given.get, ("id", "ids", "user_id", "email"))), "")
        # An id in a tag can be the one that the sending app knows, so the placeholder comes first.
        keys = iter((given.get("mention_key") or given.get("mentions_key") or "").split(","))
        named = [labels.get(next(keys, "")) or mention(user, labels) for user in users.split(",")]
        return found[0] if named == ["@"] else " ".join(named)

    return _CODE_OR_MENTION.sub(read, text)
