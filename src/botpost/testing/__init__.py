"""A kit for testing a host. The clock and the scripted provider need no extra."""

from botpost.testing.clock import VirtualClock
from botpost.testing.scripted import Crash, ScriptedProvider

__all__ = ["Crash", "ScriptedProvider", "VirtualClock"]
