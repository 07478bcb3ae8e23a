"""What `transitions` does with a table is what its rules say."""

import shutil

import pytest
from transitions import Machine

from botpost.statemachines.compiler import Spec, Step, default_spec, rule_code, spec_folder
from botpost.statemachines.loader import SpecError


@pytest.fixture
def spec(door):
    return Spec.load(door().parent)


def push(spec, state, key, hour="day"):
    return spec.step("door.push", state, {"hour": hour, "key": key})


def step(rule, source, target, effects, outcome, refusal, *rest):
    named = f"door.{rule}", rule_code(f"door.{rule}")
    return Step(*named, source, target, effects, outcome, ("in", "out"), refusal, None, *rest)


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
    with pytest.raises(
        SpecError, match=r"^the spec .* happen: door\.push\.ghost fired, from open$"
    ) as error:
        push(spec, "open", "fits", "night")
    assert error.value.firing == "door.push.ghost fired, from open"


def test_a_fact_with_an_undeclared_value_is_an_error(spec):
    with pytest.raises(SpecError, match=r"^door\.push has no such .*'bent'"):
        push(spec, "shut", "bent")


def test_the_core_can_ask_only_about_a_declared_outcome(spec):
    opens = push(spec, "shut", "fits")
    assert (opens.means("in"), opens.means("out")) == (True, False)
    with pytest.raises(SpecError, match=r"^door\.push must declare the outcome 'up', which the"):
        opens.means("up")


def test_a_reason_explains_an_outcome_and_refuses_nothing(door):
    spec = Spec.load(door(('refuse = "locked"', 'outcome = "out", reason = "locked"')).parent)
    barred = push(spec, "shut", "wrong")

    assert (barred.refusal, barred.reason, barred.outcome) == (None, "locked", "out")
    assert (barred.refused().code, barred.advice) == ("locked", "Find the right key.")


def test_a_compiled_event_knows_its_table_and_what_its_effects_may_fire(door):
    ringing = 'ring = "Ring the bell."', 'ring = { fires = "door.slam", about = "Ring." }'
    lookup = Spec.load(door(ringing).parent)["door.push"]

    assert (lookup.table, lookup.initial) == ("door", "shut")
    assert lookup.effects == {"ring": ("door.ring", {"door.slam"}), "log": ("door.log", set())}


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        (
            [('ring = "Ring the bell."', 'ring = { fires = "door.kick", about = "Ring." }')],
            "effects.ring: door has no event 'kick'",
        ),
        (
            [
                ('"out"], about', '"out"], feeds = "door.key", about'),
                ('do = "log"', 'outcome = "in"'),
            ],
            "events.push: 'in' is no value of the fact door.key",
        ),
    ],
)
def test_tables_that_do_not_fit_together_do_not_load(door, changes, problem):
    with pytest.raises(SpecError) as caught:
        Spec.load(door(*changes).parent)
    assert str(caught.value) == f"door.toml: {problem}"


def test_a_mistyped_hop_limit_does_not_load(tmp_path):
    folder = shutil.copytree(spec_folder(), tmp_path / "spec")
    text = (folder / "causation.toml").read_text()
    for word in 'outcome = "hop-limit"', '"hop-limit"':  # in the rule, and in the declaration too
        (folder / "causation.toml").write_text(text.replace(word, word.replace("-", "_")))
        with pytest.raises(SpecError, match="'hop_limit' is no "):
            Spec.load(folder)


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
