"""Each way in which the bot stops hearing a Matrix room or its server, with the remedy."""

from botpost.events import CutOff, Event, readable

ENCRYPTED = "encrypted-room"
UPGRADED = "room-upgraded"
OUTSIDE = "not-in-room"
UNREAD = "messages-unread"
LOST = "messages-lost"

LOG_IN = "The access token no longer works. Log in again, set MATRIX_ACCESS_TOKEN, and restart."
UNLOCK = "The homeserver has locked or limited the bot's user. Ask its administrator to lift that."
SYNC_REFUSED = (
    "The homeserver refuses to sync. Check MATRIX_HOMESERVER and the bot's user, and restart."
)

_ADVICE = {
    ENCRYPTED: "The room is encrypted, so the bot can neither read nor write there. "
    "Invite it to a room without encryption.",
    UPGRADED: "The room was replaced by {}. Have a user in MATRIX_INVITERS invite the bot there, "
    "unless it has joined. If the Grant lists rooms, add that one, and then clear this.",
    OUTSIDE: "The bot {}. If it should be there, have a user in MATRIX_INVITERS invite it.",
    UNREAD: "Some of the room's messages cannot be read at present ({}). The bot keeps trying. "
    "If this lasts, see the homeserver's log.",
    LOST: "The bot may not read some messages that it missed ({}). "
    "Look in the room for any that were meant for it, and then clear this.",
}


def begun(code: str, room: str, detail: str = "") -> Event:
    return readable(CutOff, code=code, advice=_ADVICE[code].format(detail), conversation=room)


def ended(code: str, room: str) -> Event:
    return readable(CutOff, code=code, conversation=room, over=True)


def moved(room: str, replacement: str) -> Event:
    """The bot is in the replacement. That ends the cut-off only if the Grant covers it there."""
    advice = _ADVICE[UPGRADED].format(replacement)
    return readable(
        CutOff, code=UPGRADED, advice=advice, conversation=room, over=True, successor=replacement
    )
