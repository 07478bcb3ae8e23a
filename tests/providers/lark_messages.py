"""One Lark message in each shape that Lark gives it: an event, a fetched item, a forwarded one."""

import json
import os
import re
from dataclasses import dataclass, field

APP_ID, BOT, VERIFICATION_TOKEN = "cli_ada", "ou_ada", "verification-token-77d0"
ANN, OTHER_BOT = "ou_ann", "ou_otherbot"
GROUP, DM, TOPICS = "oc_group", "oc_dm", "oc_topics"
APPS = {BOT: APP_ID, OTHER_BOT: "cli_other"}

# What stands in for a card's source, for a reader that did not ask for it.
_OUTLINE = {
    "title": None,
    "elements": [[{"tag": "text", "text": "请升级至最新版本客户端，以查看内容"}]],  # noqa: RUF001
}


def envelope(kind, event):
    header = {"event_id": os.urandom(8).hex(), "event_type": kind, "app_id": APP_ID}
    return {"schema": "2.0", "header": header | {"token": VERIFICATION_TOKEN}, "event": event}


@dataclass
class Posted:
    id: str
    chat: str
    sender: str
    kind: str
    content: dict
    created: int
    mentions: list = field(default_factory=list)
    parent: str | None = None
    root: str | None = None
    thread: str | None = None
    edited: int | None = None
    deleted: bool = False
    forwarded: list = field(default_factory=list)

    @property
    def text(self):
        """As it was written. For rich text, the text of its nodes."""
        if self.kind != "post":
            return self.content.get("text")
        return "\n".join("".join(node.get("text", "") for node in row) for row in self._rows())

    @property
    def shown(self):
        """What a person can copy. Lark reads markup in a text message, and none in a text node."""
        text = re.sub(r'<at user_id="[^"]*"></at> ?', "", self.text)
        if self.kind == "post":
            return text
        return re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", re.sub(r"</?[bius]>", "", text))

    @property
    def pings(self):
        """An inline tag pings from a text node of rich text too."""
        nodes = [node["user_id"] for row in self._rows() for node in row if node["tag"] == "at"]
        return nodes + re.findall(r'<at user_id="([^"]*)"', self.text or "")

    def holds(self, key):
        """A forwarded file is served through the outermost message. A card's images never are."""
        own = self.kind != "interactive" and f'"{key}"' in json.dumps(self.content)
        return own or any(message.holds(key) for message in self.forwarded)

    def event(self, kind="im.message.receive_v1"):
        mentions = [
            {
                "key": f"@_user_{n}",
                "id": {"open_id": user},
                "name": user[3:].title(),
                "mentioned_type": "bot" if user in APPS else "user",
            }
            for n, user in enumerate(self.mentions, 1)
        ]
        content = self.content
        if self._is_card_source():
            content = _OUTLINE | {"user_dsl": json.dumps(content)}
        message = self._common() | {
            "chat_type": "p2p" if self.chat == DM else "group",
            "message_type": self.kind,
            "content": self._serialised(content),
            "mentions": mentions,
        }
        sender_type = "bot" if self.sender in APPS else "user"
        sender = {"sender_id": {"open_id": self.sender}, "sender_type": sender_type}
        return envelope(kind, {"sender": sender, "message": message})

    def item(self, query=None):
        """As the API gives it, which depends on the request's query."""
        query = query or {}

        def who(user, by_app=True):
            if by_app and user in APPS:
                return {"id": APPS[user], "id_type": "app_id"}
            return {"id": user, "id_type": "open_id"}

        sender = who(self.sender) | {"sender_type": "app" if self.sender in APPS else "user"}
        if "with_sender_name" in query and self.sender in APPS:
            sender["open_bot_id"] = self.sender
        content = self.content
        if self._is_card_source() and query.get("card_msg_content_type") != "user_card_content":
            content = _OUTLINE
        content = "This message was recalled" if self.deleted else self._serialised(content)
        return self._common() | {
            "msg_type": self.kind,
            "body": {"content": content},
            "sender": sender,
            "deleted": self.deleted,
            "updated": self.edited is not None,
            "mentions": [
                who(user, "user_id_type" in query)
                | {"key": f"@_user_{n}", "name": user[3:].title()}
                for n, user in enumerate(self.mentions, 1)
            ],
        }

    def items(self, query=None):
        """The message, then all that it forwards, at any depth, in one flat list."""
        found = [self.item(query)]
        for message in [] if self.deleted else self.forwarded:
            first, *deeper = message.items(query)
            found += [first | {"upper_message_id": self.id}, *deeper]
        return found

    def _rows(self):
        return self.content.get("zh_cn", self.content)["content"] if self.kind == "post" else []

    def _is_card_source(self):
        return self.kind == "interactive" and not {"title", "user_dsl"} & set(self.content)

    def _serialised(self, content):
        is_forward = self.kind == "merge_forward"
        return "Merged and Forwarded Message" if is_forward else json.dumps(content)

    def _common(self):
        links = {"parent_id": self.parent, "root_id": self.root, "thread_id": self.thread}
        return {name: value for name, value in links.items() if value} | {
            "message_id": self.id,
            "chat_id": self.chat,
            "create_time": str(self.created),
            "update_time": str(self.edited or self.created),
        }
