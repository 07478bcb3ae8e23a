"""Slack's Web API: its error codes, its rate limits, and reading messages."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from botpost.provider import NotSent, ProviderError, Rejected
from botpost.providers.http import Http, Stop
from botpost.providers.outcomes import ErrorTable, Failure, Reply, unreadable_reply
from botpost.providers.slack.content import SlackMessage
from botpost.providers.slack.decode import seconds
from botpost.providers.wire import obj, word

_PAGE = 200
_MAX_PAGES = 25
_GOV_SLACK = re.compile(r"https://([\w-]+\.)*slack-gov\.com(:443)?(/|$)", re.IGNORECASE)

FILE_HOSTS = ("slack-files.com", ".slack-files.com", ".slack-edge.com")
"""Slack redirects some downloads to these. They are not given the token."""
TOKEN_ERRORS = ("not_authed", "invalid_auth", "token_revoked", "token_expired", "account_inactive")
THROTTLED = ("ratelimited", "rate_limited", "http-429")

# Every error in the references of the methods that the adapter calls, but for those after which
# the call may have partly happened: `internal_error`, `fatal_error`, `service_unavailable` and
# `file_update_failed`.
ERRORS = ErrorTable(
    code=lambda reply: reply.data.get("error") if reply.data.get("ok") is False else None,
    not_sent=(
        *THROTTLED,
        *("message_limit_exceeded", "org_login_required", "team_added_to_org"),
        "request_timeout",  # the request's body arrived cut short
    ),
    rejected=(
        *TOKEN_ERRORS,
        # The app may not do this.
        *("not_allowed_token_type", "no_permission", "access_denied", "accesslimited", "is_bot"),
        *("app_access_restricted", "ekm_access_denied", "enterprise_is_restricted"),
        *("team_access_not_granted", "team_not_found", "forbidden_team", "user_is_external_guest"),
        *("two_factor_setup_required", "restricted_action*", "slack_connect_*"),
        # Not in this conversation or thread.
        *("channel_not_found", "not_in_channel", "is_archived", "channel_is_limited_access"),
        *("messages_tab_disabled", "posting_to_*", "cannot_reply_to_message", "thread_not_found"),
        *("channel_type_not_supported", "method_not_supported_for_channel_type"),
        *("message_not_found", "user_not_found", "user_not_visible"),
        # Not this request.
        *("invalid_*", "missing_*", "insecure_request", "unknown_method", "method_deprecated"),
        *("deprecated_endpoint", "as_user_not_supported", "send_on_behalf_not_allowed", "draft_*"),
        *("duplicate_channel_not_found", "duplicate_message_not_found", "channels_limit_exceeded"),
        "agent_prompt_display_not_allowed",
        # Not this content.
        *("no_text", "msg_too_long", "msg_blocks_too_long", "markdown_text_conflict"),
        *("metadata_too_large", "metadata_must_be_sent_from_app", "too_many_contact_cards"),
        *("too_many_attachments", "attachment_payload_limit_exceeded"),
        # Not this file.
        *("file_not_found", "file_deleted", "not_visible", "file_uploads_*", "blocked_file_type"),
        *("file_type_not_allowed", "file_upload_size_restricted", "storage_limit_reached"),
        *("snippet_too_large", "unknown_snippet_type", "unknown_subtype", "alt_txt_too_large"),
        *("http-401", "http-403", "http-404"),
    ),
)


class WebApi:
    def __init__(self, token: str, base_url: str, timeout: float) -> None:
        hosts = (".slack-gov.com",) if _GOV_SLACK.match(base_url) else (".slack.com",)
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
        return self.http.download(
            own, token=self._token, follow=FILE_HOSTS, inspect=refuse_sign_in_page
        )

    def message(self, channel: str, ts: str, thread: str | None) -> SlackMessage | None:
        """One message as it is now, or None if Slack says that there is no such message.

        A listing that lacks it proves nothing: a channel's has no replies, and a page can be short.
        """
        in_channel: Mapping[str, Any] | None = None
        if thread is None:
            in_channel = self._at(channel, None, ts)
            if found := _pick(in_channel, ts):
                return found
        for root in dict.fromkeys((thread or ts, ts)):  # a reply is also listed under its own `ts`
            try:
                listing = self._at(channel, root, ts)
            except Failure as failure:
                if failure.code not in ("thread_not_found", "message_not_found"):
                    raise
                continue
            if found := _pick(listing, ts):
                return found
            if root == ts:
                raise ProviderError("not-returned")
        in_channel = in_channel or self._at(channel, None, ts)
        found = _pick(in_channel, ts)
        if found is None and in_channel.get("is_limited"):
            raise ProviderError("hidden-by-plan", permanent=True)
        return found

    def glance(
        self, channel: str, ts: str, thread: str | None, timeout: float
    ) -> SlackMessage | None:
        """A message if one call finds it. None does not mean that it was deleted."""
        return _pick(self._at(channel, thread, ts, timeout), ts)

    def _at(
        self, channel: str, thread: str | None, ts: str, timeout: float | None = None
    ) -> Mapping[str, Any]:
        bounds = {"oldest": ts, "latest": ts, "inclusive": "true", "limit": _PAGE}
        return self._list(channel, thread, bounds, timeout)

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
        if not isinstance(data.get("messages"), list):
            raise unreadable_reply()
        return data


def _pick(listing: Mapping[str, Any], ts: str) -> SlackMessage | None:
    return next((m for m in map(obj, listing["messages"]) if m.get("ts") == ts), None)
