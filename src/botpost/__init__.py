"""A verified messaging core for Python bot hosts. Start with `botpost.open`."""

from botpost import aio, prompt, tools
from botpost.errors import InvalidInput, Refused
from botpost.events import CutOff, Edit, Event, File, Message, Retraction, Unreadable
from botpost.handles.account import Account, Consumer
from botpost.handles.actors import Assignment, Member, Orchestrator
from botpost.handles.operator import Operator
from botpost.handles.turn import Turn
from botpost.handles.upkeep import restore_backup
from botpost.policy import Policy, Trigger, WakePolicy
from botpost.post import Post, open
from botpost.provider import Capabilities, Provider
from botpost.results import (
    Attachment,
    ContextItem,
    Ingested,
    Published,
    Queued,
    Saved,
    Selection,
    Send,
    Shown,
    Source,
)
from botpost.runtime.serving import Serving

__all__ = [
    "Account",
    "Assignment",
    "Attachment",
    "Capabilities",
    "Consumer",
    "ContextItem",
    "CutOff",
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
    "Saved",
    "Selection",
    "Send",
    "Serving",
    "Shown",
    "Source",
    "Trigger",
    "Turn",
    "Unreadable",
    "WakePolicy",
    "aio",
    "open",
    "prompt",
    "restore_backup",
    "tools",
]
