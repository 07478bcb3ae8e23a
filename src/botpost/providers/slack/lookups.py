"""What a Slack event leaves out, read before the event is stored.

Answers are remembered, so that twin events name the same files and cost one call between them.
Slack repeats a delivery only three times, so a failed lookup lets the message through without it.
"""

from functools import lru_cache

from botpost.events import File, Message
from botpost.provider import ProviderError
from botpost.providers.listening import log
from botpost.providers.slack.api import WebApi
from botpost.providers.slack.decode import Decoder, files_of
from botpost.providers.wire import obj, word

_SECONDS = 2.0  # a delivery must be acknowledged within 3
_REMEMBERED = 1024


class Lookups:
    def __init__(self, api: WebApi) -> None:
        @lru_cache(_REMEMBERED)
        def root_files(channel: str, root: str) -> tuple[File, ...]:
            message = api.glance(channel, root, None, _SECONDS)
            return files_of(message or {}, root, self.file_name)

        @lru_cache(_REMEMBERED)
        def name(file_id: str) -> str | None:
            info = api.call("files.info", data={"file": file_id}, timeout=_SECONDS)
            return word(obj(info.data, "file").get("name"))

        self._api = api
        self._root_files = root_files
        self._name = name

    def parent_files(self, channel: str, root: str) -> tuple[File, ...]:
        try:
            return self._root_files(channel, root)
        except ProviderError as error:
            log.warning("slack: a thread root's files were not looked up (%s)", error.reason)
            return ()

    def file_name(self, file_id: str) -> str | None:
        try:
            return self._name(file_id)
        except ProviderError as error:
            log.warning("slack: a file's name was not looked up (%s)", error.reason)
            return None

    def with_key(self, echo: Message, decoder: Decoder) -> Message:
        """Events may come without their metadata's payload. The Web API still has it."""
        try:
            stored = self._api.glance(echo.conversation, echo.id, echo.thread, _SECONDS)
        except ProviderError as error:
            log.warning("slack: an echo's send key was not looked up (%s)", error.reason)
            return echo
        return echo.model_copy(update={"key": decoder.key(stored or {})})
