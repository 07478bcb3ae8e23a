"""The provider protocol: all that an adapter and the core know of each other.

An adapter holds credentials and connections, and never sees the store. Its methods block; the
runtime calls them from several threads, and never inside a transaction.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from threading import Event as Signal
from typing import Literal, Protocol

from pydantic import Field

from botpost.events import Event, File, Id, Input

Support = Literal["supported", "unsupported", "permission-missing"]
Order = Literal["version", "time", "none"]

MAX_PAYLOAD_BYTES = 8 * 2**20


class TextLimit(Input):
    """How much text one send takes, in the provider's own unit, after escaping."""

    size: int = Field(ge=16)
    unit: Literal["characters", "utf-16", "utf-8"] = "characters"
    escapes: Mapping[str, str] = Field(default_factory=dict)
    """What single characters become on the wire."""
    split: bool = True
    """False where a reply may be one send only: longer text is refused as `too-long`."""


class Capabilities(Input):
    """What an account can do. A capability is never permission: that takes a Grant."""

    reply: Support = "supported"
    post: Support = "unsupported"
    edits: Support = "supported"
    """Whether edits arrive as events. If not, a reply fetches its sources first, where it can."""
    fetch: Support = "unsupported"
    history: Support = "unsupported"
    overhear: Support = "supported"
    """Whether messages that do not address the bot arrive too, as a Trigger needs."""
    threads: Support = "supported"
    files: Support = "unsupported"
    send_files: Support = "unsupported"
    channels: Support = "supported"
    """Whether its messages may be bridged into a Channel."""
    exclusive: bool = False
    """The adapter polls or holds a socket, so one consumer at a time holds a lease."""
    idempotency_seconds: float = Field(default=0, ge=0)
    """For how long a repeated key cannot post twice."""
    text: TextLimit | None = None


class Identity(Input):
    """Who the provider says that the credentials belong to."""

    self_id: Id
    """The account's id as a sender and in mentions."""
    fingerprint: Id
    order: Order
    capabilities: Capabilities
    decoder: int = Field(default=1, ge=1, lt=2**31)
    """Raise it when the adapter starts to read other content out of the same payloads.

    A message that was stored before then counts as changed only by a later edit marker.
    """


def fingerprint(*authenticated_ids: str) -> str:
    return sha256(
        b"".join(sha256(part.encode()).digest() for part in authenticated_ids)
    ).hexdigest()


@dataclass(frozen=True, slots=True)
class Route:
    """A Reply Route: an address, with no credential. A proactive post has no `message`."""

    conversation: str
    message: str | None = None
    sender: str | None = None
    thread: str | None = None
    direct: bool = False


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    size: int
    path: Path


@dataclass(frozen=True, slots=True)
class Outgoing:
    """One send: a file, or a part of a text that already fits the account's `TextLimit`."""

    key: str
    """At most 50 letters, digits and hyphens; the same for every attempt at this part."""
    route: Route
    text: str = ""
    """Unescaped. The adapter must keep it from pinging anybody."""
    mentions: tuple[str, ...] = ()
    """The native ids that the host explicitly asked to ping."""
    file: Upload | None = None


@dataclass(frozen=True, slots=True)
class Accepted:
    """The provider took the send. Without a native `id` this is a client acknowledgement."""

    id: str | None = None
    acknowledgement: str | None = None
    server_id: str | None = None
    """An id that came with an acknowledgement. It is kept, and matches no echo."""


@dataclass(frozen=True, slots=True)
class NotSent:
    """It provably did not happen, and may work later."""

    reason: str
    retry_after: float | None = None


@dataclass(frozen=True, slots=True)
class Rejected:
    """It provably did not happen, and will not."""

    reason: str


@dataclass(frozen=True, slots=True)
class Unknown:
    """It may have happened."""

    reason: str


SendOutcome = Accepted | NotSent | Rejected | Unknown


class ProviderError(Exception):
    """A call other than `send` failed. `reason` is stored and logged: no secret, no text.

    `advice` tells an operator what to do about a permanent failure of `listen`.
    """

    def __init__(
        self,
        reason: str,
        *,
        permanent: bool = False,
        retry_after: float | None = None,
        advice: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.advice = advice
        self.permanent = permanent
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True)
class Page:
    """Decoded events, and the cursor to resume from once they are committed."""

    events: Sequence[Event]
    cursor: str | None = None


class Intake(Protocol):
    """Where an adapter hands events in. A call returns only once its commit is durable."""

    def cursor(self) -> str | None: ...

    def ingest_many(
        self, events: Iterable[Event], *, cursor: str | None = None, history: bool = False
    ) -> Sequence[object]:
        """Takes 10,000 events at most. If it raises `Refused`, do not acknowledge them."""


class Provider(ABC):
    """An adapter for one account. Override what its `Capabilities` declare."""

    name: str
    """The account's default name, such as `slack`."""

    @abstractmethod
    def identify(self) -> Identity:
        """Authenticate, or raise `ProviderError`."""

    def attach(self, intake: Intake) -> None:  # noqa: B027
        """Called once the account is bound. A webhook keeps `intake` for its deliveries."""

    def listen(self, intake: Intake, stop: Signal) -> None:
        """For an `exclusive` account: poll or hold the socket until `stop` is set.

        It is called under the consumer lease, and reconnects by itself. A `Refused` from
        `intake` that is not `busy`, `store-unavailable` or `grant-suspended` must end the call.
        """
        raise ProviderError("unsupported", permanent=True)

    def prepare(self, outgoing: Outgoing) -> object | None:
        """Do what shows nobody anything: upload a file, or qualify the source.

        If this returns something, the fence runs once more and `send` receives the value.
        If it raises, the message provably was not sent.
        """
        return None

    @abstractmethod
    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        """Make one bounded request, with no retry. An exception counts as `Unknown`."""

    def fetch(self, route: Route) -> Sequence[Event]:
        """Read the message as it is now: a `Retraction`, or a `Message` with any edit marker.

        Where the provider serves the original and its edits apart, return both, original first.
        A failure holds a reply, unless its reason is `permission-missing`: the host has said that
        the account may not read here, so the reply leaves unchecked.
        """
        raise ProviderError("unsupported", permanent=True)

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        """Read at most the newest `limit` messages after `cursor`, oldest first.

        The cursor is this call's own, one per conversation and thread.
        """
        raise ProviderError("unsupported", permanent=True)

    def download(self, route: Route, file: File) -> Generator[bytes, None, None]:
        """Check that the source still carries `file`, then stream its bytes."""
        raise ProviderError("unsupported", permanent=True)

    def close(self) -> None:  # noqa: B027
        """Release connections, and end a `listen` that is waiting."""
