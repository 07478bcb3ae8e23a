"""Generates one random scenario's steps, from a seed.

This is swarm testing: each episode leaves most moves out and overdoes a few, which reaches states
that an even mix almost never would.
"""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, TypeVar

from botpost.conformance.oracle.world import Account, World

T = TypeVar("T")
Line = dict[str, Any]
Lines = Iterator[Line]
Move = Callable[["Generator"], Lines]

MOVES: dict[str, list[tuple[Move, float]]] = {}
"""By family, each with the share of episodes that use it."""

ANSWERS = "accepted", "acknowledged", "not-sent", "rejected", "timeout", "crash"
_TWINNED = 0.06
"""The share of episodes that are also played with nothing cached."""
_AWKWARD_IDS = (
    "0", "007", "1700000000.000100", "9007199254740993", " ", "a b", "A", "a", "é", "e\u0301",
    "'; --", '"', "%", "_", "\\", ":x", "%(x)s", "{0}", "\n", "群", "🧵", "\u202eabc",
    "null", "x" * 40,
)  # fmt: skip
_AWKWARD_TEXTS = (
    *_AWKWARD_IDS, "\0", "a\0", "a\ufffd", "a\udc80", "<!channel> & <@U>", "STRASSE straße",
    "👩‍👩‍👧 " * 6, "line\r\n" * 7, "é" * 2_500,
)  # fmt: skip
_SMALL_NUMBERS: dict[str, Sequence[Any]] = {
    "send_tries": (1, 2, 3, 8), "wakes_per_chain": (1, 2, 3),
    "hop_limit": (0, 1, 2), "wake_once_per_chain": (False,),
    "turn_tries": (1, 2), "turn_sources": (1, 2), "context_items": (1, 2),
    "context_characters": (3, 30), "context_kept_items": (1, 2), "history_items": (1,),
    "send_expiry_seconds": (100,), "max_file_bytes": (10,), "max_text_bytes": (64,),
    "consumer_lease_seconds": (500,), "turn_lease_seconds": (10**6,),
}  # fmt: skip


def move(family: str, share: float = 0.3) -> Callable[[Move], Move]:
    def register(function: Move) -> Move:
        MOVES.setdefault(family, []).append((function, share))
        return function

    return register


