"""The fixtures, as a host's own test run meets them."""

import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest

MORE = """
import sqlite3
import pytest
import botpost

@pytest.fixture
def botpost_policy():
    return botpost.Policy(turn_tries=1)

def test_an_error_reaches_the_test_and_the_policy_is_ours(botpost_chat):
    botpost_chat.say("hi")
    with pytest.raises(ZeroDivisionError):
        botpost_chat.run(lambda turn: 1 / 0)
    botpost_chat.clock.advance(3600)
    assert botpost_chat.run(lambda turn: turn.reply("late")) == []

def test_a_source_that_changes_during_a_turn(botpost_chat):
    asked = botpost_chat.say("one")
    def answer(turn):
        if turn.messages[0].text == "one":
            botpost_chat.edit(asked, "two")
        turn.reply(turn.messages[0].text)
    assert botpost_chat.run(answer) == ["two"]
    botpost_chat.retract(botpost_chat.say("never mind"))
    assert botpost_chat.run(answer) == []

def test_damage(botpost_chat, tmp_path_factory):
    botpost_chat.say("hi")
    botpost_chat.post.close()
    store = max(tmp_path_factory.getbasetemp().glob("botpost[0-9]*/bot.db"))
    with sqlite3.connect(store) as raw:
        raw.execute("UPDATE chain SET state = 'retracted'")
"""


def run_as_a_host(folder, *examples):
    manual = (Path(__file__).parents[2] / "docs" / "testing.md").read_text(encoding="utf-8")
    files = dict(re.findall(r'```python title="(\w+\.py)"\n(.*?)```', manual, re.DOTALL))
    for name in examples:
        (folder / name).write_text(files[name])
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", "temp"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "FUZZ_SECONDS": "0.1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def test_the_manuals_examples_pass_and_a_damaged_store_does_not(tmp_path):
    (tmp_path / "test_more.py").write_text(MORE)
    output = run_as_a_host(tmp_path, "conftest.py", "test_bot.py")
    assert "5 passed, 1 error" in output, output
    assert "teardown of test_damage" in output
    assert "tombstone_stands" in output


@pytest.mark.slow
def test_the_manuals_fuzzing_example_passes(tmp_path):
    assert "1 passed" in run_as_a_host(tmp_path, "test_policy.py")


def test_installing_botpost_adds_no_plugin():
    assert not distribution("botpost").entry_points.select(group="pytest11")
