"""Slack. The adapter needs the `slack` extra; `decode` needs none."""

from typing import TYPE_CHECKING

from botpost.providers.extras import lazy

if TYPE_CHECKING:
    from botpost.providers.slack.adapter import Slack

__all__ = ["Slack"]
__getattr__ = lazy(__name__, "slack", Slack="adapter")
