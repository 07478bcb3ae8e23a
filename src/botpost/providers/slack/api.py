"""Slack's Web API: its error codes, its rate limits, and reading messages."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from botpost.provider import NotSent, ProviderError, Rejected
from botpost.providers.http import Http, Stop
from botpost.providers.outcomes import ErrorTable, Failure, Reply, unreadable_reply
from botpost.providers.slack.decode import seconds
from botpost.providers.wire import obj, word

SlackMessage = Mapping[str, Any]

_PAGE = 200
_MAX_PAGES = 25

# `internal_error`, `fatal_error` and `service_unavailable` are left out on purpose: Slack says
# that the call may have partly happened.
ERRORS = ErrorTable(
    code=lambda reply: reply.data.get("error") if reply.data.get("ok") is False else None,
    not_sent=("ratelimited", "rate_limited"),
    rejected=(
        *("not_authed", "invalid_auth", "token_revoked", "token_expired", "account_inactive"),
        *("missing_scope", "not_allowed_token_type", "no_permission", "access_denied"),
        *("ekm_access_denied", "team_access_not_granted", "restricted_action*"),
        *("channel_not_found", "not_in_channel", "is_archived", "invalid_channel"),
        *("messages_tab_disabled", "thread_not_found", "cannot_reply_to_message"),
        *("no_text", "msg_too_long", "invalid_arguments", "invalid_ts_*"),
        *("invalid_metadata_*", "metadata_too_large"),
        *("file_not_found", "file_deleted", "not_visible", "file_uploads_disabled"),
        *("file_upload_size_restricted", "posting_to_channel_denied", "storage_limit_reached"),
        *("http-401", "http-403", "http-404"),
    ),
)


class WebApi:
    def __init__(self, token: str, base_url: str, timeout: float) -> None:
        hosts = (".slack.com",)
        self.http = Http(base_url, ERRORS, hosts=hosts, timeout=timeout)
        self._token = token
        self._held_until: dict[object, float] = {}

    def call(
        self,
        method: str,
        *,
        token: str | None = None,
        stop: Stop | None = None,
        timeout: float | None = None,
        **body: Mapping[str, Any],
    ) -> Reply:
        """`body` is `data` or `json`. A throttled method is not called until its wait is over."""
        # Posting is limited by channel, and everything else by method.
        bucket = (method, obj(body, "json").get("channel"))
        if (left := self._held_until.get(bucket, 0) - time.monotonic()) > 0:
            raise Failure(NotSent("ratelimited", left))
        headers = {"Content-Type": "application/json;charset=utf-8"} if "json" in body else None
        options: dict[str, Any] = {"headers": headers, "stop": stop, "timeout": timeout, **body}
        try:
            reply = self.http.call("POST", method, token=token or self._token, **options)
        except Failure as failure:
            if failure.retry_after:
                self._held_until[bucket] = time.monotonic() + failure.retry_after
            raise
        if reply.data.get("ok") is not True:
            raise unreadable_reply()
        return reply

    def download(self, file_id: str) -> Iterator[bytes]:
        info = obj(self.call("files.info", data={"file": file_id}).data, "file")
        address = word(info.get("url_private_download")) or word(info.get("url_private"))
        if address is None or info.get("is_external"):
            raise Failure(Rejected("file-not-hosted"))

        def refuse_sign_in_page(headers: Mapping[str, str]) -> None:
            is_page = headers.get("content-type", "").lower().startswith("text/html")
            if is_page and not headers.get("content-disposition", "").startswith("attachment"):
                raise Failure(Rejected("sign-in-page"))

        own = self.http.own(address)
        return self.http.download(own, token=self._token, inspect=refuse_sign_in_page)

    def message(
        self, channel: str, ts: str, thread: str | None, *, timeout: float | None = None
    ) -> SlackMessage | None:
        """One message as it is now, or None if it has been deleted."""
        # A thread's listing begins with its root, whatever the bounds, so one is not enough.
        bounds = {"oldest": ts, "latest": ts, "inclusive": "true", "limit": 2}
        try:
            data = self._list(channel, thread, bounds, timeout)
        except Failure as failure:
            if failure.code == "thread_not_found":
                return None
            raise
        found = next((m for m in map(obj, data["messages"]) if m.get("ts") == ts), None)
        if found is None and data.get("is_limited"):  # hidden by the plan, which is no deletion
            raise ProviderError("hidden-by-plan", permanent=True)
        return found

    def newest(
        self, channel: str, thread: str | None, after: str | None, limit: int
    ) -> list[SlackMessage]:
        """At most the newest `limit` messages after the `ts` `after`, oldest first."""
        floor = seconds(after) or 0.0
        # A channel lists newest first, and a thread oldest first.
        bounds = {"limit": _PAGE, "oldest": after} if thread else {"limit": min(limit, _PAGE)}
        found: dict[float, SlackMessage] = {}
        for page in self._pages(channel, thread, bounds):
            dated = {seconds(message.get("ts")) or 0.0: message for message in page}
            found |= {at: message for at, message in dated.items() if at > floor}
            if not thread and (len(found) >= limit or min(dated, default=floor + 1) <= floor):
                break
        return [found[at] for at in sorted(found)[max(len(found) - limit, 0) :]]

    def _pages(
        self, channel: str, thread: str | None, bounds: Mapping[str, Any]
    ) -> Iterator[list[SlackMessage]]:
        cursor = None
        for _ in range(_MAX_PAGES):
            try:
                data = self._list(channel, thread, {**bounds, "cursor": cursor}, None)
            except Failure as failure:
                if cursor and failure.retry_after:  # some apps get one call a minute
                    return
                raise
            yield [obj(message) for message in data["messages"]]
            if not (cursor := word(obj(data, "response_metadata").get("next_cursor"))):
                return

    def _list(
        self, channel: str, thread: str | None, bounds: Mapping[str, Any], timeout: float | None
    ) -> Mapping[str, Any]:
        form = {"channel": channel, "ts": thread, "include_all_metadata": "true", **bounds}
        data = self.call(
            "conversations.replies" if thread else "conversations.history",
            data={name: value for name, value in form.items() if value is not None},
            timeout=timeout,
        ).data
        if not isinstance(data.get("messages"), list):  # must not pass for "deleted"
            raise unreadable_reply()
        return data
