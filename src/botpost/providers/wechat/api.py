"""iLink's transport: its headers, its hosts, and what its error codes prove."""

import secrets
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from botpost.errors import invalid
from botpost.providers.http import Http
from botpost.providers.outcomes import ErrorTable, Reply

ILINK = "https://ilinkai.weixin.qq.com"
# The server takes this for the version of Tencent's own client, and may refuse a low one.
CHANNEL_VERSION = "2.4.9"
STALE_TOKEN = "-14"
POLL_SECONDS = 35.0


def _code(reply: Reply) -> object:
    codes = (reply.data.get("ret"), reply.data.get("errcode"))
    return STALE_TOKEN if STALE_TOKEN in map(str, codes) else next(filter(None, codes), None)


_ERRORS = ErrorTable(
    code=_code,
    # iLink publishes no list. -2 is throttled, out of quota or past the reply window. -14 is a
    # lapsed session, which may come back, or a credential that another pairing has replaced.
    not_sent=("-2", STALE_TOKEN),
    rejected=("http-401", "http-403"),
)


class Api:
    def __init__(self, base_url: str, channel_version: str = CHANNEL_VERSION) -> None:
        try:
            major, minor, patch = map(int, channel_version.split("."))
        except ValueError:
            raise invalid("channel_version", f"must look like {CHANNEL_VERSION}") from None
        self.http = Http(base_url, _ERRORS, hosts=[".weixin.qq.com"])
        self._base_info = {"channel_version": channel_version, "bot_agent": "botpost"}
        self.app_headers = {
            "iLink-App-Id": "bot",
            "iLink-App-ClientVersion": str(major << 16 | minor << 8 | patch),
        }

    def post(
        self, name: str, body: Mapping[str, Any], token: str | None, **options: Any
    ) -> dict[str, Any]:
        """Only the request for a QR code has no `token`."""
        headers = self.app_headers | {
            "AuthorizationType": "ilink_bot_token",
            "X-WECHAT-UIN": b64encode(b"%d" % secrets.randbits(32)).decode(),
        }
        sent = {**body, "base_info": self._base_info} if token else body
        return self.http.call(
            "POST", f"ilink/bot/{name}", token=token, headers=headers, json=sent, **options
        ).data
