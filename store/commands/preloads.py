"""What each common job will most likely read. `tests/postgres` counts the round trips."""

from collections.abc import Callable, Sequence
from typing import Any

from botpost.events import Event, Message
from botpost.policy import Policy
from botpost.provider import Accepted, SendOutcome
from botpost.results import Attempt
from botpost.statemachines import attempts, claims, indexes, replies, turns
from botpost.statemachines.claims import ReadyTurn
from botpost.statemachines.consumers import Bridge
from botpost.statemachines.content import clean
from botpost.statemachines.records import (
    AccountRow,
    AttemptRow,
    Attention,
    Chain,
    Conversation,
    Echo,
    EventRow,
    Intent,
    Part,
    TurnRow,
    WakeupRow,
)
from botpost.statemachines.run import Cache
from botpost.store.commands import batches
from botpost.store.preloading import Column, Given, Preload, Wanted

_SPARE = 4
"""A search for the first row needs one more for each row of its kind that the job has changed."""


def _linked(message: Column) -> tuple[Preload, ...]:
    event = Preload(EventRow, message)
    return event, Preload(Chain, event["conversation"], event["native_id"])


def _to_send_in(conversation: Column) -> tuple[Preload, ...]:
    place = Preload(Conversation, conversation)
    live = Preload(indexes.LIVE_SENDS_TO, conversation, limit=_SPARE)
    return place, live, Preload(AccountRow, place["account"])


_conversation = Given("conversation")
_inbox = _conversation, Given("bot"), Given("thread")
_MESSAGE = Preload(Chain, _conversation, Given("id")), Preload(WakeupRow, *_inbox)

_waiting = Preload(indexes.WAITING_AFTER, *_inbox, 0, limit=Given("limit"))
_CLAIM = (
    Preload(Conversation, _conversation),
    Preload(indexes.LIVE_TURN, *_inbox[:2]),
    Preload(WakeupRow, *_inbox),
    Preload(indexes.CONTEXT, *_inbox[:2]),
    _waiting,
    *_linked(_waiting["message"]),
)

_turn = Preload(TurnRow, Given("turn"))
_items = Preload(indexes.ITEMS, _turn["id"])
_TURN = _turn, _items, Preload(Attention, _items["message"], _turn["bot"])
_REPLY = (
    *_TURN,
    *_linked(_items["message"]),
    *_to_send_in(_turn["conversation"]),
    Preload(indexes.SLOT_HOLDER, _items["message"], _turn["bot"], turns.DEFAULT_SLOT),
)

_send = Preload(Intent, Given("send"))
_sources = Preload(indexes.SOURCES_OF, _send["id"])
_there, _id = _send["conversation"], _send["id"]
_SEND = _send, _sources, Preload(Part, _id), Preload(EventRow, _id), *_to_send_in(_there)
_BEGIN = (
    *_SEND,
    *_linked(_sources["message"]),
    Preload(indexes.IN_FLIGHT_TO, _there),
    Preload(indexes.LOG_AFTER, _there, 0, limit=1),
)
_RECORD = (
    *_SEND,
    Preload(AttemptRow, _id, Given("number")),
    Preload(TurnRow, _send["turn"]),
    *(Preload(source, _there, Given("id")) for source in (Echo, Chain, indexes.REPLIES_TO)),
)


def _lone_message(cache: Cache, bridge: Bridge, events: Sequence[Event], *_: Any) -> Wanted | None:
    binding = cache.directory and cache.directory.bindings.get(bridge.account)
    if binding and len(events) == 1 and isinstance(message := events[0], Message):
        conversation = cache.conversations.get((binding.account, message.conversation))
        given = {"conversation": conversation, "bot": binding.bot.id, "id": message.id}
        if conversation and "\0" not in message.id + (thread := message.thread or ""):
            return _MESSAGE, given | {"thread": thread}
    return None


def _claim(cache: Cache, ready: ReadyTurn) -> Wanted:
    given = {"conversation": ready.conversation, "bot": ready.bot, "thread": ready.thread}
    return _CLAIM, given | {
        "limit": (cache.policy[1] if cache.policy else Policy()).turn_sources + 1
    }


def _record(_cache: Cache, attempt: Attempt, outcome: SendOutcome) -> Wanted:
    native_id = clean(str(outcome.id)) if isinstance(outcome, Accepted) else ""
    return _RECORD, {"send": attempt.send, "number": attempt.number, "id": native_id}


FOR_JOB: dict[Callable[..., Any], Callable[..., Wanted | None]] = {
    batches.ingest: _lone_message,
    claims.claim: _claim,
    replies.reply: lambda _cache, ticket, *_: (_REPLY, {"turn": ticket.turn}),
    turns.finish: lambda _cache, ticket: (_TURN, {"turn": ticket.turn}),
    attempts.begin: lambda _cache, due, *_: (_BEGIN, {"send": due.send}),
    attempts.record: _record,
}
"""Each gets the connection's cache, and the job's arguments."""
