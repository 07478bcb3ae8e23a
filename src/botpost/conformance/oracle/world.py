"""The nouns. Attributes hold what happened; whatever follows from that is computed."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from botpost.conformance.oracle.revisions import Chain, Content, Edit

Result = dict[str, Any]
Play = TypeVar("Play", bound=Callable[..., Result | None])

DAY = 86_400
NUMBERS = {
    "max_text_bytes": 2**20, "max_id_characters": 512, "max_mentions": 1_000, "max_files": 32,
    "max_file_bytes": 25 * 2**20, "backdate_seconds": 300, "consumer_lease_seconds": 15,
    "recovery_seconds": 5, "echo_expiry_seconds": DAY, "send_tries": None, "backoff_seconds": 1,
    "attempt_seconds": 60, "send_expiry_seconds": DAY, "hop_limit": 8, "wake_once_per_chain": True,
    "inference_seconds": 600, "turn_lease_seconds": 60, "turn_tries": 3, "turn_retry_seconds": 5,
    "turn_sources": 100, "context_items": 8, "context_characters": 4_000, "context_kept_items": 32,
    "context_kept_seconds": 7 * DAY, "history_items": 50, "max_backoff_seconds": 60,
    "wakes_per_chain": 32, "turn_defer_seconds": DAY,
}  # fmt: skip

_STEPS: dict[str, Callable[..., Result | None]] = {}


class Refusal(Exception):
    """Its argument is the code."""


class Unmodelled(Exception):
    """The oracle has no opinion on this step."""


def step(name: str) -> Callable[[Play], Play]:
    """Registers a function whose keyword arguments are the step's fields."""

    def register(play: Play) -> Play:
        _STEPS[name] = play
        return play

    return register


def clean(text: str) -> str:
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


@dataclass(eq=False)
class Bot:
    name: str
    active: bool = True
    wake: dict[str, Any] = field(default_factory=dict)
    triggers: dict[str, dict[str, Any]] = field(default_factory=dict)
    workspace: str | None = None
    provided: bool = False
    folder: dict["Path", int] = field(default_factory=dict)
    copies: dict[str, "Path"] = field(default_factory=dict)
    """The sizes of its workspace's files, and where each source's file was first saved."""


@dataclass
class Grant:
    given: bool = False
    off: str | None = None
    """`revoked` or `suspended`."""

    @property
    def state(self) -> str:
        if self.given:
            return self.off or "active"
        return "barred" if self.off else "none"


@dataclass(eq=False)
class Account:
    name: str
    bot: Bot
    self_id: str = ""
    """With the name, its fingerprint."""
    order: str = "version"
    can: dict[str, Any] = field(default_factory=dict)
    context: bool = False
    channel: "Place | None" = None
    granted_at_start: bool = True
    enabled: bool = True
    grants: dict[tuple[str, str], Grant] = field(default_factory=dict)
    connected: dict[str, float] = field(default_factory=dict)
    """When each fingerprint was first seen."""
    unapproved: bool = False
    """It was a changed fingerprint, and no restore, that suspended its Grants."""
    mapped: dict[str, str] = field(default_factory=dict)
    """For each sender that the host has mapped, the Human or system."""
    leases: dict[str, tuple[object, float, float]] = field(default_factory=dict)
    """Each fingerprint's consumer, when its lease ends, and how long that was."""
    receiver: object = None
    sender: object = None
    """The consumers under whose names the scenario delivers, and the process sends."""
    consumers: list[tuple[str, object]] = field(default_factory=list)
    """Each that the scenario has had, with its fingerprint."""
    cursors: dict[str, str] = field(default_factory=dict)
    """By fingerprint."""
    former: str | None = None
    """The fingerprint before the latest change."""
    present: dict[tuple[str, str], dict[str, Any] | None] = field(default_factory=dict)
    past: dict[str, list[dict[str, Any]] | None] = field(default_factory=dict)
    file_messages: dict[tuple[str, str | None], Any] = field(default_factory=dict)
    served: dict[str, int] = field(default_factory=dict)
    """What the scripted provider answers to a fetch, a history read and a download."""
    downloads: int = 0


class Copy(NamedTuple):
    """One delivery whose content is stored, as the conditions of a purge see it."""

    sender: str | None
    since: float
    """When it came, or its provider's date if that is earlier."""
    files: tuple[tuple[str, str], ...] = ()


@dataclass
class Echo:
    part: "Part | None" = None
    seen_at: float | None = None
    expired: bool = False
    stored: bool = False
    kept: Copy | None = None
    """Whether it came unmatched, and its content from then until a purge."""

    @property
    def state(self) -> str:
        if self.part:
            return "awaited" if self.seen_at is None else "matched"
        return "expired" if self.expired else "unmatched"


