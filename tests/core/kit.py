"""What the core's tests share."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

import botpost
from botpost.testing import ScriptedProvider


def chatter(id, text=None, **fields):
    """A message that addresses nobody. Its text is its id, unless one is given."""
    defaults = {"conversation": "c1", "sender": "u1", "text": str(id) if text is None else text}
    return botpost.Message(id=id, **defaults | fields)


def ask(id, text=None, **fields):
    return chatter(id, text, direct=True, **fields)


def edit(id, text, version=1, **fields):
    defaults = {"conversation": "c1", "sender": "u1"}
    return botpost.Edit(id=id, text=text, version=version, **defaults | fields)


def recall(id, conversation="c1"):
    return botpost.Retraction(conversation=conversation, id=id)


def connect(post, /, *, context=False, channel=None, conversations="*", **capabilities):
    """Ada's account, and its provider."""
    provider = ScriptedProvider(
        "acme", self_id="U_ADA", capabilities=botpost.Capabilities(**capabilities)
    )
    options = {"conversations": conversations, "context": context, "channel": channel}
    return post.connect(provider, bot="ada", **options), provider


def turn_on(post, account, *messages):
    account.ingest_many(messages)
    return post.claim("ada")


def answer(post, turn, text="done"):
    turn.reply(text)
    turn.finish()
    return post.dispatch()


def texts(items):
    return [item.text for item in items]


def outcomes(results):
    return [result.outcome for result in results]


def states(post):
    return [send.state for send in post.outbox()]


def drain(post):
    return [sent.state for sent in iter(post.dispatch, None)]


@contextmanager
def refused(code, **details):
    with pytest.raises(botpost.Refused) as caught:
        yield caught
    assert caught.value.code == code
    assert {name: caught.value.details.get(name) for name in details} == details


def dump(path):
    """Every committed row, by table."""
    with closing(sqlite3.connect(path)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {
            table: connection.execute(f'SELECT * FROM "{table}"').fetchall()
            for (table,) in tables.fetchall()
        }


@contextmanager
def writes_nothing(path):
    before = dump(path)
    yield
    assert dump(path) == before


@contextmanager
def write_lock(path):
    """Held as another process would hold it."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def disk_error():
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode = sqlite3.SQLITE_IOERR
    return error
