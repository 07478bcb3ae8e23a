"""A second opinion: what the documents say that each step of a scenario must do.

It imports nothing else from botpost and reads no table, so a wrong rule cannot hide from it. It
keeps everything in memory and searches by scanning. Read the modules in this order:

    world      the nouns, and the numbers of the rulings
    revisions  a message's content, as a function of the set of its deliveries
    authority  set-up, Grants, leases
    attention  who is woken, and what stops bots from waking each other
    following  which chain a bot's message continues
    outbox     the fence, and the life of a send
    inbound    messages, edits, retractions, echoes
    fetching   reading a message from its provider
    turns      claiming a turn, its context, its end
    speech     what Humans and bots may say and read
    delivery   attempts, and the passing of time
    files      downloads, workspaces, results
    repairs    what an operator decides
    purging    what a purge selects and erases
"""

from collections import Counter
from collections.abc import Mapping
from math import inf
from typing import Any

from botpost.conformance.oracle import delivery, purging, speech
from botpost.conformance.oracle.world import Result, Unmodelled, World

__all__ = ["Oracle", "Unmodelled", "delivery", "purging", "speech"]


def _time(at: float | None) -> float | None:
    return None if at is None or at == inf else round(max(at, 0), 3)


class Oracle:
    def __init__(self) -> None:
        self.world = World()

    def play(self, line: Mapping[str, Any]) -> Result:
        """What the step's result must hold. Where a value is a set, any member will do."""
        self.world.fetches.clear()
        return self.world.play(line)

    def asked(self) -> dict[tuple[int, int], dict[str, Any]]:
        """What a provider must be given for each part, by the number of its send and its own."""
        return {
            (nth, number): part.request
            for nth, send in enumerate(self.world.sends, 1)
            for number, part in enumerate(send.parts, 1)
        }

    def view(self) -> dict[str, dict[str, Any]]:
        """What the store must now hold."""
        return self._messages(self.world) | self._work(self.world)

    def _messages(self, w: World) -> dict[str, dict[str, Any]]:
        messages = [m for place in w.places.values() for m in place.messages.values()]
        return {
            "message": {m.name: m.chain.summary() for m in messages},
            "heads": {
                m.name: {(head.marker, head.tiebreak) for head in m.chain.heads()}
                for m in messages
                if m.chain.edited and not m.chain.gone
            },
            "recovery": {m.name: _time(m.recover_at) for m in messages if m.recover_at is not None},
            "evidence": {m.name: len(m.differing) for m in messages if m.differing},
            "cause": {m.name: m.cause[1:] for m in messages if m.cause.link != "root"},
            "attention": {
                f"{m.name} {bot}": [a.state, *sorted(a.reasons)]
                for m in messages
                for bot, a in m.attention.items()
            },
            "context": {
                f"{a.message.name} {a.inbox.bot.name}": round(a.at, 3)
                for a in w.attention
                if a.state in ("context", "amended")
            },
        }

    def _work(self, w: World) -> dict[str, dict[str, Any]]:
        places = w.places.values()
        results = (r for p in places for m in p.messages.values() for r in m.effects.values())
        return {
            "doubt": {
                str(n): [_time(s.due) if s.state == "unknown" else None, _time(s.doubted_at)]
                for n, s in enumerate(w.sends, 1)
            },
            "reason": {  # and a send in flight has none
                str(n): "consumer-unavailable"
                for n, s in enumerate(w.sends, 1)
                if s.due is not None and s.due == s.unleased_until
            },
            "chains": {
                "that woke": sorted(bot for _, bot in w.woken_by_bots),
                "wakes": sorted((bot, wakes) for (_, bot), wakes in w.wakes.items() if wakes),
            },
            "purged": {
                "sends": [n for n, send in enumerate(w.sends, 1) if send.payload is None],
                "results left": len({result[0] for result in results if result}),
            },
            "cursor": {
                f"{account.name}:{self_id}": cursor
                for account in w.accounts.values()
                for self_id, cursor in account.cursors.items()
            },
            "history": {
                f"{p.label} {thread or ''}": str(cursor)
                for p in places
                for thread, cursor in p.cursors.items()
            },
            "notices": Counter(str(notice[0]) for notice in w.notices),
            "echo": {f"{p.label}/{id}": e.state for p in places for id, e in p.echoes.items()},
            "send": {
                str(n): [s.state, s.attempts, len(s.holds), _time(delivery.ends_at(s))]
                for n, s in enumerate(w.sends, 1)
            },
            "turn": {
                str(n): [turn.state, turn.tries, _time(turn.due if turn.live else inf)]
                for n, turn in enumerate(w.turns, 1)
            },
            "workspace": {bot.name: bot.workspace for bot in w.bots.values() if bot.workspace},
            "files": {"held": sorted(download.state for download in w.downloads.values())},
            "wakeup": {
                f"{inbox.place.label} {inbox.thread or ''} {inbox.bot.name}": _time(alarm.due)
                for inbox, alarm in w.alarms.items()
            },
            "grant": {
                f"{account.name} {kind} {name}": grant.state
                for account in w.accounts.values()
                for (kind, name), grant in account.grants.items()
                if grant.state != "none"
            },
        }
