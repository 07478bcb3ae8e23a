"""The package as a host meets it: importing, opening, and the awaited mirror."""

import asyncio
import inspect
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from tests.core.kit import ask, refused, texts

import botpost

IMPORTING = """
import asyncio, logging, signal, socket, sys, threading

def process():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return handlers, logging.root.level, logging.root.handlers[:], threading.enumerate()

started, before = [], process()
sys.addaudithook(
    lambda event, _: event.startswith(("socket.", "sqlite3.", "subprocess.", "os.fork"))
    and started.append(event)  # an event loop makes a pair of sockets
)
import botpost, botpost.aio

assert (process(), started) == (before, []), started
assert not {"store", "spec", "statemachines", "alembic", "httpx", "typer"} & sys.modules.keys()
"""

HANDLES = [name for name in botpost.aio.__all__ if inspect.isclass(getattr(botpost.aio, name))]


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_importing_starts_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", IMPORTING], check=True, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_every_handle_has_an_awaited_twin():
    exported = {name: getattr(botpost, name) for name in botpost.__all__}
    homes = "botpost.handles", "botpost.post"
    handles = {
        name
        for name, thing in exported.items()
        if inspect.isclass(thing) and thing.__module__.startswith(homes)
    }
    assert "Turn" in handles and handles <= set(HANDLES)


@pytest.mark.parametrize("name", sorted(set(HANDLES) & set(botpost.__all__)))
def test_aio_has_every_public_call_with_the_same_parameters(name):
    def parameters(method):
        return [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]

    blocking, awaited = getattr(botpost, name), getattr(botpost.aio, name)
    assert public(blocking) - public(awaited) == set()
    for call in public(blocking):
        if inspect.isfunction(method := getattr(blocking, call)):
            assert parameters(getattr(awaited, call)) == parameters(method), call


def test_a_whole_cycle_awaited(path, provider):
    async def main():
        async with botpost.aio.open(path) as post:
            acme = await post.connect(provider, bot="ada", conversations="*")
            assert (await acme.ingest(ask("m1"))).outcome == "accepted"
            turn = await post.claim()
            for handle in post, acme, turn:
                assert public(handle.sync) <= public(handle)
            await turn.reply(turn.messages[0].text.upper())
            with refused("reply-exists"):
                await turn.reply("again")
            await turn.finish()
            await post.dispatch()
        for call in acme.ingest(ask("m1")), post.claim():
            with refused("closed"):
                await call

    asyncio.run(main())
    assert texts(provider.sent) == ["M1"]


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def other_program(path):
    path.unlink()
    run_sql(path, "CREATE TABLE notes (text)")


UNUSABLE = {
    "text": ("store-foreign", lambda path: path.write_text("my notes\n" * 100)),
    "another program's": ("store-foreign", other_program),
    "newer": ("store-newer", lambda p: run_sql(p, "UPDATE alembic_version SET version_num='9999'")),
    "truncated": ("store-corrupt", lambda path: path.write_bytes(path.read_bytes()[:5_000])),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_a_store_that_cannot_be_used_is_refused_untouched(path, case):
    code, spoil = UNUSABLE[case]
    spoil(path)
    before = path.read_bytes()
    with refused(code):
        botpost.open(path)
    assert path.read_bytes() == before


def test_there_is_no_fallback_store(tmp_path):
    with refused("store-unavailable"):
        botpost.open(tmp_path / "missing" / "bot.db")
    with refused("no-store"):
        botpost.open(tmp_path / "bot.db", create=False)
    with refused("invalid-input", field="store"):
        botpost.open(":memory:")
    assert list(tmp_path.iterdir()) == []
