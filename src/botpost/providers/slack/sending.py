"""Posting text and sharing files on Slack."""

import json
import re
from typing import Any

from botpost.provider import Accepted, Outgoing, Rejected, Route, TextLimit, Upload
from botpost.providers.http import TRANSFER_SECONDS
from botpost.providers.outcomes import Failure, unreadable_reply
from botpost.providers.slack.api import WebApi
from botpost.providers.slack.decode import SEND_METADATA
from botpost.providers.wire import word

_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_ESCAPE = str.maketrans(_ESCAPES)
_USER = re.compile(r"\w+", re.ASCII)

# Slack may split a message above 4,000 characters. The rest is room for mentions.
TEXT_LIMIT = TextLimit(size=3_800, unit="utf-16", escapes=_ESCAPES)


def post(api: WebApi, outgoing: Outgoing) -> Accepted:
    message = {
        "channel": outgoing.route.conversation,
        "text": _text(outgoing),
        # Slack documents mentions only as markup. Escaping is what keeps the text from pinging.
        "mrkdwn": bool(outgoing.mentions),
        "unfurl_links": False,
        "unfurl_media": False,
        "metadata": {"event_type": SEND_METADATA, "event_payload": {"key": outgoing.key}},
        **_thread(outgoing.route),
    }
    ts = word(api.call("chat.postMessage", json=message).data.get("ts"))
    if ts is None:
        raise unreadable_reply()
    return Accepted(ts)


def upload(api: WebApi, file: Upload) -> str:
    """Store the bytes, which nobody sees yet, and return the file's id."""
    slot = api.call("files.getUploadURLExternal", data={"filename": file.name, "length": file.size})
    address, file_id = word(slot.data.get("upload_url")), word(slot.data.get("file_id"))
    if address is None or file_id is None:
        raise unreadable_reply()
    with file.path.open("rb") as content:
        address = api.http.own(address)
        api.http.call("POST", address, content=content, timeout=TRANSFER_SECONDS, expect_json=False)
    return file_id


def share(api: WebApi, outgoing: Outgoing, file_id: str) -> Accepted:
    """Slack names no message in its answer, so the receipt is an acknowledgement."""
    form: dict[str, Any] = {
        "files": json.dumps([{"id": file_id}]),
        "channel_id": outgoing.route.conversation,
        **_thread(outgoing.route),
    }
    if comment := _text(outgoing):
        form["initial_comment"] = comment
    api.call("files.completeUploadExternal", data=form)
    return Accepted(acknowledgement=file_id)


def _text(outgoing: Outgoing) -> str:
    if not all(map(_USER.fullmatch, outgoing.mentions)):
        raise Failure(Rejected("mention-is-not-a-user-id"))
    return "".join(f"<@{user}> " for user in outgoing.mentions) + outgoing.text.translate(_ESCAPE)


def _thread(route: Route) -> dict[str, str]:
    """A reply joins its source's thread, or starts one, except in a DM."""
    root = route.thread or (None if route.direct else route.message)
    return {"thread_ts": root} if root else {}
