"""What each of Lark's error codes proves, and what an operator can do about it.

The lists follow the references of the send and reply calls, and the table of general errors.
"""

from collections.abc import Collection

from botpost.providers.outcomes import ErrorTable

STALE_TOKEN = (
    *("99991661", "99991663", "99991664", "99991665", "99991666", "99991668"),
    *("99991671", "99991677", "4001", "20005"),
)
NO_SCOPE = ("230027", "99991672", "99991676", "99991679")
RECALLED = ("230011", "230110")
THROTTLED = ("230020", "99991400", "99991402", "11020", "11021", "11232", "11233", "11247")

# The gateway refuses these before any service sees the request.
_GATEWAY_REFUSED = (
    *("99991201", "99991301", "99992*", "9499"),  # a bad path, method, parameter or id
    *("99991401", "99991403"),  # an address outside the allow list, the month's quota spent
    *("99991543", "99991662", "99991673", "99991674", "99991675", "99991681"),  # the app is off
    *NO_SCOPE,
)
_BAD_CREDENTIALS = ("10003", "10005", "10014", "10015")
# 230049 and 18121, "the message is being sent", are left out on purpose: the outcome is unknown.
_SEND_REFUSED = (
    *("230001", "230025", "230034", "230054", "230055", "230075", "230099"),  # a bad request
    *("230002", "230006", "230013", "230029", "230036", "230053", "232009"),  # nobody to reach
    *("230019", "230050", "230071", "230072", "230111", *RECALLED),  # the source or its topic
    *("230015", "230017", "230018", "230035", "230038"),  # permission
    *("230022", "230028"),  # content policy
    # The same causes in the same order, as the general table numbers them.
    *("4000", "10001", "10003", "11244", "11245", "11246", "19002", "19036"),
    *("10002", "10029", "10030", "11205", "11207", "11209", "11210", "11213", "11225", "11231"),
    *("11236", "11237", "11240", "11242", "11249"),
    *("10020", "10037", "11224", "18113"),
    *("10005", "10010", "10014", "10017", "10034", "11223", "11235", "11239"),
    *("11248", "11312", "18054"),
)


def _table(*rejected: str, passing: Collection[str] = ()) -> ErrorTable:
    return ErrorTable(
        code=lambda reply: reply.data.get("code") or None,
        not_sent=(*STALE_TOKEN, *THROTTLED, *passing),
        rejected=(*_GATEWAY_REFUSED, *rejected),
        wait=lambda reply: reply.headers.get("x-ogw-ratelimit-reset"),
    )


# 230101 is "sending to users is temporarily unavailable".
SENDS = _table(*_SEND_REFUSED, passing=["230101"])
# Where nothing can be duplicated, any refusal by the messaging API (23xxxx) is final.
READS = _table("23*", *_SEND_REFUSED, *_BAD_CREDENTIALS)
# As in Lark's SDK, every code is final but "busy" and "internal error". So that a host outlasts a
# rolling restart, "too many connections" is not.
DIALS = _table(*(f"{digit}*" for digit in range(1, 10)), passing=["1", "1000040343", "1000040350"])

_CHECK_CREDENTIALS = (
    "Lark refuses the App ID or App Secret, or the app is disabled. Check them in the developer "
    "console, and start the host again."
)
_ADVICE = {
    "1000040351": (
        "The app belongs to the other brand. Set LARK_BASE_URL (base_url) to "
        "https://open.feishu.cn for a Feishu app, or https://open.larksuite.com for a Lark app."
    ),
    "1000040350": "The app has Lark's limit of 50 long connections. Stop the others that use it.",
    "99991401": "The app's IP allow list lacks this host. Add it in the developer console.",
    **dict.fromkeys((*_BAD_CREDENTIALS, "1000040344", "1000040345", "514"), _CHECK_CREDENTIALS),
}


def advice(reason: str, *, permanent: bool) -> str | None:
    """What to do when the long connection fails for this reason."""
    otherwise = (
        f"Lark refuses the long connection ({reason}). Check that the app is self-built, "
        "published, and takes its events by long connection. Then start the host again."
    )
    return _ADVICE.get(reason, otherwise if permanent and reason.isdecimal() else None)


def no_scope(code: str | None) -> str:
    """The reason that an operator is shown for a fetch that lacks a scope."""
    return f"{code}, the app needs the scopes im:message:readonly and im:message.group_msg"
