from pathlib import Path

import pytest

from botpost.conformance import scenario

SCENARIOS = sorted(Path(__file__).with_name("scenarios").glob("*.jsonl"))


def check(path, store=None):
    played = list(scenario.play(scenario.read(path), path, store))
    assert any(step.step.expect for step in played)
    assert [(p.line, p.step.expect, p.mismatch) for p in played if p.mismatch is not None] == []


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario_holds(path, new_store):
    check(path, new_store)
