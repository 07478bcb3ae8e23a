"""The canonical form of a state: what is left once the explorer stops telling states apart.

Ids become places in the order of arrival, and tokens, rule names and ended turns are dropped. A
timer becomes the shortest wait of its world that would end it. The search goes on from the first
state of each form, with all its rows. So every trace is one that the store can play, and a form
that is too coarse can hide a fault, but never invent one.
"""

from bisect import bisect_left
from collections.abc import Hashable
from typing import Any

from botpost.conformance.explore.states import State, listed
from botpost.conformance.explore.worlds import World
from botpost.results import Attempt

_UNFINISHED = ("pending", "in-flight", "unknown")


class Canonical:
    def __init__(self, world: World) -> None:
        waits = {line["seconds"] for line in world.moves if line["do"] == "wait"}
        self._waits = [0, *sorted(waits)]
        self._follows_outputs = world.has_foreign_bots
        self._keeps_handlers = 1 + max(line.get("earlier", 0) for line in world.moves)

    def form(self, state: State) -> Hashable:
        tables, now, waits = state.tables, state.now, self._waits

        def left(timer: float | None) -> int | None:
            return None if timer is None else bisect_left(waits, timer - now)

        places = {
            id: (row["account"], row["name"]) for (id,), row in tables["conversation"].items()
        }
        names: dict[int | None, Any] = {None: None}
        originals, outputs, beside = list[Hashable](), list[Hashable](), list[Hashable]()
        texts, choices, chosen = {}, 0, None
        for (id,), row in tables["event"].items():
            texts[id] = row["text"], row["mentions"]
            there = places[row["conversation"]]
            if row["digest"] is not None:  # their order counts only around a Human's choice
                if row["kind"] == "choice" and texts[row["parent"]] != chosen:
                    choices, chosen = choices + 1, texts[row["parent"]]
                what = row["native_id"], row["kind"], row["digest"], row["provenance"]
                beside.append((choices, there, what))
            elif row["kind"] == "output":
                names[id] = -len(outputs) - 1
                outputs.append((there, texts[id], row["hop"]))
            else:
                names[id] = len(originals)
                native_id = row["provenance"] != "local" and row["native_id"]
                originals.append((there, native_id, row["sender"], texts[id], row["provenance"]))
        chains = frozenset(
            (
                places[conversation],
                names[row["message"]] if row["message"] else native_id,
                (row["state"], row["live"], names[row["root"]], row["hop"], row["link"]),
                frozenset(head[1:] for head in listed(row["heads"])),  # type: ignore[index]
            )
            for (conversation, native_id), row in tables["chain"].items()
        )
        attention = frozenset(
            (names[message], bot, row["state"], row["reasons"], row["doubted"])
            for (message, bot), row in tables["attention"].items()
        )
        wakeups = frozenset(
            (places[conversation], bot, thread, names[row["message"]], left(row["due_at"]))
            for (conversation, bot, thread), row in tables["wakeup"].items()
        )
        deliveries = frozenset(
            (names[root], bot, row["state"], row["wakes"])
            for (root, bot), row in tables["delivery"].items()
        )
        echoes = frozenset(
            (
                places[conversation],
                native_id,
                row["state"],
                names[row["part"]],
                left(row["deadline"]),
            )
            for (conversation, native_id), row in tables["echo"].items()
        )
        followed = self._follows_outputs and frozenset(
            (
                hop,
                now - row["at"] > waits[-1] / 2,
                sum(id <= row["after"] for id, n in names.items() if id and id > 0 and n >= 0),
            )
            for (_, hop), row in tables["recent_output"].items()
        )
        marks = frozenset(
            (key, names[row["message"]]) for key, row in tables["context_mark"].items()
        )
        store = tables["store"][1,]
        authority = tuple(row["state"] for row in tables["binding_grant"].values()), store["paused"]
        turns = self._turns(state, names, texts, left)
        return (
            (tuple(originals), tuple(outputs), frozenset(beside), chains, attention, wakeups),
            (deliveries, echoes, marks, followed, authority, frozenset(turns.values())),
            tuple(
                self._send(state, row, names, texts, left, turns)
                for row in tables["intent"].values()
            ),
            self._host(state, names),
        )

    def _turns(self, state: State, names: Any, texts: Any, left: Any) -> dict[int, Hashable]:
        """Those that are live, or whose context a reply may yet settle."""
        tables, found = state.tables, dict[int, Hashable]()
        awaited = {row["turn"] for row in tables["intent"].values() if row["state"] != "accepted"}
        for (id,), row in tables["turn"].items():
            if row["due_at"] is not None or (row["shown"] and id in awaited):
                items = frozenset(
                    (names[message], item["role"], texts[item["observed"]])
                    for (turn, message), item in tables["turn_item"].items()
                    if turn == id
                )
                overdue = row["state"] == "running" and row["due_at"] < state.now
                progress = row["state"], row["tries"], left(row["due_at"]), overdue
                found[id] = row["bot"], progress, bool(row["edition"]), not row["origin"], items
        return found

    def _send(
        self, state: State, row: Any, names: Any, texts: Any, left: Any, turns: Any
    ) -> Hashable:
        tables, id = state.tables, row["id"]
        sources = frozenset(
            (names[message], bool(source["slot"]), texts[source["observed"]])
            for (send, message), source in tables["tie"].items()
            if send == id
        )
        parts = tuple(
            (part["attempted"], bool(part["native_id"]))
            for part in tables["part"].values()
            if part["intent"] == id
        )
        doubt = row["doubted_at"] is not None, row["resent"]
        form = row["state"], row["slot"], row["part"], doubt, sources, parts, row["turn"] in turns
        if row["state"] not in _UNFINISHED:
            return form
        assert state.cache.policy and state.cache.directory
        tries = min(row["tries"], state.cache.policy[1].send_tries or 0)
        grants = tables["binding_grant"].values()
        revoked = tuple(grant["revision"] > row["epoch"] for grant in grants)
        timers = left(row["due_at"]), left(row["deadline"]), row["expires_at"] <= state.now
        began = row["doubted_at"] or (row["state"] == "in-flight" and row["attempted_at"])
        windows = (
            b.capabilities.idempotency_seconds for b in state.cache.directory.owners.values()
        )
        aged = began and any(0 < window < state.now - began for window in windows)
        return form, tries, revoked, timers, aged

    def _host(self, state: State, names: Any) -> Hashable:
        tables, host = state.tables, state.host

        def attempt(made: Attempt | bool | None) -> Hashable:
            if not isinstance(made, Attempt):
                return made
            latest = tables["intent"][made.send,]["attempts"] == made.number
            return names[made.send], tables["attempt"][made.send, made.number]["part"], latest

        handlers = []
        for bot in sorted({handler.bot for handler in host.handlers}):
            for earlier in range(self._keeps_handlers):
                if handler := host.handler(bot, earlier):
                    turn = tables["turn"][handler.ticket.turn,]
                    live = turn["due_at"] is not None
                    holds = turn["state"] == "running" and turn["claim"] == handler.ticket.claim
                    handed = holds and (handler.steps, *(names[s.id] for s in handler.sources))
                    handlers.append((bot, live, handed))
        return tuple(handlers), attempt(host.first_attempt), attempt(host.last_attempt)
