"""QR pairing: whoever scans the code becomes the account's owner."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from botpost.errors import Refused
from botpost.providers.listening import FIRST_WAIT_SECONDS
from botpost.providers.outcomes import Failure, unreadable_reply
from botpost.providers.wechat.api import CHANNEL_VERSION, ILINK, POLL_SECONDS, Api
from botpost.providers.wechat.state import Pairing, State
from botpost.providers.wire import word

_MAX_CODES = 3
_CODE_SECONDS = 480


def pair(
    directory: str | os.PathLike[str],
    *,
    show: Callable[[str], None],
    ask: Callable[[], str],
    base_url: str = ILINK,
    channel_version: str = CHANNEL_VERSION,
) -> Pairing:
    """Pair an account, and keep it in `directory`. An earlier pairing stays until this succeeds.

    `show` gets the text to present as a QR code. `ask` returns the digits on the phone, if WeChat
    wants them. Raises `Refused` when nobody confirms, and `ProviderError` when iLink fails.
    """
    state = State(directory)
    state.create()  # a directory that cannot be written should fail before anybody scans
    earlier = state.pairing()
    api = Api(base_url, channel_version)
    with closing(api.http):
        known = [earlier.token] if earlier and _is_own(api, earlier.endpoint) else []
        for _ in range(_MAX_CODES):
            code = api.post(
                "get_bot_qrcode", {"local_token_list": known}, None, params={"bot_type": 3}
            )
            handle, content = _words(code, "qrcode", "qrcode_img_content")
            show(content)
            answer, endpoint = _await_scan(api, handle, ask)
            if answer.get("status") == "confirmed":
                account, owner, token = _words(answer, "ilink_bot_id", "ilink_user_id", "bot_token")
                endpoint = _endpoint(api, word(answer.get("baseurl")) or endpoint)
                pairing = Pairing(account, owner, endpoint, token)
                state.pair(pairing)
                return pairing
            if answer.get("status") == "binded_redirect":
                if earlier and known:
                    return earlier
                raise Refused(
                    "paired-elsewhere",
                    "WeChat says that this user is paired already, and gave no new credential. "
                    "Use that pairing's state directory, or unlink the bot in WeChat first.",
                )
    raise Refused("pairing-expired", f"{_MAX_CODES} QR codes expired unconfirmed. Pair again.")


def _await_scan(api: Api, handle: str, ask: Callable[[], str]) -> tuple[Mapping[str, Any], str]:
    """The answer that ends this code's life, and the endpoint that gave it."""
    endpoint, query = api.http.base_url, {"qrcode": handle}
    deadline = time.monotonic() + _CODE_SECONDS
    while (began := time.monotonic()) < deadline:
        answer = _status(api, endpoint, query)
        status = word(answer.get("status")) or "wait"
        if "need_verifycode" in status:
            query["verify_code"] = ask().strip()
        elif status in ("confirmed", "binded_redirect", "expired", "verify_code_blocked"):
            return answer, endpoint
        else:
            if status == "scaned":  # sic; any digits were accepted
                query.pop("verify_code", None)
            elif status == "scaned_but_redirect" and (host := word(answer.get("redirect_host"))):
                endpoint = _endpoint(api, f"{endpoint.partition(':')[0]}://{host}")
            time.sleep(max(0, began + FIRST_WAIT_SECONDS - time.monotonic()))
    return {}, endpoint


def _status(api: Api, endpoint: str, query: Mapping[str, str]) -> Mapping[str, Any]:
    try:
        return api.http.call(
            "GET",
            f"{endpoint}/ilink/bot/get_qrcode_status",
            headers=api.app_headers,
            params=query,
            timeout=POLL_SECONDS,
        ).data
    except Failure as failure:
        if failure.permanent:
            raise
        time.sleep(min(failure.retry_after or 0, POLL_SECONDS))
        return {}


def _endpoint(api: Api, address: str) -> str:
    """A host that the server names gets the token only if it is WeChat's own."""
    if not _is_own(api, address):
        raise Refused("foreign-host", "iLink named a host that is not WeChat's. Nothing was saved.")
    return address.rstrip("/")


def _is_own(api: Api, address: str) -> bool:
    try:
        return api.http.own(address).startswith("http")
    except Failure:
        return False


def _words(answer: Mapping[str, Any], *fields: str) -> list[str]:
    found = [value for field in fields if (value := word(answer.get(field)))]
    if len(found) < len(fields):
        raise unreadable_reply()
    return found
