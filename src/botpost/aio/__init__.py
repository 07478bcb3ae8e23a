"""The same calls as `botpost`, awaited: `async with botpost.aio.open("bot.db") as post`."""

from botpost.aio.handles import Account, Assignment, Consumer, Member, Operator, Orchestrator, Turn
from botpost.aio.post import Post, Serving, open

__all__ = [
    "Account",
    "Assignment",
    "Consumer",
    "Member",
    "Operator",
    "Orchestrator",
    "Post",
    "Serving",
    "Turn",
    "open",
]
