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
    """Settings of a whole store. `open` stores them, and every process and command follows."""

    max_text_bytes: _Count = 2**20
    """Of UTF-8, inbound or outbound."""
    max_id_characters: _Count = 512
    """Of an id or a name."""
    max_mentions: _Count = 1_000
    """In one message."""
    max_files: _Count = 32
    """In one message."""
    max_batch_events: _Count = 10_000
    """In one `ingest_many`."""
    max_file_bytes: _Count = 25 * 2**20
    """Of a file that is received or sent."""

    backdate_seconds: _Seconds = 300
    """A message dated this long before its account first connected is history."""
    consumer_lease_seconds: _Seconds = 15
    """How long a dead consumer keeps others from its account."""
    recovery_seconds: _Seconds = 5
    """How long an early edit or a conflict waits before its one fetch."""
    echo_expiry_seconds: _Seconds = _DAY
    """When an unmatched own message is marked expired. It is kept."""

    send_tries: _Count | None = None
    """A cap on the tries of a send. Without one, it is tried until it expires."""
    backoff_seconds: _Seconds = 1
    """The first wait between tries. Each next one is double."""
    max_backoff_seconds: _Seconds = 60
    """The longest wait, unless the provider's Retry-After asks for more."""
    attempt_seconds: _Seconds = 60
    """An attempt whose owner is silent for this long is `unknown`."""
    send_expiry_seconds: _Seconds = _DAY
    """How long a send may stay `pending`."""

    hop_limit: int = Field(default=8, ge=0)
    """The deepest message that still wakes a bot."""
    wake_once_per_chain: bool = True
    """Turn this off for review rounds. The hop limit still bounds them."""
    wakes_per_chain: _Count = 32
    """The most turns of one bot that a chain's reports and bots' messages can start."""
    inference_seconds: _Seconds = 600
    """How soon after our output, or a bot's turn, a bot's message continues its chain."""

    turn_lease_seconds: _Seconds = 60
    """How long a turn lives without being renewed."""
    turn_tries: _Count = 3
    """Before a turn is parked."""
    turn_retry_seconds: _Seconds = 5
    """The wait after a first try has failed or lapsed. Later waits are ten times as long."""
    turn_defer_seconds: _Seconds = _DAY
    """How long after its first try a turn can still be deferred to. Past that, it is parked."""
    turn_sources: _Count = 100
    """The most messages that one turn takes."""

    context_items: _Count = 8
    """Shown to one turn."""
    context_characters: _Count = 4_000
    """Shown to one turn, in code points."""
    context_kept_items: _Count = 32
    """Unsettled items kept for a bot in one conversation."""
    context_kept_seconds: _Seconds = 7 * _DAY
    """The oldest that an unsettled item may be."""
    history_items: _Count = 50
    """Read from history at the start of a turn."""


class WakePolicy(Input):
    """How promptly each reason for an Admission wakes one bot."""

    direct: Wake = "now"
    """A direct message."""
    mention: Wake = "now"
    """A native mention, or one in a Channel."""
    reply: Wake = "now"
    """A reply to the bot's output."""
    report: Wake = "now"
    """An Assignment's report."""
    subscription: Wake = "now"
    """Any message in a Channel to which it is subscribed with `all`."""
    digest_events: _Count = 5
    """A digest falls due at this many messages."""
    digest_seconds: _Seconds = 30
    """Or this long after its first."""
    quiet_seconds: float = Field(default=0, ge=0, allow_inf_nan=False)
    """Wait for a pause this long, so that a burst becomes one turn."""


class Trigger(Input):
    """Admits messages that the bot can see and that meet every condition given."""

    name: Id
    """Shown as `trigger:NAME` among the reasons of an Admission."""
    wake: Wake = "now"
    """How promptly a match wakes the bot."""
    account: Id | None = None
    """Only messages of this account."""
    conversation: Id | None = None
    """Only this provider's conversation."""
    channel: Id | None = None
    """Only this Channel."""
    sender: Id | None = None
    """Only this sender's id or name."""
    contains: Annotated[str, Field(min_length=1, max_length=512)] | None = None
    """Plain text, compared without case."""
