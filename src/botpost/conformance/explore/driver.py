"""One world under one spec: its first state, what each move does, and how it drains."""

from collections.abc import Sequence
from functools import cache
from math import ceil
from typing import NamedTuple

from botpost.conformance.explore.memory import read_tables
from botpost.conformance.explore.moves import PLAYERS
from botpost.conformance.explore.play import Inapplicable, Play
from botpost.conformance.explore.stages import Stages
from botpost.conformance.explore.states import Host, Move, State, Violation
from botpost.conformance.explore.worlds import Line, World
from botpost.conformance.steps import parse
from botpost.statemachines.compiler import Impossible
from botpost.statemachines.loader import SpecError
from botpost.statemachines.run import Cache

_SET_UP = ("policy", "bot", "account", "channel", "subscribe")
"""These steps are SQL, so a world's first state is read from a real store."""


class Predicted(NamedTuple):
    """A step of a scenario, with what the core makes of it in memory."""

    line: Line
    result: Line
    fired: tuple[str, ...] | None = None
    """None if it was not played in memory."""
    state: State | None = None

    def expecting(self) -> Line:
        return self.line | {"expect": self.result} if self.result else self.line


class Driver:
    """One world under one spec."""

    def __init__(self, stages: Stages, world: World) -> None:
        self.spec, self.world = stages.spec, world
        size = next((n for n, s in enumerate(world.opening) if s["do"] not in _SET_UP), None)
        with stages.stage() as stage:
            self.set_up = [
                Predicted(line, {}, tuple(parse(line).run(stage)["rules"]))
                for line in world.opening[:size]
            ]
            self.bots, self.accounts = stage.bots, list(stage.accounts)
            tables, now = stage.post._db.read(read_tables), stage.clock()
        self.opening = [self.move(line) for line in world.opening[len(self.set_up) :]]
        self.moves = [self.move(line) for line in world.moves]
        self.step = cache(lambda **line: self.move(line))
        tx = Play(self, State(tables, Cache(), now, Host()), self.moves[0]).tx
        tx.cache.directory = tx.directory
        self.first = State(tables, tx.cache, now, Host())

    def move(self, line: Line) -> Move:
        return Move.of(line, self.bots[0], next(iter(self.accounts), ""))

    def play(self, state: State, move: Move) -> Play | None:
        """None if the move does not apply."""
        play = Play(self, state, move)
        try:
            play.run(PLAYERS[move.do])
        except Inapplicable:
            return None
        except Impossible as error:
            raise Violation("never", error.firing) from None
        except (
            SpecError,
            AssertionError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            rule = play.tx.fired[-1].rule if play.tx.fired else move.do
            raise Violation("wiring", f"the step cannot go on after {rule}: {error}") from error
        return play

    def draining(self, state: State) -> list[Move]:
        """What willing bots and a healthy provider could do next, most pressing first."""
        tables, now, step = state.tables, state.now, self.step
        moves = [step(do="pause", on=False)] if tables["store"][1,]["paused"] else []
        live = [turn for turn in tables["turn"].values() if turn["due_at"] is not None]
        for turn in live:
            if turn["state"] == "running" and turn["due_at"] > now:
                bot, rows = tables["actor"][turn["bot"],]["name"], tables["attention"].values()
                if any((r["state"], r["bot"]) == ("claimed", turn["bot"]) for r in rows):
                    moves.append(step(do="reply", bot=bot, text="done"))
                moves.append(step(do="finish", bot=bot))
        sends, turning = tables["intent"].values(), [*live, *tables["wakeup"].values()]
        if any(send["due_at"] is not None and send["due_at"] <= now for send in sends):
            moves.append(step(do="dispatch"))
        if any(row["due_at"] <= now for row in turning):
            moves += [step(do="turn", bot=bot) for bot in self.bots]
        timers = [send[timer] for send in sends for timer in ("due_at", "deadline")]
        timers = [
            timer for timer in (*timers, *(t["due_at"] for t in turning)) if timer is not None
        ]
        if timers:
            soonest = min((timer for timer in timers if timer > now), default=now + 1)
            moves.append(step(do="wait", seconds=min(ceil(soonest - now), 60)))
        return moves

    def predict(self, trace: Sequence[Move]) -> list[Predicted]:
        """The set-up and a trace, as a scenario. A step that the core cannot finish ends it."""
        state, script = self.first, list(self.set_up)
        for move in trace:
            try:
                play = self.play(state, move)
            except Violation:
                return [*script, Predicted(move.line, {})]
            if play is None:
                continue
            if move.do == "message" and play.result["outcome"] == "duplicate":
                # A running host may answer from memory, and then no rule is seen to fire.
                script.append(Predicted({"do": "restart"}, {}))
            state, fired = play.state, tuple(step.rule for step in play.tx.fired)
            script.append(Predicted(move.line | play.spelled, play.result, fired, state))
        return script
