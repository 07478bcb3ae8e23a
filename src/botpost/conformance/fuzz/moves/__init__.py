"""The fuzzer's moves, by who makes them. A move yields steps, and sees what each has done."""

from botpost.conformance.fuzz.moves import bots, drills, operators, providers, sending

__all__ = ["bots", "drills", "operators", "providers", "sending"]
