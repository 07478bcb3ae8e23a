"""Whose event this is. An app's secret signs, and its socket carries, those of every install."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from botpost.providers.wire import items, obj

_PLACES = ("team_id", "enterprise_id", "context_team_id", "context_enterprise_id")


@dataclass(frozen=True, slots=True)
class Install:
    workspace: str
    """For an install in a whole organization, the organization's id."""
    enterprise: str | None
    organization: bool

    def claim(self, envelope: Mapping[str, Any]) -> Literal["ours", "theirs", "if-member"]:
        """`authorizations` names only one of the installs that can see an event.

        So an event that names another may still be from a channel that the two share. One that
        names a user's own authorization may be from a conversation that the bot is not in.
        """
        authorized = [obj(entry) for entry in items(envelope.get("authorizations"))]
        places = [envelope.get(field) for field in _PLACES]
        if not authorized and (self.workspace in places or not any(places)):
            return "ours"
        is_to_app = obj(envelope, "event").get("type") not in ("message", "channel_left")
        for entry in authorized:
            named = entry.get("team_id"), entry.get("enterprise_id")
            is_here = self.workspace in (named if any(named) else places)
            if is_here and (is_to_app or entry.get("is_bot") is not False):
                return "ours"
            places += named
        is_near = self.workspace in places or (self.enterprise and self.enterprise in places)
        return "if-member" if envelope.get("is_ext_shared_channel") or is_near else "theirs"
