"""What `transitions` does with a table is what its rules say."""

import pytest
from transitions import Machine

from botpost.statemachines.compiler import Spec, Step, default_spec, rule_code, spec_folder
from botpost.statemachines.loader import SpecError


@pytest.fixture
def spec(door):
    return Spec.load(door().parent)


def push(spec, state, key, hour="day"):
    return spec.step("door.push", state, {"hour": hour, "key": key})


def step(rule, *fields):
    return Step(f"door.{rule}", rule_code(f"door.{rule}"), *fields)


def test_a_step_carries_all_that_its_rule_says(spec):
    assert [
        push(spec, "shut", "fits"),
        push(spec, "shut", "wrong"),
        push(spec, "open", "fits"),
    ] == [
        step("push.opens", "shut", "open", ("ring", "log"), "in", None, "", True),
        step("push.barred", "shut", "shut", (), "refused", "locked", "Find the right key.", False),
        step("push.passes", "open", "open", ("log",), "", None, "It stands open.", True),
    ]


def test_a_rule_without_sources_or_facts_holds_everywhere(spec):
    steps = [spec.step("door.slam", state, {}) for state in ("open", "shut")]
    assert [(each.target, each.acts) for each in steps] == [("shut", True), ("shut", False)]


def test_a_refusal_names_its_rule(spec):
    refusal = push(spec, "shut", "wrong").refused(door="front")
    assert (refusal.code, refusal.advice) == ("locked", "Find the right key.")
    assert refusal.details == {"rule": "door.push.barred", "door": "front"}
    assert push(spec, "shut", "fits").refused().code == "in"


def test_reaching_an_impossible_cell_is_an_error(spec):
    with pytest.raises(SpecError, match=r"cannot happen: door\.push in .*open.*fits.*night"):
        push(spec, "open", "fits", "night")


def test_stored_rule_codes_never_change(spec):
    assert rule_code("123456789") == 0xCBF43926 // 2  # the check value of CRC-32
    assert spec.names[rule_code("door.slam.slams")] == "door.slam.slams"


def test_two_rules_cannot_share_a_code(door):
    with pytest.raises(SpecError, match=r"^rename door\.push\.plumless: "):
        Spec.load(door(("opens =", "plumless ="), ("barred =", "buckeroo =")).parent)


def test_clauses_and_invariants_are_no_tables(door):
    folder = door().parent
    for name in "clauses.toml", "invariants.toml", "door.md":
        (folder / name).write_text("x = 1")
    assert list(Spec.load(folder).tables) == ["door"]


def test_the_four_machines_ship_with_the_package():
    names = {path.stem for path in spec_folder().glob("*.toml")}
    assert {"revision", "echo", "outbox", "causation"} <= default_spec().tables.keys() <= names


@pytest.mark.parametrize("machine", default_spec().tables)
def test_each_cell_of_the_real_spec_compiles_to_its_rule(machine):
    table = default_spec().tables[machine]
    for event, rules in table.on.items():
        for name, rule in rules.items():
            for cell in () if rule.never else table.cells(event, rule):
                found = default_spec().step(f"{machine}.{event}", cell.state, cell.facts)
                assert found.rule == f"{machine}.{event}.{name}"
                assert (found.target, found.effects) == (rule.to or cell.state, rule.do)


def test_compiling_logs_nothing_and_leaves_the_hosts_machines_their_log(caplog):
    caplog.set_level("INFO")
    spec = Spec.load(spec_folder())
    for machine, table in spec.tables.items():
        for event in table.on:
            assert spec[f"{machine}.{event}"]
    assert caplog.messages == []
    Machine(states=["off", "on"], initial="off").to_on()
    assert {record.name for record in caplog.records} == {"transitions.core"}
