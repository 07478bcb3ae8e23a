"""A host for the contract suite: a real store and a real adapter, driven one step at a time."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import botpost
from botpost import Account, Consumer, Edit, Event, Refused, Retraction, Send, Turn
from botpost.events import CutOff
from botpost.provider import Identity, Provider, ProviderError
from botpost.results import Source
from botpost.testing.clock import VirtualClock
from botpost.testing.platform import Platform

BOT = "bot"
_TICK_SECONDS = 0.003


def expect(promise: str, found: object, *allowed: object) -> None:
    __tracebackhide__ = True
    if found not in allowed:
        wanted = " or ".join(f"{value!r:.300}" for value in allowed)
        pytest.fail(f"{promise}: expected {wanted}, found {found!r:.300}")


@contextmanager
def expecting(promise: str) -> Iterator[None]:
    """An exception in the block fails the test with the promise that it broke."""
    try:
        yield
    except Exception as error:
        pytest.fail(f"{promise}, but this was raised: {type(error).__name__}: {error}")


def source_id(turn: Turn) -> str:
    return str(turn.messages[-1].native_id)


@cache
def _blank_store() -> bytes:
    """A copy costs far less than a migration."""
    with TemporaryDirectory() as folder:
        botpost.open(path := Path(folder, "blank.db")).close()
        return path.read_bytes()


class _Gate:
    """The adapter's `Intake`. It counts what is committed, and can refuse as a busy store does."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.lock = threading.Lock()
        self.committed: Counter[tuple[str, str | None]] = Counter()
        self.last: dict[str | None, Event] = {}
        self.refusals = 0
        self.refusal_code = "busy"

    def cursor(self) -> str | None:
        return self.account.cursor()

    def ingest_many(
        self, events: Iterable[Event], *, cursor: str | None = None, history: bool = False
    ) -> Sequence[object]:
        batch = list(events)
        delivered = [event for event in batch if not isinstance(event, CutOff)]
        with self.lock:
            if delivered and self.refusals:
                self.refusals -= 1
                raise Refused(self.refusal_code, "The contract suite refused this commit.")
            results = self.account.ingest_many(batch, cursor=cursor, history=history)
        for event in delivered:
            self.last[event.id] = event
            kind = "change" if isinstance(event, Edit | Retraction) else "message"
            self.committed[kind, event.id] += 1
        return results


class ContractHost:
    def __init__(self, platform: Platform, store: Path, patience_seconds: float) -> None:
        self.platform, self.store, self._patience_seconds = platform, store, patience_seconds
        self.may_give_up = False
        """Whether `listen` may end with a permanent error, which a runtime would show."""
        self.clock = VirtualClock(time.time())
        self._running = ExitStack()
        self._listening: Future[None] = Future()

    def start(self, *, context: bool = False, provider: Provider | None = None) -> None:
        if not self.store.exists():
            self.store.write_bytes(_blank_store())
        self.post = self._running.enter_context(
            botpost.open(self.store, clock=self.clock, synchronous="NORMAL")
        )
        self.post.add_bot(BOT)
        self.post.grant_workspace(BOT, self.store.with_name("workspace"), write=True)
        with expecting("the adapter must identify itself and connect"):
            self.provider = provider or self.platform.provider()
            self.account = self.post.connect(
                self.provider, bot=BOT, conversations="*", context=context
            )
        self.can = self.account.capabilities
        if self.can.exclusive:
            self.gate = _Gate(self._running.enter_context(self.account.consume()))
            self._listen()
        else:
            self.gate = _Gate(self.account)
            self.provider.attach(self.gate)

    def stop(self) -> None:
        with expecting("the adapter must close"):
            self._running.close()
        self._listening = Future()

    def identity(self) -> Identity:
        with expecting("the adapter must identify itself each time it is asked"):
            return self.provider.identify()

    def gave_up(self) -> ProviderError | None:
        """The permanent error that ended `listen`, if one has."""
        error = self._listening.exception() if self._listening.done() else None
        return error if isinstance(error, ProviderError) and error.permanent else None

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
            if not (self.may_give_up and self.gave_up()):
                with expecting("listen() must go on until `stop` is set, and then return"):
                    listening.result()

        thread = threading.Thread(target=run, name="contract-listen", daemon=True)
        thread.start()
        self._running.callback(end)

    def wait(self, promise: str, kept: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._patience_seconds
        while True:
            late, ended = time.monotonic() > deadline, self._listening.done()
            with expecting(f"{promise}, and no delivery may raise"):
                self.platform.deliver(self.provider)
            if kept():
                return
            if ended:
                how = self._listening.exception() or "no error"
                pytest.fail(f"{promise}, but listen() ended early, with {how!r}")
            if late:
                pytest.fail(f"{promise} (waited {self._patience_seconds:g} s)")
            time.sleep(_TICK_SECONDS)

    def receive(self, id: str, *, kind: str = "message", times: int = 1, why: str = "") -> None:
        promise = f"{why or f'the {kind} {id!r}'} must reach the store"
        self.wait(promise, lambda: self.gate.committed[kind, id] >= times)

    def claim(self, *ids: str) -> Turn:
        """The next turn, which must hold exactly these messages."""
        turn = self.post.claim()
        held = [source.native_id for source in turn.messages] if turn else []
        if turn is None:
            pytest.fail(f"the messages {list(ids)} address the bot and must wake it, but did not")
        if held != list(ids):
            texts = [source.text[:80] for source in turn.messages]
            pytest.fail(
                f"the next turn must hold only the messages {list(ids)}, and holds {held}, {texts}:"
                " an echo, a repeat or other talk woke the bot"
            )
        return turn

    def sources(self) -> dict[str | None, Source]:
        """Finish every turn that is ready. Returns their messages by id."""
        found: dict[str | None, Source] = {}
        while turn := self.post.claim():
            found |= {source.native_id: source for source in turn.messages}
            turn.finish()
        return found

    def texts(self) -> list[str]:
        return [post.text for post in self.platform.posted()]

    def ask(self, text: str = "question") -> Turn:
        """The person addresses the bot, and nothing else may have woken it."""
        id = self.platform.say(text)
        self.receive(id)
        return self.claim(id)

    def answer(self, turn: Turn, text: str = "answer", *, mentions: Sequence[str] = ()) -> int:
        with expecting("a reply to an unchanged message must be queued"):
            send = turn.reply(text, mentions=mentions).id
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
        woke = [source.text for source in self.sources().values()]
        expect("no echo, repeat or other talk may wake the bot", woke, [])
