import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import botpost
from botpost.cli import build

EDIT = Path(__file__).with_name("scenarios") / "core-edit-during-a-turn.jsonl"
OPENING = [
    {"do": "bot", "bot": "ada"},
    {"do": "account", "account": "acme", "self": "U_ADA"},
]


def run(*args):
    return CliRunner().invoke(build(), [str(arg) for arg in args], catch_exceptions=False)


@pytest.fixture
def scenario(tmp_path):
    def write(*steps):
        path = tmp_path / "s.jsonl"
        lines = (step if isinstance(step, str) else json.dumps(step) for step in (*OPENING, *steps))
        path.write_text("\n".join(lines))
        return path

    return write


def test_json_is_one_result_a_step_and_nothing_else():
    ran = run("replay", EDIT, "--json")
    results = [json.loads(line) for line in ran.stdout.splitlines()]
    assert (ran.exit_code, ran.stderr) == (0, "")
    assert len(results) == len(EDIT.read_text().splitlines())
    assert results[5]["code"] == "source-revised"
    assert "fence.check.revised" in results[5]["rules"]


def test_each_file_gets_a_fresh_store():
    assert run("replay", EDIT, EDIT).exit_code == 0


def test_a_failed_expectation_names_file_line_expected_and_got(scenario):
    path = scenario({"do": "message", "id": "m1", "expect": {"outcome": "duplicate"}})
    ran = run("replay", path)
    assert ran.exit_code == 1
    assert (
        ran.stderr
        == f'{path}:3: expected {{"outcome": "duplicate"}}, got {{"outcome": "accepted"}}\n'
    )


def test_an_expected_key_that_the_result_lacks_is_a_failure(scenario):
    assert run("replay", scenario({"do": "outbox", "expect": {"sent": None}})).exit_code == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not JSON"),
        ({"do": "shout"}, "do: must be one of"),
        ({"do": "message", "id": "m1", "hop": 0}, "hop: Extra inputs"),
        ({"do": "wait"}, "seconds: Field required"),
    ],
)
def test_an_unreadable_line_is_named_before_anything_is_played(scenario, line, cause):
    path = scenario(line)
    ran = run("replay", path, "--json")
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert ran.stderr.startswith(f"{path}:3: {cause}")


def test_db_keeps_the_store_and_refuses_one_that_is_in_use(tmp_path):
    store = tmp_path / "kept.db"
    assert run("replay", EDIT, "--db", store).exit_code == 0
    before = shutil.copy(store, tmp_path / "before.db").read_bytes()
    again = run("replay", EDIT, "--db", store)
    assert (again.exit_code, store.read_bytes()) == (2, before)
    assert "store-not-empty" in again.stderr
    with botpost.open(store) as post:
        assert [send.text for send in post.outbox()] == ["Thursday is booked"]


def test_message_text_cannot_drive_the_terminal(scenario):
    text = "\x1b[2J\x9b31m\u202e"
    path = scenario({"do": "message", "id": "m1", "text": text, "direct": True}, {"do": "turn"})
    shown = run("replay", path).stdout
    assert "\\u202e" in shown
    assert not set(shown) & {"\x1b", "\x9b", "\u202e"}


def test_the_demo_holds_and_names_the_rules_that_decided():
    ran = run("demo")
    assert (ran.exit_code, ran.stderr) == (0, "")
    for rule in (
        "revision.original.repeat",
        "fence.check.revised",
        "outbox.ambiguous.unknown",
        "echo.echo.by_key",
        "revision.retract.recalls",
        "causation.deliver.again",
    ):
        assert rule in ran.stdout
