"""A provider that answers as it is told to, and remembers what it was asked."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import count

from botpost.events import Event, File, Message
from botpost.provider import (
    Accepted,
    Capabilities,
    Identity,
    Order,
    Outgoing,
    Page,
    Provider,
    ProviderError,
    Route,
    SendOutcome,
    fingerprint,
)

_CHUNK_BYTES = 2**16


class Crash(BaseException):
    """As an answer: the host dies inside the call. Nothing in botpost catches it."""


class ScriptedProvider(Provider):
    def __init__(
        self,
        name: str = "scripted",
        *,
        self_id: str = "U_BOT",
        order: Order = "version",
        capabilities: Capabilities | None = None,
    ) -> None:
        self.name, self.self_id, self.order = name, self_id, order
        self.capabilities = capabilities or Capabilities()
        self.answers: deque[SendOutcome | BaseException] = deque()
        """For the next sends. Without one, a send is accepted under a new id."""
        self.sent: list[Outgoing] = []
        self.present: dict[tuple[str, str | None], Sequence[Event]] = {}
        """What a fetch of a conversation and id returns. Any other fetch fails."""
        self.fetches: list[Route] = []
        self.past: dict[str, Sequence[Event] | None] = {}
        """Each conversation's history, oldest first. None makes the read fail."""
        self.files: dict[str, bytes] = {}
        self.file_messages: dict[tuple[str, str], File] = {}
        self.downloads = 0
        self.on_prepare: Callable[[], object] | None = None
        self._ids = count(1)

    def identify(self) -> Identity:
        return Identity(
            self_id=self.self_id,
            fingerprint=fingerprint(self.name, self.self_id),
            order=self.order,
            capabilities=self.capabilities,
        )

    def with_parent_file(self, message: Message) -> Message:
        """As an adapter does, give a mention the one file of the message that it replies to."""
        if len(message.files) == 1:
            self.file_messages[message.conversation, message.id] = message.files[0]
        file = self.file_messages.get((message.conversation, message.reply_to or ""))
        if message.files or not file or self.self_id not in message.mentions:
            return message
        return message.model_copy(update={"files": (file,)})

    def prepare(self, outgoing: Outgoing) -> object | None:
        return self.on_prepare() if self.on_prepare else None

    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        self.sent.append(outgoing)
        answer = self.answers.popleft() if self.answers else Accepted(f"sent-{next(self._ids)}")
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def fetch(self, route: Route) -> Sequence[Event]:
        self.fetches.append(route)
        if (route.conversation, route.message) not in self.present:
            raise ProviderError("unreachable")
        return self.present[route.conversation, route.message]

    def history(self, route: Route, cursor: str | None, limit: int) -> Page:
        events = self.past.get(route.conversation, ())
        if events is None:
            raise ProviderError("unreachable")
        return Page(events[int(cursor or 0) :][-limit:], str(len(events)))

    def download(self, route: Route, file: File) -> Generator[bytes, None, None]:
        if file.id not in self.files:
            raise ProviderError("file-unavailable", permanent=True)
        self.downloads += 1
        content = self.files[file.id]
        for start in range(0, len(content), _CHUNK_BYTES):
            yield content[start : start + _CHUNK_BYTES]
