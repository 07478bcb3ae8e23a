"""Every search that the core makes. Each has an index in the schema.

A search is bounded by what its key names (one message, turn or send), or its caller gives a limit.
Only a restore and a change of fingerprint read all open work.
"""

from botpost.statemachines.records import (
    AccountRow,
    AttachmentRow,
    Attention,
    Conversation,
    Echo,
    EventRow,
    FileToDelete,
    GrantRow,
    Intent,
    JournalEntry,
    Notice,
    OnceSource,
    Part,
    RecentOutput,
    ReplySource,
    SelectionRow,
    TurnItem,
    TurnRow,
    WakeupRow,
)
from botpost.statemachines.rows import SET, Index

_CHAIN, _INBOX = ("conversation", "native_id"), ("conversation", "bot", "thread")
_IN_LOG, _LIVE_TURN = {"kind": ("message", "output")}, {"due_at": SET}
_LIVE_SEND = {"deadline": SET}

CONVERSATION_NAMED = Index(Conversation, ("account", "name"))
GRANTS = Index(GrantRow, ("binding",))
ACCOUNTS = Index(AccountRow)
ACCOUNT_WITH = Index(AccountRow, ("fingerprint",))
NOTICE_NUMBERED = Index(Notice, ("id",))

BESIDE_CHAIN = Index(EventRow, _CHAIN, {"digest": SET})
"""The events of a chain other than its original."""
WITH_HASH = Index(EventRow, (*_CHAIN, "digest"))
EDIT_NAMED = Index(EventRow, ("conversation", "revision_id"))
REPLIES_TO = Index(EventRow, ("conversation", "reply_to"), descending=True)
LOG_AFTER = Index(EventRow, ("conversation",), _IN_LOG, after="id", descending=True)
RECENT_OUTPUTS = Index(RecentOutput, ("conversation",))

ATTENTION_TO = Index(Attention, ("message",))
WAITING_AFTER = Index(Attention, _INBOX, {"state": ("waiting",)}, "message", order=("message",))
CONTEXT = Index(
    Attention,
    _INBOX[:2],
    {"state": ("context", "amended")},
    order=("at", "message"),
    descending=True,
)
OPEN_ATTENTION = Index(Attention, (), {"state": ("waiting", "held", "claimed")}, after="message")
WAKEUPS = Index(WakeupRow)

LIVE_TURN = Index(TurnRow, _INBOX[:2], _LIVE_TURN, order=_INBOX[:2])
RUNNING_TURNS_OF = Index(TurnRow, ("bot",), {"state": ("running",)})
LIVE_TURNS = Index(TurnRow, where=_LIVE_TURN)
LATEST_TURN = Index(TurnRow, _INBOX[:2], descending=True)
RELAYED_TURNS = Index(TurnRow, ("bot",), {"relayed": (1,)}, descending=True)
LAPSED_TURNS = Index(TurnRow, (), {"state": ("running",)}, until="due_at", order=_INBOX[:2])
ITEMS = Index(TurnItem, ("turn",), order=("position", "role"))
SHOWN_TO = Index(TurnItem, ("message",))
SIDE_EFFECTS_OF = Index(OnceSource, ("message",))

SOURCES_OF = Index(ReplySource, ("intent",))
SENDS_ON = Index(ReplySource, ("message",))
SLOT_HOLDER = Index(ReplySource, ("message", "bot", "slot"))
REQUESTED = Index(Intent, ("bot", "request"))
LIVE_SENDS_TO = Index(Intent, ("conversation",), _LIVE_SEND)
IN_FLIGHT_TO = Index(Intent, ("conversation",), {"state": ("in-flight",)}, order=("conversation",))
LIVE_SENDS = Index(Intent, where=_LIVE_SEND, order=("conversation", "id"))
OPEN_SENDS = Index(Intent, where={"state": ("pending", "in-flight", "unknown")})
OVERDUE_SENDS = Index(Intent, until="deadline", order=("deadline", "id"))
PARTS = Index(Part, ("intent",), order=("number",))
PART_NUMBERED = Index(Part, ("intent", "number"))
OVERDUE_ECHOES = Index(Echo, until="deadline", order=("deadline", *_CHAIN))
NOTES_ON = Index(JournalEntry, ("subject", "kind"))

LAPSED_TRANSFERS = Index(AttachmentRow, until="deadline", order=("deadline", "id"))
UNSENT_SELECTIONS = Index(SelectionRow, where={"used": (0,)}, order=("turn", "id"))
UNSENT_SELECTIONS_OF = Index(SelectionRow, ("turn",), {"used": (0,)})
FILES_TO_DELETE = Index(FileToDelete)
