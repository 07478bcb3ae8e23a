"""The invariants of `spec/invariants.toml`, as they read on a state and what the witness saw."""

from collections import Counter
from collections.abc import Callable, Iterator

from botpost.conformance.explore.states import Name, State, View, Violation
from botpost.conformance.explore.witness import Truth, expected

Check = Callable[[View, Truth], Iterator[str]]
_OFFERED = ("waiting", "claimed")
_UNADMITTED = ("ignored", "limited", "withdrawn", "context")
_UNFINISHED = ("pending", "in-flight")
_BEFORE_AN_OPERATOR = ("unknown", "failed", "expired", "grant-revoked", "abandoned")


def one_event_per_identity(v: View, _truth: Truth) -> Iterator[str]:
    events = v.tables["event"].values()
    originals = [(e["conversation"], e["native_id"]) for e in events if e["kind"] == "message"]
    if len(originals) > len(set(originals)):
        yield f"{Counter(originals).most_common(1)[0][0][1]} has two originals"


def originals_never_change(v: View, truth: Truth) -> Iterator[str]:
    for name, due in expected(truth.deliveries).items():
        stored = name in v.chains and v.chains[name]["message"]
        if due.state != "purged" and not (stored and v.said(stored) == due.original.content):
            yield f"{name} does not have the original that was first delivered"


def tombstone_stands(v: View, truth: Truth) -> Iterator[str]:
    for name, due in expected(truth.deliveries).items():
        if due.state in ("retracted", "purged"):
            attention = {state for (about, _), state in v.attention.items() if about == name}
            shown = attention.intersection((*_OFFERED, "held", "context", "amended"))
            if v.state_of(name) != due.state or shown:
                yield f"{name} was {due.state}, and is {v.state_of(name)}, with {attention}"


def order_is_irrelevant(v: View, truth: Truth) -> Iterator[str]:
    for name, due in expected(truth.deliveries).items():
        if name in truth.chosen:
            continue
        if v.state_of(name) != due.state:
            yield f"{name} is {v.state_of(name)}, and its deliveries make it {due.state}"
        elif due.state == "current" and v.content(name) != due.content:
            yield f"{name} reads {v.content(name)}, and its deliveries say {due.content}"


def only_current_wakes(v: View, _truth: Truth) -> Iterator[str]:
    for (name, _), state in v.attention.items():
        if state in _OFFERED and v.state_of(name) != "current":
            yield f"{name} is {v.state_of(name)}, and its attention is {state}"


def own_output_never_wakes(v: View, _truth: Truth) -> Iterator[str]:
    for (message, bot), row in v.tables["attention"].items():
        if row["state"] != "ignored" and v.tables["event"][message,]["actor"] == bot:
            yield f"{v.names[message]} is the bot's own, and its attention is {row['state']}"


def hop_limit_holds(v: View, truth: Truth) -> Iterator[str]:
    assert v.state.cache.policy
    for name, hop in (*truth.hops, *((said.name, said.hop) for said in truth.said)):
        if hop > v.state.cache.policy[1].hop_limit:
            for (about, _), state in v.attention.items():
                if about == name and state not in _UNADMITTED:
                    yield f"{name} is at hop {hop}, and its attention is {state}"


def one_reply_per_slot(v: View, _truth: Truth) -> Iterator[str]:
    for number, send in enumerate(v.sends, 1):
        for source in v.sources(send):
            state = v.tables["attention"][source["message"], send["bot"]]["state"]
            if send["state"] in (*_UNFINISHED, "unknown") and not source["slot"]:
                yield f"send {number} is {send['state']}, and does not hold its slots"
            if source["slot"] == "default" and state in _OFFERED:
                yield f"send {number} holds the slot of {v.names[source['message']]}: {state}"


