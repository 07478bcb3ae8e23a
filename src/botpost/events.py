"""What a provider can tell botpost: a message, an edit, a retraction, or what went wrong.

Building an event checks its shape and raises `InvalidInput`. Sizes are checked at ingress, where
an oversized event is `rejected` without stopping its batch.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, final

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from botpost.errors import from_validation

_ID = core_schema.union_schema(
    [
        core_schema.str_schema(strict=True, min_length=1),
        core_schema.no_info_after_validator_function(str, core_schema.int_schema(strict=True)),
    ],
    mode="left_to_right",
    custom_error_type="id",
    custom_error_message="an id is a non-empty Unicode string or an integer",
)

Id = Annotated[str, GetPydanticSchema(lambda _type, _handler: _ID)]
"""A provider's id. An integer converts exactly; a float is refused."""

Seconds = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Version = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Text = Annotated[str, Field(strict=True)]


class Input(BaseModel):
    """Immutable, and closed to unknown fields, so that nobody can supply an author or a hop."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    if not TYPE_CHECKING:  # type checkers keep the signature that the fields give

        def __init__(self, /, **fields):
            try:
                self.__pydantic_validator__.validate_python(fields, self_instance=self)
            except ValidationError as error:
                raise from_validation(error) from None


class File(Input):
    """A file descriptor: stable ids and a name, never a download address, type or size."""

    id: Id
    name: Text
    key: Id | None = None
    """The provider's resource key, where `id` alone does not select the bytes."""
    message: Id | None = None
    """The message that holds the file, when that is the one replied to."""


@final
class Message(Input):
    """A message, as the provider delivered it."""

    conversation: Id
    id: Id
    sender: Id
    text: Text = ""
    direct: bool = False
    """It was sent to the account alone."""
    mentions: tuple[Id, ...] = ()
    """The native ids that the provider says it mentions."""
    reply_to: Id | None = None
    """The native id of the message that it answers."""
    thread: Id | None = None
    at: Seconds | None = None
    """The provider's date, in Unix seconds."""
    from_bot: bool = False
    """Its sender is a bot, so the hop limit applies."""
    files: tuple[File, ...] = ()
    key: Id | None = None
    """The key of our send, where an echo carries it."""
    version: Version | None = None
    """With `edited_at`, marks a fetched or history copy whose content has been edited."""
    edited_at: Seconds | None = None


@final
class Edit(Input):
    """The whole new content of the message `id`."""

    conversation: Id
    id: Id
    sender: Id
    text: Text = ""
    mentions: tuple[Id, ...] = ()
    files: tuple[File, ...] | None = None
    """Left out, the original's files stay. Given, even as `()`, they replace them."""
    version: Version | None = None
    """Orders edits on an account whose order is `version`."""
    at: Seconds | None = None
    """When the edit was made. Orders edits on an account whose order is `time`."""
    tiebreak: Id | None = None
    """Compared as text when two edits have the same version or time."""
    revision_id: Id | None = None
    """The edit's own id, where a provider can withdraw one edit."""


@final
class Retraction(Input):
    """The message `id` was recalled, or the edit whose `revision_id` is `id` was withdrawn."""

    conversation: Id
    id: Id
    sender: Id | None = None
    at: Seconds | None = None


@final
class Unreadable(Input):
    """An event that can never be accepted. Only the reason and the ids are recorded.

    If `direct`, `mentions` or `reply_to` show that it addressed the bot, an operator is told.
    """

    reason: Text
    conversation: Id | None = None
    id: Id | None = None
    sender: Id | None = None
    direct: bool = False
    mentions: tuple[Id, ...] = ()
    reply_to: Id | None = None


@final
class CutOff(Input):
    """Messages of one conversation, or with none of the whole account, may not be arriving.

    `status` shows it until the same code and conversation come with `over`, or it is cleared.
    """

    code: Id
    advice: Text = ""
    """What is wrong, and what to do. It is stored: no secret, and no message's text."""
    conversation: Id | None = None
    over: bool = False
    successor: Id | None = None
    """Where the conversation has moved to. Then `over` counts only if a Grant covers that."""

    @property
    def id(self) -> None:
        """It names no message."""


Event = Message | Edit | Retraction | Unreadable | CutOff

_E = TypeVar("_E", bound=Event)


def readable(build: Callable[..., _E], /, **fields: Any) -> _E | Unreadable:
    """Build an event from wire data. A bad shape becomes `Unreadable`, so that intake goes on."""
    try:
        return build(**fields)
    except ValueError as error:
        names = "conversation", "id", "sender", "reply_to"
        ids = {name: fields[name] for name in names if _is_id(fields.get(name))}
        listed = fields.get("mentions")
        mentions = tuple(filter(_is_id, listed)) if isinstance(listed, list | tuple) else ()
        direct = fields.get("direct") is True
        return Unreadable(reason=str(error), direct=direct, mentions=mentions, **ids)


def _is_id(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isprintable()
