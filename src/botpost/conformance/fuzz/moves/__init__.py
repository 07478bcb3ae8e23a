"""The fuzzer's moves, by who makes them. A move yields steps, and sees what each has done."""

from botpost.conformance.fuzz.moves import bots, operators, providers, sending

__all__ = ["bots", "operators", "providers", "sending"]