def nothing_stranded(v: View, _truth: Truth) -> Iterator[str]:
    tables = v.tables
    live = [turn for turn in tables["turn"].values() if turn["state"] in ("running", "retrying")]
    yield from (f"a turn is {t['state']}, and has no timer" for t in live if t["due_at"] is None)
    for (message, bot), row in tables["attention"].items():
        inbox = row["conversation"], bot, row["thread"]
        if row["state"] == "waiting" and inbox not in tables["wakeup"]:
            yield f"{v.names[message]} is waiting, and has no wake-up"
        if row["state"] == "claimed" and not any(
            turn["bot"] == bot and (turn["id"], message) in tables["turn_item"] for turn in live
        ):
            yield f"{v.names[message]} is claimed, and has no live turn"
    for number, send in enumerate(v.sends, 1):
        if send["state"] in _UNFINISHED and send["deadline"] is None:
            yield f"send {number} is {send['state']}, and has no timer"


def every_message_ends(_v: View, truth: Truth) -> Iterator[str]:
    """The half that holds in every state: none is answered twice. See `judge_drained`."""
    answered: set[tuple[str, Name]] = set()
    for wire in truth.wires:
        if wire.answers and wire.exposed and not wire.belied:
            sources = {(wire.bot, name) for name, _ in wire.sources}
            yield from (f"{name} may be answered twice" for _, name in sources & answered)
            answered |= sources


ON_STATES: tuple[Check, ...] = (
    one_event_per_identity,
    originals_never_change,
    tombstone_stands,
    order_is_irrelevant,
    only_current_wakes,
    own_output_never_wakes,
    hop_limit_holds,
    one_reply_per_slot,
    nothing_stranded,
    every_message_ends,
)
ON_STEPS = (
    *("no_outdated_send", "no_unauthorized_send", "no_blind_repeat"),
    *("sends_go_where_asked", "sends_leave_in_order", "turns_are_bounded"),
)
"""The witness judges these as a turn or an attempt begins."""
ON_EPISODES = ("purged_content_is_gone",)
"""These read every table and the journal, so only the fuzzer and scenarios judge them."""
CHECKED = frozenset((*ON_STEPS, *(check.__name__ for check in ON_STATES)))


def judge(state: State, truth: Truth) -> None:
    view = View(state)
    for check in ON_STATES:
        for detail in check(view, truth):
            raise Violation(check.__name__, detail)


def _has_ended(v: View, truth: Truth, name: Name, bot: str) -> bool:
    if v.state_of(name) != "current" or v.attention.get((name, bot)) in ("parked", "limited"):
        return True  # withdrawn, or in front of an operator
    if name in truth.dismissed or (bot, (name, v.content(name))) in truth.left:
        return True
    return any(
        wire.taken or send["state"] in _BEFORE_AN_OPERATOR
        for send, wire in zip(v.sends, truth.wires, strict=True)
        if wire.answers and wire.bot == bot and name in dict(wire.sources)
    )


def _addressed(v: View, truth: Truth) -> Iterator[tuple[Name, str]]:
    """Each message that somebody waits to have answered, with its bot."""
    assert v.state.cache.directory
    for name, due in expected(truth.deliveries).items():
        binding, line = v.state.cache.directory.binding(name.account), due.original.line
        echo = v.tables["echo"].get((v.chains[name]["conversation"], line.get("reply_to")))
        if binding.self_id in due.live_mentions or (
            due.original.live and (line.get("direct") or (echo and echo["part"]))
        ):
            yield name, binding.bot.name
    yield from ((said.name, bot) for said in truth.said if not said.hop for bot in said.mentions)


def judge_drained(state: State, truth: Truth) -> None:
    """With willing bots and a healthy provider, nothing is left to do. Has everything ended?"""
    v = View(state)
    for number, send in enumerate(v.sends, 1):
        if send["state"] in _UNFINISHED:
            raise Violation("nothing_stranded", f"send {number} stays {send['state']}")
    for name, bot in _addressed(v, truth):
        if not _has_ended(v, truth, name, bot):
            attention = v.attention.get((name, bot))
            detail = f"{name} is not answered, left, withdrawn or shown (attention: {attention})"
            raise Violation("every_message_ends", detail)
