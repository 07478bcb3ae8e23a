"""A host for the contract suite: a real store and a real adapter, driven one step at a time."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

import pytest

import botpost
from botpost import Account, Consumer, Edit, Event, Refused, Retraction, Send, Turn
from botpost.testing.clock import VirtualClock
from botpost.testing.platform import Platform

BOT = "bot"
_TICK_SECONDS = 0.003


class _Gate:
    """The adapter's `Intake`. It counts what is committed, and can refuse as a busy store does."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.lock = threading.Lock()
        self.committed: Counter[tuple[str, str | None]] = Counter()
        self.refusals = 0

    def cursor(self) -> str | None:
        return self.account.cursor()

    def ingest_many(
        self, events: Iterable[Event], *, cursor: str | None = None, history: bool = False
    ) -> Sequence[object]:
        batch = list(events)
        with self.lock:
            if batch and self.refusals:
                self.refusals -= 1
                raise Refused("busy", "The contract suite refused this commit.")
            results = self.account.ingest_many(batch, cursor=cursor, history=history)
        for event in batch:
            kind = "change" if isinstance(event, Edit | Retraction) else "message"
            self.committed[kind, event.id] += 1
        return results


class Rig:
    def __init__(self, platform: Platform, store: Path, patience_seconds: float) -> None:
        self.platform, self.store, self._patience_seconds = platform, store, patience_seconds
        self.clock = VirtualClock(time.time())
        self._running = ExitStack()
        self._listening: Future[None] = Future()

    def start(self, *, context: bool = False) -> None:
        self.post = self._running.enter_context(
            botpost.open(self.store, clock=self.clock, synchronous="NORMAL")
        )
        self.post.add_bot(BOT)
        self.post.grant_workspace(BOT, self.store.with_name("workspace"), write=True)
        self.provider = self.platform.provider()
        self.account = self.post.connect(self.provider, bot=BOT, conversations="*", context=context)
        self.can = self.account.capabilities
        if self.can.exclusive:
            self.gate = _Gate(self._running.enter_context(self.account.consume()))
            self._listen()
        else:
            self.gate = _Gate(self.account)
            self.provider.attach(self.gate)

    def stop(self) -> None:
        self._running.close()

    def _listen(self) -> None:
        stop = threading.Event()
        listening = self._listening = Future()

        def run() -> None:
            try:
                self.provider.listen(self.gate, stop)
            except Exception as error:
                listening.set_exception(error)
            else:
                listening.set_result(None)

        def end() -> None:
            stop.set()
            thread.join(self._patience_seconds)
            if thread.is_alive():
                pytest.fail("listen() must return once `stop` is set")
            listening.result()

        thread = threading.Thread(target=run, name="contract-listen", daemon=True)
        thread.start()
        self._running.callback(end)

    def wait(self, promise: str, kept: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._patience_seconds
        self.platform.deliver(self.provider)
        while not kept():
            late = time.monotonic() > deadline
            time.sleep(_TICK_SECONDS)
            self.platform.deliver(self.provider)
            if self._listening.done():
                pytest.fail(f"listen() ended early: {self._listening.exception()!r}")
            if late and not kept():
                pytest.fail(f"{promise} (waited {self._patience_seconds:g} s)")

    def receive(self, id: str, *, kind: str = "message", times: int = 1) -> None:
        promise = f"the {kind} {id!r} must reach the store"
        self.wait(promise, lambda: self.gate.committed[kind, id] >= times)

    def claim(self, *ids: str) -> Turn:
        """The next turn, which must hold exactly these messages."""
        turn = self.post.claim()
        held = [source.native_id for source in turn.messages] if turn else []
        if turn is None or held != list(ids):
            pytest.fail(f"the next turn must hold the messages {list(ids)}, and holds {held}")
        return turn

    def ask(self, text: str = "question") -> Turn:
        """The person addresses the bot, and nothing else may have woken it."""
        id = self.platform.say(text)
        self.receive(id)
        return self.claim(id)

    def answer(self, turn: Turn, text: str = "answer") -> int:
        send = turn.reply(text).id
        turn.finish()
        return send

    def dispatch(self, send: int, *, minutes: int = 0) -> Send:
        """Run the outbox now, and again after each of these minutes."""
        for minute in range(minutes + 1):
            with self.gate.lock:  # so that no delivery meets the lease while it has lapsed
                self.clock.advance(60 if minute else 0)
                if isinstance(self.gate.account, Consumer):
                    self.gate.account.renew()
            while self.post.dispatch():
                pass
        return self.post.show_send(send)

    def expect_quiet(self) -> None:
        """Events arrive in order, so once a later message is in, all before it are."""
        self.ask("anything else?").finish()
        if turn := self.post.claim():
            pytest.fail(f"nothing more may wake the bot, and {turn.messages} did")
