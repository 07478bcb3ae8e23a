"""The fuzzer's moves, by who makes them. A move yields steps, and sees what each has done."""

from botpost.conformance.fuzz.generator import MOVES
from botpost.conformance.fuzz.moves import (
    bots,
    drills,
    loops,
    operators,
    providers,
    purges,
    repeats,
    sending,
    stale,
)

__all__ = [
    "MOVES",
    "bots",
    "drills",
    "loops",
    "operators",
    "providers",
    "purges",
    "repeats",
    "sending",
    "stale",
]
