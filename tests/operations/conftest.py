import json
import shutil
from contextlib import closing
from functools import cache

import pytest
from tests.operations.every_state import player, populate
from typer.main import get_command

import botpost
from botpost.cli import build
from botpost.conformance.stage import Stage


@pytest.fixture(scope="session")
def _every_state(tmp_path_factory):
    path = tmp_path_factory.mktemp("every-state") / "bot.db"
    with closing(Stage(path, synchronous="NORMAL")) as stage:
        populate(stage)
    return path, stage.clock


@pytest.fixture
def db(_every_state, tmp_path):
    """A store with a row in every state."""
    return shutil.copy(_every_state[0], tmp_path / "busy.db")


@pytest.fixture
def busy(_every_state, db):
    with botpost.open(db, clock=_every_state[1], synchronous="NORMAL") as post:
        yield post


@pytest.fixture
def stage(tmp_path):
    with closing(Stage(tmp_path / "stage.db", synchronous="NORMAL")) as stage:
        yield stage


@pytest.fixture
def do(stage):
    do = player(stage)
    do("bot", bot="ada")
    do("account", account="acme", context=True, self="U_ADA")
    return do


@cache
def _program():
    return get_command(build())


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, and returns what it printed, parsed if that is JSON."""
    monkeypatch.setenv("BOTPOST_OPERATOR", "olga")
    monkeypatch.delenv("BOTPOST_DB", raising=False)

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            _program().main([*map(str, arguments)], "botpost")
        printed = capsys.readouterr()
        assert ended.value.code == status, printed
        return json.loads(printed.out) if "--json" in arguments else printed.out

    return run
