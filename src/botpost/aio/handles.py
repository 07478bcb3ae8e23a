"""The handles, awaited. Each call is the blocking handle's own, so no logic is here."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from botpost.aio import side_effects
from botpost.aio.bridge import Awaited, Threads, awaited, awaited_as, awaited_to_end, commit
from botpost.aio.transfers import awaited_transfer
from botpost.events import Event
from botpost.handles import account, actors, operator, turn
from botpost.provider import Capabilities
from botpost.results import Attempt, ContextItem, Ingested, Source
from botpost.statemachines import attempts

_A = TypeVar("_A", bound=account.Account)
_O = TypeVar("_O", bound=operator.Operator)


class _Bridge(Awaited[_A]):
    @property
    def name(self) -> str:
        return self.sync.name

    @property
    def self_id(self) -> str:
        return self.sync.self_id

    @property
    def capabilities(self) -> Capabilities:
        return self.sync.capabilities

    async def ingest(self, event: Event, *, history: bool = False) -> Ingested:
        sync = self.sync
        return sync._recall(event) or (await commit(sync._db, sync._job([event], None, history)))[0]

    async def ingest_many(
        self, events: Iterable[Event], *, cursor: str | None = None, history: bool = False
    ) -> list[Ingested]:
        sync, batch = self.sync, self.sync._batch(events)
        known = sync._recall_all(batch, cursor)
        return known or await commit(sync._db, sync._job(batch, cursor, history))

    cursor = awaited(account.Account.cursor)
    show = awaited(account.Account.show)
    refresh = awaited(account.Account.refresh)
    record = awaited_to_end(account.Account.record)

    async def next_attempt(self) -> Attempt | None:
        return await self._threads.take(self.sync.next_attempt, self._give_back)

    def _give_back(self, attempt: Attempt) -> None:
        self.sync._write(attempts.give_back, attempt, scope=(attempt.outgoing.route.conversation,))

    async def consume(self) -> "Consumer":
        held = await self._threads.take(self.sync.consume, account.Consumer.release)
        return Consumer(held, self._threads)


class Account(_Bridge[account.Account]):
    pass


class Consumer(_Bridge[account.Consumer]):
    renew = awaited(account.Consumer.renew)
    release = awaited_to_end(account.Consumer.release)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.release()


class Member(Awaited[actors.Member]):
    read = awaited(actors.Member.read)
    send = awaited(actors.Member.send)


class Orchestrator(Awaited[actors.Orchestrator]):
    read = awaited(actors.Orchestrator.read)
    send = awaited(actors.Orchestrator.send)
    inbox = awaited(actors.Orchestrator.inbox)
    post = awaited(actors.Orchestrator.post)


class Assignment(Awaited[actors.Assignment]):
    @property
    def name(self) -> str:
        return self.sync.name

    read = awaited(actors.Assignment.read)
    report = awaited(actors.Assignment.report)


class Turn(Awaited[turn.Turn]):
    def __init__(self, handle: turn.Turn, threads: Threads) -> None:
        super().__init__(handle, threads)
        self.id, self.tries, self.bot = handle.id, handle.tries, handle.bot
        self.account, self.conversation = handle.account, handle.conversation
        self.thread, self.history = handle.thread, handle.history
        self.context: tuple[ContextItem, ...] = handle.context

    @property
    def messages(self) -> tuple[Source, ...]:
        return self.sync.messages

    @property
    def text(self) -> str:
        return self.sync.text

    async def once(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        to: turn.Target | Sequence[turn.Target] | None = None,
    ) -> Any:
        """`function` may be async. If the caller is cancelled, it still ends and is recorded."""
        return await side_effects.run(
            self._threads, partial(self.sync.once, name, to=to), function, args
        )

    reply = awaited(turn.Turn.reply)
    defer = awaited_to_end(turn.Turn.defer)
    send = awaited(turn.Turn.send)
    post = awaited(turn.Turn.post)
    read = awaited(turn.Turn.read)
    inbox = awaited(turn.Turn.inbox)
    assign = awaited_as(Assignment, turn.Turn.assign)
    import_file = awaited(turn.Turn.import_file)
    reply_file = awaited(turn.Turn.reply_file)
    save = awaited_transfer(turn.Turn.save)
    workspace = awaited(turn.Turn.workspace)
    observe = awaited(turn.Turn.observe)
    renew = awaited(turn.Turn.renew)
    finish = awaited_to_end(turn.Turn.finish)
    fail = awaited_to_end(turn.Turn.fail)
    release = awaited_to_end(turn.Turn.release)


class Operating(Awaited[_O]):
    show = awaited(operator.Operator.show)
    show_send = awaited(operator.Operator.show_send)
    actors = awaited(operator.Operator.actors)
    outbox = awaited(operator.Operator.outbox)
    confirm = awaited(operator.Operator.confirm)
    resend = awaited(operator.Operator.resend)
    abandon = awaited(operator.Operator.abandon)
    choose_head = awaited(operator.Operator.choose_head)
    refresh = awaited(operator.Operator.refresh)
    requeue = awaited(operator.Operator.requeue)
    dismiss = awaited(operator.Operator.dismiss)
    clear = awaited(operator.Operator.clear)
    map_sender = awaited(operator.Operator.map_sender)
    end_replay = awaited(operator.Operator.end_replay)
    new_root = awaited(operator.Operator.new_root)
    stop_turn = awaited(operator.Operator.stop_turn)
    grant = awaited(operator.Operator.grant)
    grant_service = awaited(operator.Operator.grant_service)
    revoke = awaited(operator.Operator.revoke)
    restore = awaited(operator.Operator.restore)
    deactivate_bot = awaited(operator.Operator.deactivate_bot)
    activate_bot = awaited(operator.Operator.activate_bot)
    disable_account = awaited(operator.Operator.disable_account)
    enable_account = awaited(operator.Operator.enable_account)
    pause = awaited(operator.Operator.pause)
    resume = awaited(operator.Operator.resume)
    grants = awaited(operator.Operator.grants)
    audit = awaited(operator.Operator.audit)
    conversations = awaited(operator.Operator.conversations)
    explain = awaited(operator.Operator.explain)
    health = awaited(operator.Operator.health)
    log = awaited(operator.Operator.log)
    rejections = awaited(operator.Operator.rejections)
    restore_suspended = awaited(operator.Operator.restore_suspended)
    status = awaited(operator.Operator.status)
    assume_restored = awaited(operator.Operator.assume_restored)
    backup = awaited(operator.Operator.backup)
    damage = awaited(operator.Operator.damage)
    detail = awaited(operator.Operator.detail)
    download = awaited_transfer(operator.Operator.download)
    find = awaited(operator.Operator.find)
    purge = awaited(operator.Operator.purge)
    restore_workspace = awaited(operator.Operator.restore_workspace)
    revoke_workspace = awaited(operator.Operator.revoke_workspace)


class Operator(Operating[operator.Operator]):
    pass
