"""Listing the bot's conversations, and reading what was written in one since a given time."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from botpost.provider import ProviderError
from botpost.providers.listening import Until, keep_going
from botpost.providers.outcomes import Reply, unreadable_reply
from botpost.providers.slack.api import THROTTLED, WebApi
from botpost.providers.slack.content import SlackMessage
from botpost.providers.slack.decode import seconds
from botpost.providers.wire import obj, word

KINDS = {"channels": "public_channel", "groups": "private_channel", "im": "im", "mpim": "mpim"}
OLDER_ROOTS = 200
"""Slack lists replies only by thread, so this many older messages are checked for new ones."""

_GONE = ("thread_not_found", "team_not_found")  # since they were listed
_PAGE = 200
_TRIES, _THROTTLED_TRIES = 3, 10
# The bound that resumes a listing after its last message: a channel's runs backwards.
_RESUMING = {"conversations.history": "latest", "conversations.replies": "oldest"}


def listable(scopes: Collection[str] | None) -> list[str]:
    """The kinds of conversation that the app can both list and read."""
    return [
        kind
        for family, kind in KINDS.items()
        if scopes is None or (f"{family}:read" in scopes and f"{family}:history" in scopes)
    ]


def unlistable(scopes: Collection[str] | None) -> list[str]:
    """The scopes that catching up lacks, for the kinds of conversation that the app hears."""
    if scopes is None:
        return []
    heard = [family for family in KINDS if f"{family}:history" in scopes] or ["channels"]
    wanted = (f"{family}:{verb}" for family in heard for verb in ("read", "history"))
    return [scope for scope in wanted if scope not in scopes]


class Missed:
    """Waits out rate limits. Any other failure is tried a few times, and then raised."""

    def __init__(
        self, api: WebApi, kinds: Collection[str], until: Until, *, organization: bool
    ) -> None:
        self._api, self._until = api, until
        self.kinds, self._organization = kinds, organization

    def now(self) -> float:
        """The time by Slack's clock, which dates the messages. The host's may be wrong."""
        date = parsedate_tz(self._call("auth.test", {}, None).headers.get("date"))
        return time.time() if date is None else mktime_tz(date)

    def workspaces(self) -> list[str | None]:
        """An organization's token must name the workspace whose conversations it lists."""
        if not self._organization:
            return [None]
        return [word(team.get("id")) for team in self._all("auth.teams.list", "teams", {})]

    def conversations(self, workspace: str | None) -> list[str]:
        listing = {"types": ",".join(self.kinds), "exclude_archived": "true"}
        listing |= {"team_id": workspace} if workspace else {}
        listed = self._all("users.conversations", "channels", listing)
        return [channel for conversation in listed if (channel := word(conversation.get("id")))]

    def messages(self, channel: str, since: float) -> Iterator[SlackMessage]:
        """A thread that cannot be read is passed over, and its error is raised at the end."""

        def after(*stamps: object) -> bool:
            return any((seconds(stamp) or 0.0) > since for stamp in stamps)

        where, older = {"channel": channel, "include_all_metadata": "true"}, 0
        failures: list[ProviderError] = []
        for root in self._all("conversations.history", "messages", where):
            thread = [root]
            if after(root.get("latest_reply")):
                replies = where | {"ts": root.get("ts"), "oldest": f"{max(since, 0):.6f}"}
                try:
                    thread.extend(self._all("conversations.replies", "messages", replies))
                except ProviderError as failure:
                    failures.append(failure)
            yield from (m for m in thread if after(m.get("ts"), obj(m, "edited").get("ts")))
            older += not after(root.get("ts"))
            if older >= OLDER_ROOTS:
                break
        if failures:
            raise min(failures, key=lambda failure: failure.permanent)

    def _all(self, method: str, field: str, form: Mapping[str, Any]) -> Iterator[SlackMessage]:
        """Every page. Cursors expire, and then an entry may come twice."""
        resume: dict[str, Any] = {}
        cursor: dict[str, str] = {}
        expired_at: list[object] = []
        last = None
        while True:
            try:
                data = self._call(method, {**form, "limit": _PAGE, **resume, **cursor}, field).data
            except ProviderError as error:
                if error.reason in _GONE:
                    return
                if error.reason != "invalid_cursor":
                    raise
                if expired_at.count(last) >= _TRIES:
                    raise ProviderError(error.reason) from None
                expired_at.append(last)
                resume, cursor = {_RESUMING[method]: last} if last else {}, {}
                continue
            page = [obj(entry) for entry in data[field]]
            yield from page
            if page and method in _RESUMING:
                last = word(page[-1].get("ts"))
            if not (following := word(obj(data, "response_metadata").get("next_cursor"))):
                return
            cursor = {"cursor": following}

    def _call(self, method: str, form: Mapping[str, Any], field: str | None) -> Reply:
        ends: list[Reply | ProviderError] = []
        done, tries = threading.Event(), 0

        def step() -> None:
            nonlocal tries
            tries += 1
            try:
                reply = self._api.call(method, data=form, stop=self._until)
                if field and not isinstance(reply.data.get(field), list):
                    raise unreadable_reply()
                ends.append(reply)
            except ProviderError as error:
                allowed = _THROTTLED_TRIES if error.reason in THROTTLED else _TRIES
                if tries < allowed and not error.permanent:
                    raise
                ends.append(error)
            done.set()

        keep_going("slack", self._until.also(done), step)
        end = ends[0] if ends else ProviderError("stopped")
        if isinstance(end, ProviderError):
            raise end
        return end
