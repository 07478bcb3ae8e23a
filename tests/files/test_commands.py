"""`botpost show` and `botpost download`, with Lark's credentials in the environment."""

import json

import pytest
from tests.files.rig import DATA, refused
from tests.providers.lark_server import APP_ID, APP_SECRET, DM, LarkServer
from tests.providers.loopback import eventually
from typer.testing import CliRunner

import botpost
from botpost.cli import build


def run(*arguments, **env):
    words = list(map(str, arguments))
    result = CliRunner().invoke(build(), words, env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def lark(tmp_path, monkeypatch):
    """A host has received a file over the long connection, and has stopped."""
    with LarkServer() as lark:
        with botpost.open(tmp_path / "bot.db") as post:
            post.add_bot("ada")
            post.connect(lark.provider(), bot="ada", conversations="*", context=True)
            lark.shared = lark.share_file("../\x1b[2J[red]Q3.csv", DATA, chat=DM)
            with post.serving(lambda turn: None):
                eventually(lambda: not lark.pending, 60)
        settings = {"APP_ID": APP_ID, "APP_SECRET": APP_SECRET, "BASE_URL": lark.url}
        for name, value in settings.items():
            monkeypatch.setenv(f"LARK_{name}", value)
        monkeypatch.setenv("BOTPOST_DB", str(tmp_path / "bot.db"))
        monkeypatch.chdir(tmp_path)
        yield lark


def test_a_human_sees_a_name_and_gets_the_bytes(lark, tmp_path):
    shown = json.loads(run("show", lark.shared.id, "--json").stdout)
    [file] = shown["message"]["files"]
    assert (shown["account"], shown["state"], set(file)) == ("lark", "current", {"id", "name"})
    assert f"{file['id']}  ../\\x1b[2J[red]Q3.csv" in run("show", shown["id"]).stdout
    assert lark.seen("/resources/") == []

    first = run("download", file["id"], "--to", "got", FORCE_COLOR="1", TERM="xterm")
    assert "Downloading" in first.stderr
    again = json.loads(run("download", file["id"], "--to", "got", "--json").stdout)
    assert (again["name"], again["size"]) == ("[2J[red]Q3-2.csv", len(DATA))
    assert [path.read_bytes() for path in (tmp_path / "got").iterdir()] == [DATA] * 2
    assert len(lark.seen("/resources/")) == 1

    with refused("invalid-input"):
        run("download", lark.shared.content["file_key"])
    with botpost.open("bot.db") as post:
        post.account("lark").consume().release()  # the command gave the lease back
        post.revoke("lark")
    with refused("grant-revoked"):
        run("download", file["id"])


@pytest.mark.parametrize("command", [("show", "1"), ("download", "f1-0123456789ab")])
def test_a_mistyped_path_creates_no_store(tmp_path, command):
    with pytest.raises(botpost.Refused, match=r"typo\.db"):
        run(*command, "--db", tmp_path / "typo.db")
    assert list(tmp_path.iterdir()) == []


def test_show_hides_what_is_retracted_and_lists_rivals(acme, tmp_path):
    def show():
        return run("show", "m1", "--db", tmp_path / "bot.db").stdout

    ids = {"conversation": "c1", "id": "m1", "sender": "u1"}
    acme.ingest(botpost.Edit(**ids, text="one\nFile    forged", version=1))
    assert "unresolved" in show()
    acme.ingest(botpost.Message(**ids, files=[botpost.File(id="F1", name="a.csv")]))
    acme.ingest(botpost.Edit(**ids, text="two", version=1))
    assert all(part in show() for part in ("conflict", "| File    forged", "| two", "a.csv"))
    acme.ingest(botpost.Retraction(**ids))
    assert show() == "Message 2 is retracted\nIn      c1 on acme\n"
