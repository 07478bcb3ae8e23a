"""The ways in which a bot is cut off from Slack, each with what an operator should do."""

from collections.abc import Mapping
from typing import Any

from botpost.events import CutOff, Event, readable
from botpost.providers.wire import items, obj

ADVICE = {
    "token-refused": (
        "Slack no longer takes the bot token ({}). Reinstall the app if it was removed, and "
        "restart the host with a valid SLACK_BOT_TOKEN."
    ),
    "socket-mode-is-off": (
        "Socket Mode was switched off. Switch it on in the app's settings, or use the Events API."
    ),
    "socket-shared": (
        "Slack counts {} sockets for this app, and gives each event to only one. Stop the other "
        "program, or give it an app of its own, and restart the host. If a machine has just "
        "crashed, the other socket may be its own: then clear this."
    ),
    "events-dropped": (
        "Slack dropped events, because the app gets over 30,000 an hour or its deliveries failed. "
        "Add the scopes {} so that such messages are read back, and then clear this."
    ),
    "catch-up-failing": (
        "Missed messages cannot be read yet ({}), and botpost keeps trying. If this lasts, check "
        "Slack's status, the network and the app's scopes."
    ),
    "history-refused": (
        "Slack refused to show this conversation or one of its threads ({}), so messages from an "
        "outage may be unanswered. Give the app access, or look for them and then clear this."
    ),
    "removed": "The bot is no longer in this channel. Invite it again, or clear this.",
    "channel-id-changed": (
        "Slack gave this channel the new id {}. See that the bot is granted that conversation, "
        "and then clear this."
    ),
}

_LEFT = ("member_left_channel", "channel_leave", "group_leave")
_JOINED = ("member_joined_channel", "channel_join", "group_join")


def cut_off(code: str, detail: object = "", conversation: object = None) -> Event:
    advice = ADVICE[code].format(f"{detail!s:.200}")
    return readable(CutOff, code=code, advice=advice, conversation=conversation)


def restored(code: str, conversation: object = None) -> Event:
    return readable(CutOff, code=code, advice="", conversation=conversation, over=True)


def greeted(hello: Mapping[str, Any], *, after_a_loss: bool) -> list[Event]:
    """What a new socket's first frame says. Slack may go on counting a socket that was lost."""
    events, count = [restored("socket-mode-is-off")], hello.get("num_connections")
    if not (isinstance(count, int) and count > 1):
        events.append(restored("socket-shared"))
    elif not after_a_loss:
        events.append(cut_off("socket-shared", count))
    return events


def notice(event: Mapping[str, Any], self_id: str) -> Event | None:
    """What an event says of the bot's own access, if anything."""
    kind = event.get("subtype") or event.get("type")
    channel, is_self = event.get("channel"), event.get("user") == self_id
    if kind in ("app_uninstalled", "app_deleted") or (
        kind == "tokens_revoked" and self_id in items(obj(event, "tokens").get("bot"))
    ):
        return cut_off("token-refused", kind)
    if kind == "channel_id_changed" and event.get("old_channel_id"):
        return cut_off("channel-id-changed", event.get("new_channel_id"), event["old_channel_id"])
    if channel and (kind in ("channel_left", "group_left") or (is_self and kind in _LEFT)):
        return cut_off("removed", conversation=channel)
    if channel and is_self and kind in _JOINED:
        return restored("removed", channel)
    return None
