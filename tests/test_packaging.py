"""The wheel, built from the sdist and installed with no extra, as a host outside the checkout."""

import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest
from tests.providers.loopback import dead_url

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FOLDERS = {
    "src/botpost": "botpost",
    "spec": "botpost/spec",
    "statemachines": "botpost/statemachines",
    "store": "botpost/store",
}
MISTAKES = """
import botpost

def answer(turn: botpost.Turn) -> None:
    turn.reply(7)

async def awaited(turn: botpost.aio.Turn) -> None:
    await turn.reply(7)
"""
ADAPTERS = """
for name in "Lark", "Matrix", "Slack", "WeChat":
    try:
        exec(f"from botpost.providers.{name.lower()} import {name}")
    except ImportError as error:
        print(error)
"""


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "env/bin/python"
        self.botpost = folder / "env/bin/botpost"

    def run(self, *command, exits=0):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        output = done.stdout + done.stderr
        assert done.returncode == exits, output
        assert "Traceback" not in output
        return output


def check_contents(wheel):
    with ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        f"{inside}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, inside in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"botpost/py.typed", "botpost/spec/outbox.toml"} <= packed


def check_commands(host):
    assert "Each rule is a line in spec/" in host.run(host.botpost, "demo")
    host.run(host.botpost, "spec", "report", "--out", "report")
    assert "outbox.fence" in (host.folder / "report/index.html").read_text(encoding="utf-8")


def check_missing_extras(host):
    advice = 'pip install "botpost[{}]"'.format
    told = host.run(host.python, "-c", ADAPTERS).splitlines()
    for extra, line in zip(("lark", "matrix", "slack", "wechat"), told, strict=True):
        assert advice(extra) in line
    assert advice("lark") in host.run(host.python, ROOT / "examples/csv_bot.py", "lark", exits=1)
    assert "botpost[testing]" in host.run(host.botpost, "fuzz", exits=2)
    with dead_url() as url:
        pair = "pair", "wechat", "--state-dir", "wechat", "--base-url", url
        assert advice("wechat") in host.run(host.botpost, *pair, exits=1)
        database = url.replace("http", "postgresql") + "/bots"
        assert advice("postgres") in host.run(host.botpost, "status", "--db", database, exits=1)


def check_types(host):
    examples = [ROOT / "examples" / name for name in ("host.py", "host_asyncio.py")]
    for example in examples:
        assert "You said: hello" in host.run(host.python, example)
    mypy = sys.executable, "-m", "mypy", "--strict", "--python-executable", host.python
    host.run(*mypy, *examples)
    assert host.run(*mypy, "-c", MISTAKES, exits=1).count("[arg-type]") == 2


@pytest.mark.timeout(900)
def test_the_wheel_is_whole_and_works_outside_the_checkout(tmp_path):
    """One test, so that parallel workers do not each build and install it."""
    host = Host(tmp_path)
    host.run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    check_contents(wheel)

    venv.create(tmp_path / "env", symlinks=True)
    host.run(sys.executable, "-m", "pip", "--python", host.python, "install", "--no-compile", wheel)
    check_commands(host)
    check_missing_extras(host)
    check_types(host)