@dataclass(eq=False)
class Place:
    """A conversation, or with no account a Channel."""

    name: str
    owner: Account | None = None
    self_id: str = ""
    paused: bool = False
    messages: dict[str, "Message"] = field(default_factory=dict)
    echoes: dict[str, Echo] = field(default_factory=dict)
    cursors: dict[str | None, int] = field(default_factory=dict)
    outputs: dict[int, tuple["Part", float, int]] = field(default_factory=dict)
    """At each hop: our latest output, when it left, and how many messages were stored by then."""
    subscriptions: dict[str, str] = field(default_factory=dict)
    members: set[str] = field(default_factory=set)
    shown: list["Message"] = field(default_factory=list)
    read: int = 0
    """How many of those the scenario has read past."""
    keys: dict[object, "Message"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.label = f"{self.owner.name}:{self.self_id}" if self.owner else "#"
        self.label += f"/{self.name}"

    @property
    def account(self) -> Account | None:
        """None too once the account's fingerprint has changed."""
        return self.owner if self.owner and self.owner.self_id == self.self_id else None


Path = tuple[Place | None, str]
"""A file's name, in a conversation's folder or else in the workspace itself."""


class Cause(NamedTuple):
    root: int
    hop: int = 0
    link: str = "root"
    """Or `output` of one of our bots, `inferred`, or `report`."""


@dataclass(eq=False)
class Message:
    """One identity, and all that has been delivered under it."""

    place: Place
    id: str
    chain: Chain = field(default_factory=Chain)
    number: int = 0
    """Originals are numbered as they are stored."""
    kind: str = "inbound"
    """Or `output`, `local`, or `report`."""
    bot: str | None = None
    """Which of ours wrote it."""
    at: float = 0
    dated: bool = False
    direct: bool = False
    from_bot: bool = False
    mapped: str | None = None
    """The Human or system that the host says is behind its sender."""
    came: str = "local"
    """How its first copy did: or else `live`, `history` or `fetch`."""
    thread: str | None = None
    reply_to: str | None = None
    about: "Message | None" = None
    """What a report or a Channel reply is about."""
    revised_copy: bool = False
    """The first copy that came was fetched or edited, so its content may not be the first."""
    came_addressed: bool = False
    """The first copy was unedited and mentioned the account, so no edit can add that."""
    live: bool = False
    mentioned: frozenset[str] = frozenset()
    live_edits: set[Edit] = field(default_factory=set)
    cause: Cause = field(default_factory=lambda: Cause(0))
    first: Copy | None = None
    early: list[Copy] = field(default_factory=list)
    """The original, and the edits that came before it."""
    differing: dict[object, Copy] = field(default_factory=dict)
    """Copies that are conflicting evidence."""
    recover_at: float | None = None
    attention: dict[str, "Attention"] = field(default_factory=dict)
    effects: dict[object, list[int]] = field(default_factory=dict)
    """The side effects that have run for it, each with its result until a purge."""

    def __post_init__(self) -> None:
        self.name = f"{self.place.label}/{self.id}"

    @property
    def is_bots(self) -> bool:
        return bool(self.bot or (self.from_bot and not self.mapped))

    @property
    def addressee(self) -> "Message":
        return self.about.addressee if self.kind == "report" and self.about else self


class InboxKey(NamedTuple):
    bot: Bot
    place: Place
    thread: str | None


@dataclass(eq=False)
class Attention:
    message: Message
    inbox: InboxKey
    state: str = "ignored"
    reasons: set[str] = field(default_factory=set)
    digest: bool = False
    at: float = 0
    doubted: bool = False


@dataclass
class Alarm:
    """When an inbox is next due. It is cleared when the inbox has been served."""

    oldest: int
    due: float
    digested: int = 0
    burst: float | None = None


@dataclass(eq=False)
class Turn:
    inbox: InboxKey
    state: str = "running"
    tries: int = 0
    due: float = 0
    sources: dict[Message, Content | None] = field(default_factory=dict)
    context: dict[Message, Content | None] = field(default_factory=dict)
    """Each with the content that was shown."""
    names: dict[str, Message] = field(default_factory=dict)
    steps: Counter[object] = field(default_factory=Counter)
    """How many sends this try has made to each target."""
    keys: object = field(default_factory=object)
    """Under which its sends are remembered. Other content gets other keys."""
    altered: bool = False
    """It has observed other content than it began with."""
    lease: float = 0
    began: float | None = None
    moved: float = 0
    relayed: bool = False
    deferred: bool = False
    handed_back: int = 0
    files: dict[Message, dict[str, str]] = field(default_factory=dict)
    selected: set["Selection"] = field(default_factory=set)
    attached: set["Selection"] = field(default_factory=set)
    """Those that a reply has carried."""

    @property
    def live(self) -> bool:
        return self.state in ("running", "retrying")

    @property
    def is_open(self) -> bool:
        return any(item.state in ("claimed", "waiting") for item in self.attention())

    def attention(self) -> list[Attention]:
        return [source.attention[self.inbox.bot.name] for source in self.sources]


@dataclass(eq=False)
class Part:
    send: "Send"
    number: int
    content: Content
    cause: Cause
    request: dict[str, Any]
    """Where it is to go, and what it is to say."""
    attempted: bool = False
    id: str | None = None
    message: Message | None = None


@dataclass(eq=False)
class Send:
    inbox: InboxKey
    turn: Turn | None
    sources: dict[Message, Content | None]
    slot: str | None
    """None for a proactive post."""
    payload: object
    """None once it is purged."""
    queued_at: float
    key: object = None
    state: str = "pending"
    parts: list[Part] = field(default_factory=list)
    holds: set[Message] = field(default_factory=set)
    done: int = 0
    """How many parts have arrived."""
    tries: int = 0
    attempts: int = 0
    attempted_at: float | None = None
    doubted_at: float | None = None
    resent: bool = False
    cut: bool = False
    """Its authority has been off at some time since it was queued."""
    expires: float = 0
    silent_at: float = 0
    lease: float = 0
    due: float | None = None
    unleased_until: float | None = None
    """When it was last put off to, if that was for want of the lease."""

    @property
    def is_file(self) -> bool:
        return isinstance(self.payload, Selection)


@dataclass(eq=False)
class Attempt:
    part: Part
    number: int
    recorded: bool = False


@dataclass(eq=False)
class Download:
    until: float | None
    """None once it is complete."""
    size: int | None = None

    @property
    def state(self) -> str:
        return "ready" if self.until is None else "fetching"


class Selection(NamedTuple):
    turn: Turn
    name: str
    size: int


class Assignment(NamedTuple):
    inbox: InboxKey
    source: Message
    reads: tuple[str, ...]
    name: object


class World:
    """Time is in seconds from the scenario's start."""

    def __init__(self) -> None:
        self.now: float = 0
        self.policy = SimpleNamespace(**NUMBERS)
        self.paused = self.shared = False
        self.restored_at: float | None = None
        self.notices: set[tuple[object, ...]] = set()
        """Each begins with its kind."""
        self.wakes: Counter[tuple[int, str]] = Counter()
        self.bots: dict[str, Bot] = {}
        self.people: dict[str, str] = {}
        """Whether each is a `human` or a `system`."""
        self.accounts: dict[str, Account] = {}
        self.connections: list[Account] = []
        self.declared: list[Account] = []
        """The order in which this process connected them, and in which the next one will."""
        self.places: dict[tuple[str | None, str, str], Place] = {}
        self.attention: list[Attention] = []
        self.passed: dict[object, tuple[float, int]] = {}
        """For a bot and a conversation, the date of the oldest item that it last settled."""
        self.alarms: dict[InboxKey, Alarm] = {}
        self.woken_by_bots: set[tuple[int, str]] = set()
        self.turns: list[Turn] = []
        self.sends: list[Send] = []
        self.stored = self.native_ids = self.effects = 0
        self.fetches: list[tuple[object, ...]] = []
        """The account and the route of each that the step in hand makes."""
        self.woke: set[str] = set()
        self.said: list[Message] = []
        self.latest: dict[str, Turn] = {}
        self.claims: dict[str, list[Turn]] = {}
        """Each bot's handles, oldest first. One whose turn was claimed again is a `lost` copy."""
        self.earlier = 0
        """How many handles back the step in hand reaches."""
        self.assignments: dict[str, Assignment] = {}
        self.begun: list[Attempt] = []
        self.downloads: dict[tuple[Message, str], Download] = {}
        self.selections: dict[str, Selection] = {}
        self.impostor = False

    def play(self, line: Mapping[str, Any]) -> Result:
        fields = {k: v for k, v in line.items() if k not in ("do", "note", "expect")}
        outer, self.earlier = self.earlier, fields.pop("earlier", 0)
        if line["do"] not in _STEPS:
            raise Unmodelled(line["do"])
        self.woke.clear()
        try:
            return _STEPS[line["do"]](self, **fields) or {"outcome": None}
        except Refusal as refusal:
            return {"outcome": "refused", "code": refusal.args[0]}
        finally:
            self.earlier = outer

    def number(self) -> int:
        self.stored += 1
        return self.stored

    def bot(self, name: str | None) -> Bot:
        return found(self.bots.get(name or next(iter(self.bots), "")))

    def turn(self, bot: str | None) -> Turn:
        """The turn of the handle that the step uses."""
        claims = self.claims.get(self.bot(bot).name, [])
        return nth(claims, len(claims) - self.earlier)

    def account(self, name: str | None) -> Account:
        return found(self.accounts.get(name or next(iter(self.accounts), "")))

    def channel(self, name: str) -> Place | None:
        return self.places.get((None, "", name))

    def place(self, account: Account, name: str) -> Place:
        """A conversation. It is remembered only once it is passed to `keep`."""
        known = self.places.get((account.name, account.self_id, name))
        return known or Place(name, account, account.self_id)

    def keep(self, place: Place) -> Place:
        self.places[place.owner.name if place.owner else None, place.self_id, place.name] = place
        return place

    def drop_silent_downloads(self) -> None:
        alive = (
            item
            for item in self.downloads.items()
            if item[1].until is None or self.now < item[1].until
        )
        self.downloads = dict(alive)

    def outcome(self, outcome: str) -> Result:
        return {"outcome": outcome, "woke": sorted(self.woke)}


T = TypeVar("T")


def found(thing: T | None) -> T:
    if thing is None:
        raise Refusal("not-found")
    return thing


def nth(things: list[T], number: int) -> T:
    return found(things[number - 1] if 0 < number <= len(things) else None)