class Generator:
    def __init__(self, world: World, seed: object, words: Sequence[str] = ()) -> None:
        self.world, self.random = world, Random(str(seed))
        random, awkward = self.random, self.chance(0.25)
        tidy = [f"n{number}" for number in range(len(_AWKWARD_IDS))]
        self._names = random.sample(_AWKWARD_IDS, len(tidy)) if awkward else tidy
        self._texts = ["one", "two", "three", "a reply that is long enough for several parts"]
        self._texts += [*random.sample(_AWKWARD_TEXTS, 4), *words] * awkward
        self.bots = ["ada", "bob", "cy"][: random.choice((1, 1, 2, 2, 3))]
        self.conversations = self._names[-random.choice((1, 1, 1, 2, 3)) :]
        self.channels = ["room", self._names[-4]][: random.choice((0, 1, 1, 2))]
        faults = [random.choice((0, 1, 1, 5)) for _ in ANSWERS[1:-1]]
        self.answers = [random.choice((0.3, 1, 5)), *faults, random.choice((0, 0, 0.5))]
        self.weights = {
            family: {
                function: random.choice((1, 1, 2, 5)) * (1 + share)
                for function, share in moves
                if self.chance(share)
            }
            for family, moves in MOVES.items()
        }
        self.twinned = self.chance(_TWINNED)
        if self.twinned:  # caches serve deliveries most
            self.weights["repeats"] = {function: 5 for function, _ in MOVES["repeats"]}
        self.declared: dict[str, Line] = {}
        self.delivered: list[Line] = []
        self.delayed: list[Line] = []
        """Originals that something else has overtaken."""
        self._rates: dict[str, float] = {}
        self._ids = 0

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def often(self, habit: str) -> bool:
        """A choice that this episode makes never, sometimes or mostly."""
        if habit not in self._rates:
            self._rates[habit] = self.random.choice((0, 0, 0.15, 0.7))
        return self.chance(self._rates[habit])

    def any(self, *things: T) -> T:
        return self.random.choice(things)

    def recent(self, things: Sequence[T]) -> T:
        """Mostly the last, so that one thing gets a long history."""
        return things[-1] if self.chance(0.6) else self.random.choice(things)

    def text(self) -> str:
        return self.secret() if self.often("secrets") else self.random.choice(self._texts)

    def secret(self) -> str:
        """Content like no other, which a purge of its message must leave in no row."""
        return f"secret{self.random.randrange(10**6):06}"

    def new_id(self) -> str:
        self._ids += 1
        return self._names[self._ids % 20] + "+" * (self._ids // 20)

    def account(self) -> Account:
        return self.any(*self.world.declared)

    def some(self, things: Sequence[T], share: float = 0.5) -> list[T]:
        return [thing for thing in things if self.chance(share)]

    def play(self, family: str | None = None) -> Lines:
        """One move of that family, or of any."""
        chosen = self.weights.values() if family is None else [self.weights[family]]
        weights = {function: weight for moves in chosen for function, weight in moves.items()}
        if weights:
            yield from self.random.choices([*weights], [*weights.values()])[0](self)

    def opening(self, policy: dict[str, Any] | None) -> Lines:
        """`policy` is the host's own. Without one, some numbers shrink so that they are reached."""
        yield from [{"do": "twin"}] * self.twinned
        if policy is None:
            shrunk = self.some([*_SMALL_NUMBERS], self.any(0, 0.2, 0.4))
            shrunk += ["wake_once_per_chain"] * self.chance(0.2)
            shrunk += ["send_tries"] * self.chance(0.4) + ["wakes_per_chain"] * self.chance(0.3)
            shrunk += ["max_file_bytes"] * self.chance(0.3)
            policy = {name: self.any(*_SMALL_NUMBERS[name]) for name in shrunk}
        if policy:
            yield {"do": "policy", "policy": policy}
        yield from ({"do": "bot", "bot": bot} for bot in self.bots)
        for bot in self.some(self.bots, 0.05):
            yield {"do": "workspace", "bot": bot, "as": "withhold"}
        for channel in self.channels:
            members = {"humans": ["hal"], "bots": self.bots, "systems": ["cron"]}
            yield {"do": "channel", "channel": channel, **members}
        for number in range(self.any(1, 1, 1, 2, 2, 3)):
            bot, name = self.bots[number % len(self.bots)], f"acct{number}"
            line: Line = {"do": "account", "account": name, "bot": bot, "self": f"U{number}"}
            line |= {"order": self.any("version", "version", "time", "none")}
            line |= {"context": self.chance(0.5), "grant": self.chance(0.93)}
            line |= {"channel": "room"} if self.channels and self.chance(0.25) else {}
            self.declared[name] = line | {"capabilities": self.capabilities()}
            yield self.declared[name]

    def capabilities(self) -> dict[str, Any]:
        missing = self.any("unsupported", "permission-missing")
        limit = {"size": 16, "unit": self.any("characters", "utf-16", "utf-8")}
        limit |= {"escapes": {"&": "&amp;"}, "split": self.chance(0.9)}
        shares: list[tuple[str, Any, float]] = [
            ("fetch", "supported", 0.45), ("edits", "unsupported", 0.2), ("files", missing, 0.07),
            ("history", "supported", 0.4), ("post", missing, 0.1), ("send_files", missing, 0.07),
            ("exclusive", True, 0.12), ("idempotency_seconds", self.any(70, 600), 0.35),
            ("text", limit, 0.45),
        ]  # fmt: skip
        return {name: value for name, value, share in shares if self.chance(share)}
