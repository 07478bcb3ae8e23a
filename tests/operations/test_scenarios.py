from pathlib import Path

import pytest

from botpost.conformance import scenario


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("scenarios").glob("*.jsonl")), ids=lambda p: p.stem
)
def test_scenario_holds(path):
    for played in scenario.play(scenario.read(path), path):
        assert played.mismatch is None, played
