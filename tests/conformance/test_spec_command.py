import json

import pytest
from tests.conformance.edited_specs import edited_folder
from typer.testing import CliRunner

from botpost.cli import build
from botpost.statemachines.compiler import default_spec


def botpost(*arguments):
    return CliRunner().invoke(build(), list(map(str, arguments)), catch_exceptions=False)


def test_a_gap_in_a_table_is_named(tmp_path):
    folder = edited_folder(tmp_path, "echo", 'known = { from = ["awaited", ', "known = { from = [")

    ran = botpost("spec", "check", "--spec", folder)

    assert ran.exit_code == 1
    assert "echo.toml: gap: no rule for event=receipt, state=awaited" in ran.output


@pytest.mark.parametrize("command", ["check", "diagrams"])
def test_a_folder_that_is_no_spec_is_refused_untouched(tmp_path, command):
    ran = botpost("spec", command, "--spec", tmp_path)

    assert ran.exit_code != 0
    assert "has no access.toml" in ran.output
    assert list(tmp_path.iterdir()) == []


def test_a_broken_invariant_gives_a_scenario_that_shows_it(tmp_path):
    wakes = 'do = ["record", "wake"], cite = ["0036-1d"'
    folder = edited_folder(tmp_path, "attention", wakes, 'do = ["record"], cite = ["R99"')
    saved = tmp_path / "found.jsonl"

    ran = botpost("spec", "check", "--spec", folder, "--save", saved)

    assert ran.exit_code == 1
    assert "cites R99, which is no clause" in ran.output
    assert "diagrams/attention.md is out of date" in ran.output
    assert "nothing_stranded: acme/c1/m1 is waiting, and has no wake-up" in ran.output
    assert ran.output.endswith(saved.read_text())
    steps = [json.loads(line) for line in saved.read_text().splitlines()]
    assert [step["do"] for step in steps] == ["bot", "account", "message"]
    assert botpost("replay", saved, "--spec", folder).exit_code == 0
    assert botpost("replay", saved).exit_code == 1


def test_diagrams_are_written_in_the_edited_copy(tmp_path):
    folder = edited_folder(tmp_path, "echo", "rematches =", "matches_late =")

    assert botpost("spec", "diagrams", "--spec", folder).exit_code == 0
    assert "matches_late" in (folder / "diagrams" / "echo.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_exported_vectors_replay(tmp_path):
    assert botpost("spec", "vectors", "--out", tmp_path).exit_code == 0

    files = sorted(tmp_path.iterdir())
    rules = {name for name, rule in default_spec().rules.items() if not rule.never}
    assert {path.stem for path in files} == rules
    assert botpost("replay", "--json", *files).exit_code == 0


@pytest.mark.slow
def test_the_report_shows_derived_scenarios(tmp_path):
    assert botpost("spec", "report", "--out", tmp_path).exit_code == 0
    assert "one, edited" in (tmp_path / "index.html").read_text(encoding="utf-8")
