"""`serve`: how soon a handler starts, and whole cycles of ingest, turn, reply and dispatch.

Each of 32 conversations sends its next message once the provider has been given the reply to its
last one, so no turn answers more than one message.
"""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from queue import SimpleQueue
from statistics import median

import pytest
from benchmarks.figures import Figure, at_most, rate, speedup
from benchmarks.racing import Waits

import botpost
from botpost.provider import Accepted
from botpost.testing import ScriptedProvider

CONVERSATIONS = [f"C{number}" for number in range(32)]
CYCLES_A_SECOND = 2_000
_IDLE_SECONDS = 0.005
_numbers = count()


def fields(conversation):
    number = next(_numbers)
    text = f"Could you look at ticket {number} today?"
    return {"conversation": conversation, "id": f"m{number}", "sender": "U7", "text": text}


def model(text):
    return f"You said: {text}"


def answer(turn):
    turn.reply(model(turn.messages[0].text))


async def answer_awaited(turn):
    await turn.reply(model(turn.messages[0].text))


class Platform(ScriptedProvider):
    """Takes a send at once, and tells whoever waits in that conversation."""

    def __init__(self, tell):
        super().__init__()
        self.tell, self._native = tell, count()

    def send(self, outgoing, prepared=None):
        self.tell(outgoing.route.conversation)
        return Accepted(f"r{next(self._native)}")


def check(path):
    with closing(sqlite3.connect(path)) as store:
        states = dict(store.execute("SELECT state, count(*) FROM intent GROUP BY 1"))
        turns = dict(store.execute("SELECT state, count(*) FROM turn GROUP BY 1"))
    assert states.keys() == {"accepted"} and turns == {"done": states["accepted"]}


@contextmanager
def conversing(cycle):
    """A thread for each conversation."""

    def converse(cycles, conversation):
        for _ in range(cycles):
            cycle(conversation)

    def prepare(total):
        assert total % len(CONVERSATIONS) == 0
        each = partial(converse, total // len(CONVERSATIONS))
        return lambda: list(pool.map(each, CONVERSATIONS))

    with ThreadPoolExecutor(len(CONVERSATIONS)) as pool:
        yield prepare


@contextmanager
def plain(path):
    replied = {name: SimpleQueue() for name in CONVERSATIONS}

    def cycle(conversation):
        account.ingest(botpost.Message(**fields(conversation), direct=True))
        replied[conversation].get(timeout=60)

    with botpost.open(path) as post:
        post.add_bot("ada")
        platform = Platform(lambda name: replied[name].put(None))
        account = post.connect(platform, bot="ada", conversations="*")
        with post.serving(answer), conversing(cycle) as prepare:
            yield prepare
    check(path)


@contextmanager
def awaited_host(path, handler, tell):
    """Yields a runner whose loop serves whenever it runs, and the account."""

    async def start():
        post = await botpost.aio.open(path)
        await post.add_bot("ada")
        platform = Platform(partial(asyncio.get_running_loop().call_soon_threadsafe, tell))
        account = await post.connect(platform, bot="ada", conversations="*")
        post.serving(handler)
        return post, account

    with asyncio.Runner() as runner:
        post, account = runner.run(start())
        yield runner, account
        runner.run(post.close())
    check(path)


@contextmanager
def awaited(path):
    replied = {name: asyncio.Queue() for name in CONVERSATIONS}

    async def converse(conversation, cycles):
        for _ in range(cycles):
            await account.ingest(botpost.Message(**fields(conversation), direct=True))
            await replied[conversation].get()

    async def together(total):
        assert total % len(CONVERSATIONS) == 0
        await asyncio.gather(*(converse(c, total // len(CONVERSATIONS)) for c in CONVERSATIONS))

    with awaited_host(path, answer_awaited, lambda c: replied[c].put_nowait(None)) as host:
        runner, account = host
        yield lambda total: lambda: runner.run(together(total))


@contextmanager
def one_after_another(cycle):
    yield lambda total: lambda: [cycle(CONVERSATIONS[n % 32]) for n in range(total)]


@contextmanager
def workflows(path):
    """Yields the cycle: a workflow under the message's id, with steps to answer and to send.

    It is called directly, which is DBOS's quickest way: a queue would add its polling.
    """
    from dbos import DBOS, SetWorkflowID

    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")  # its default journal is slower
    DBOS(config={"name": "bot", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    sent = []
    think = DBOS.step(name="answer")(model)

    @DBOS.step()
    def send(conversation, text):
        sent.append(conversation)
        return f"r{len(sent)}"

    @DBOS.workflow()
    def handle(message):
        return send(message["conversation"], think(message["text"]))

    def cycle(conversation):
        message = fields(conversation)
        with SetWorkflowID(message["id"]):
            handle(message)

    DBOS.launch()
    try:
        yield cycle
        assert len(DBOS.list_workflows(status="SUCCESS")) == len(sent)
    finally:
        DBOS.destroy(destroy_registry=True)


def test_cycles(race, report, tmp_path):
    with workflows(tmp_path / "dbos.db") as workflow:
        entrants = {
            "plain": partial(plain, tmp_path / "plain.db"),
            "async": partial(awaited, tmp_path / "async.db"),
            "DBOS, 32 threads": partial(conversing, workflow),
            "DBOS, 1 thread": partial(one_after_another, workflow),
        }
        results = race(entrants, count=960, rounds=5)
    ours, peer = results[:2], min(results[2:], key=lambda result: result.seconds)
    for result in ours:
        case = f"Whole cycles, {result.name} handler"
        report(speedup(case, result, peer, 2))
        met = 1 / result.seconds >= CYCLES_A_SECOND
        report(Figure(f"{case}, rate", rate(result), target=f"{CYCLES_A_SECOND:,}/s", met=met))


@contextmanager
def idle_plain(path):
    started, replied = SimpleQueue(), SimpleQueue()

    def timed(turn):
        started.put(time.perf_counter())
        answer(turn)

    def wait():
        time.sleep(_IDLE_SECONDS)
        message, began = botpost.Message(**fields("C0"), direct=True), time.perf_counter()
        account.ingest(message)
        replied.get(timeout=60)
        return started.get() - began

    with botpost.open(path) as post:
        post.add_bot("ada")
        account = post.connect(Platform(replied.put), bot="ada", conversations="*")
        with post.serving(timed):
            yield lambda total: lambda: Waits(wait() for _ in range(total))
    check(path)


@contextmanager
def idle_awaited(path):
    started, replied = [], asyncio.Queue()

    async def timed(turn):
        started.append(time.perf_counter())
        await answer_awaited(turn)

    async def wait():
        await asyncio.sleep(_IDLE_SECONDS)
        message, began = botpost.Message(**fields("C0"), direct=True), time.perf_counter()
        await account.ingest(message)
        await replied.get()
        return started.pop() - began

    async def waits(total):
        return Waits([await wait() for _ in range(total)])

    with awaited_host(path, timed, replied.put_nowait) as (runner, account):
        yield lambda total: lambda: runner.run(waits(total))


@pytest.mark.parametrize(("kind", "idle"), [("plain", idle_plain), ("async", idle_awaited)])
def test_latency(race, report, tmp_path, kind, idle):
    """From before the `ingest` call to the handler's first line: two durable commits."""
    (result,) = race({kind: partial(idle, tmp_path / "bot.db")}, count=200, rounds=5)
    middle = median(wait for lap in result.laps for wait in lap.waits)
    case = f"Ingest to {kind} handler when idle, p99"
    report(at_most(case, result.p99_seconds * 1e3, 10, "ms", f"median {middle * 1e3:.1f} ms"))
