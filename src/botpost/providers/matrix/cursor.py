"""The Matrix cursor: the sync token, and the work that a restart must not forget."""

from typing import Self

from pydantic import BaseModel, ValidationError


class Upgrade(BaseModel):
    """A room was replaced by `room`, which the bot has not joined yet."""

    room: str
    sender: str
    at: int | None = None
    """From this time on, in milliseconds, the new room's messages are live."""


class Cursor(BaseModel):
    since: str | None = None
    device: str | None = None
    """The login that has read up to `since`."""
    upgrades: dict[str, Upgrade] = {}
    """By the old room."""
    unread: dict[str, tuple[str, str]] = {}
    """For each room that could not be read, the sync tokens between which to try again."""
    surveyed: bool = False
    """Whether the rooms that were upgraded or encrypted before `since` have been reported."""

    @classmethod
    def load(cls, stored: str | None) -> Self:
        try:
            return cls.model_validate_json(stored or "{}")
        except ValidationError:
            return cls()

    def dump(self) -> str:
        return self.model_dump_json(exclude_defaults=True)
