import ast
import json
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from botpost import Policy, Refused
from botpost.conformance import oracle, scenario
from botpost.conformance.fuzz.episode import Episode
from botpost.conformance.oracle.world import NUMBERS
from botpost.conformance.steps import parse

OPENING = [{"do": "bot", "bot": "ada"}, {"do": "account", "account": "acme", "self": "U_ADA"}]
SCENARIOS = [
    path
    for path in sorted((Path(__file__).parents[1] / "scenarios").glob("*.jsonl"))
    if path.name.startswith(("core-", "turns-", "fuzz-"))
    if not any(step.name == "payload" for _, step in scenario.read(path))
]


def test_it_imports_nothing_else_of_botpost():
    for path in Path(oracle.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                assert name.startswith(oracle.__name__) or not name.startswith("botpost"), path


def test_the_default_policy_has_the_numbers_of_the_rulings():
    assert {name: getattr(Policy(), name) for name in NUMBERS} == NUMBERS


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_it_gives_a_scenario_its_expected_results_without_the_core(path):
    model, checked = oracle.Oracle(), 0
    for line in map(json.loads, filter(str.strip, path.read_text().splitlines())):
        result = {} if line["do"] == "judge" else model.play(line)
        for key in line.get("expect", {}).keys() & result.keys():
            allowed = result[key] if isinstance(result[key], set) else [result[key]]
            assert line["expect"][key] in allowed, line
            checked += 1
    assert checked


def test_a_judged_scenario_refuses_a_step_that_the_oracle_has_no_opinion_on():
    steps = map(parse, [{"do": "judge"}, *OPENING, {"do": "payload", "body": {}}])

    with pytest.raises(Refused, match="does not cover payload"):
        list(scenario.play(enumerate(steps), Path("unread.jsonl")))


EDITS = st.fixed_dictionaries(
    {"do": st.just("edit"), "id": st.just("m"), "text": st.sampled_from(["a", "b", "c"])},
    optional={
        "version": st.integers(1, 3),
        "tiebreak": st.sampled_from(["x", "y"]),
        "sender": st.just("a stranger"),
    },
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(EDITS, max_size=5), st.sets(st.sampled_from(["m", "e0", "e1"])), st.randoms())
def test_deliveries_give_the_same_chain_in_any_order_and_however_often(edits, retracted, random):
    deliveries = [
        {"do": "message", "id": "m", "text": "a"},
        *(edit | {"revision_id": f"e{number}"} for number, edit in enumerate(edits)),
        *({"do": "retract", "id": id} for id in sorted(retracted)),
    ]
    shown = []
    for lines in deliveries, random.sample(deliveries * 2, 2 * len(deliveries)):
        with closing(Episode()) as episode:
            episode.play([*OPENING, *lines])
            result = episode.judge.play({"do": "show", "id": "m"})
            shown.append((result["state"], result["text"]))
    assert shown[0] == shown[1]
