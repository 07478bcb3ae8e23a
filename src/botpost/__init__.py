"""A verified messaging core for Python bot hosts. Start with `botpost.open`."""

from botpost import aio
from botpost.errors import InvalidInput, Refused
from botpost.events import Edit, Event, File, Message, Retraction, Unreadable
from botpost.handles.account import Account, Consumer
from botpost.handles.actors import Assignment, Member, Orchestrator
from botpost.handles.operator import Operator
from botpost.handles.turn import Turn
from botpost.policy import Policy, Trigger, WakePolicy
from botpost.post import Post, open
from botpost.provider import Capabilities, Provider
from botpost.results import ContextItem, Ingested, Published, Queued, Send, Shown, Source

__all__ = [
    "Account",
    "Assignment",
    "Capabilities",
    "Consumer",
    "ContextItem",
    "Edit",
    "Event",
    "File",
    "Ingested",
    "InvalidInput",
    "Member",
    "Message",
    "Operator",
    "Orchestrator",
    "Policy",
    "Post",
    "Provider",
    "Published",
    "Queued",
    "Refused",
    "Retraction",
    "Send",
    "Shown",
    "Source",
    "Trigger",
    "Turn",
    "Unreadable",
    "WakePolicy",
    "aio",
    "open",
]
