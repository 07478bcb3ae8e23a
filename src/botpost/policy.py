"""The numbers behind the rules. The defaults are those of the rulings."""

from typing import Annotated, Literal

from pydantic import Field

from botpost.events import Id, Input

Wake = Literal["now", "digest", "never"]
Subscription = Literal["all", "mentions", "none"]

_Count = Annotated[int, Field(ge=1)]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_DAY = 86_400


class Policy(Input):
    """Settings of a whole store. Give every process that shares a store the same ones."""

    max_text_bytes: _Count = 2**20
    max_id_characters: _Count = 512
    max_mentions: _Count = 1_000
    max_files: _Count = 32
    max_batch_events: _Count = 10_000
    max_file_bytes: _Count = 25 * 2**20

    backdate_seconds: _Seconds = 300
    """A message dated this long before its account first connected is history."""
    consumer_lease_seconds: _Seconds = 15
    recovery_seconds: _Seconds = 5
    """How long an early edit or a conflict waits before its one fetch."""
    echo_expiry_seconds: _Seconds = _DAY

    send_tries: _Count = 8
    backoff_seconds: _Seconds = 1
    max_backoff_seconds: _Seconds = 60
    attempt_seconds: _Seconds = 60
    """An attempt whose owner is silent for this long is `unknown`."""
    send_expiry_seconds: _Seconds = _DAY

    hop_limit: int = Field(default=8, ge=0)
    wake_once_per_chain: bool = True
    """Turn this off for review rounds. The hop limit still bounds them."""
    inference_seconds: _Seconds = 600

    turn_lease_seconds: _Seconds = 60
    turn_tries: _Count = 3
    turn_retry_seconds: _Seconds = 5
    turn_sources: _Count = 100

    context_items: _Count = 8
    context_characters: _Count = 4_000
    context_kept_items: _Count = 32
    context_kept_seconds: _Seconds = 7 * _DAY
    history_items: _Count = 50


class WakePolicy(Input):
    """How promptly each reason for an Admission wakes one bot."""

    direct: Wake = "now"
    mention: Wake = "now"
    reply: Wake = "now"
    report: Wake = "now"
    subscription: Wake = "now"
    digest_events: _Count = 5
    digest_seconds: _Seconds = 30
    quiet_seconds: float = Field(default=0, ge=0, allow_inf_nan=False)
    """Wait for a pause this long, so that a burst becomes one turn."""


class Trigger(Input):
    """Admits messages that the bot can see and that meet every condition given."""

    name: Id
    wake: Wake = "now"
    account: Id | None = None
    conversation: Id | None = None
    channel: Id | None = None
    sender: Id | None = None
    contains: str | None = None
    """Plain text, compared without case."""
