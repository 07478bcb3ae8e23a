"""Sorting a provider's answer into accepted, provably not sent, rejected or unknown."""

import math
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

from botpost.provider import Accepted, NotSent, ProviderError, Rejected, SendOutcome, Unknown
from botpost.providers.wire import load_object

_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
_LONGEST_WAIT_SECONDS = 24 * 3600.0


class Failure(ProviderError):
    """A failed call. `outcome` is what it means for a send; `code` is the provider's own."""

    def __init__(
        self,
        outcome: NotSent | Rejected | Unknown,
        code: str | None = None,
        *,
        advice: str | None = None,
    ) -> None:
        super().__init__(
            outcome.reason,
            permanent=isinstance(outcome, Rejected),
            retry_after=outcome.retry_after if isinstance(outcome, NotSent) else None,
            advice=advice,
        )
        self.outcome = outcome
        self.code = code


@dataclass(frozen=True)
class Reply:
    """A whole HTTP response. Header names match in any case."""

    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    @cached_property
    def json(self) -> dict[str, Any] | None:
        """The body, if it is a JSON object."""
        return load_object(self.body)

    @property
    def data(self) -> dict[str, Any]:
        """The body's JSON object, or an empty one."""
        return self.json or {}


def wait_seconds(value: object) -> float | None:
    """A wait given as seconds or as an HTTP date, kept between zero and a day."""
    if not isinstance(value, str | int | float):
        return None
    with suppress(ValueError, OverflowError):
        try:
            seconds = float(value)
        except ValueError:
            seconds = parsedate_to_datetime(str(value)).timestamp() - time.time()
        if not math.isnan(seconds):
            return min(max(seconds, 0.0), _LONGEST_WAIT_SECONDS)
    return None


@dataclass(frozen=True)
class ErrorTable:
    """What one provider's error codes prove. A 5xx, or a code not listed, proves nothing.

    HTTP 429 is always `NotSent`, and a request too large to be read (413, 414, 431) `Rejected`.
    A failure with no code of its own has the code `http-<status>`, which the table may list.
    A listed code that ends in `*` is a prefix.
    """

    code: Callable[[Reply], object]
    """The error code in a reply, or None where it reports no error. Compared as text."""
    not_sent: Collection[str] = ()
    rejected: Collection[str] = ()
    wait: Callable[[Reply], object] = lambda reply: None
    """Seconds to wait, where the provider says so other than by `Retry-After`."""

    def check(self, reply: Reply) -> None:
        """Raise `Failure` unless the reply is a 2xx with no error code."""
        found = self.code(reply)
        if found is None and 200 <= reply.status < 300:
            return
        # The code is stored and logged, so free text from the server must not pass as one.
        named = found is not None and _CODE.fullmatch(str(found))
        code = str(found) if named else f"http-{reply.status}"
        if reply.status >= 500:
            raise Failure(Unknown(code), code)
        if reply.status == 429 or _lists(self.not_sent, code):
            waits = map(wait_seconds, (reply.headers.get("retry-after"), self.wait(reply)))
            longest = max((wait for wait in waits if wait is not None), default=None)
            raise Failure(NotSent(code, longest), code)
        refused = reply.status in (413, 414, 431) or _lists(self.rejected, code)
        raise Failure(Rejected(code) if refused else Unknown(code), code)


def _lists(codes: Collection[str], code: str) -> bool:
    return code in codes or any(c.endswith("*") and code.startswith(c[:-1]) for c in codes)


def outcome_of(attempt: Callable[[], Accepted]) -> SendOutcome:
    """Run the one request of a send, and return what its `Failure` proves if it raises one."""
    try:
        return attempt()
    except Failure as failure:
        return failure.outcome


def unreadable_reply() -> Failure:
    """For a success that lacks what it should carry, such as the new message's id."""
    return Failure(Unknown("unreadable-response"))
