"""The generated conformance tests. No rule is named here, save to break it on purpose."""

import pytest
from tests.conformance.edited_specs import edited, edited_folder

from botpost.conformance import vectors
from botpost.conformance.explore.stages import Stages
from botpost.statemachines import outbox
from botpost.statemachines.compiler import Spec, default_spec


@pytest.fixture(scope="module")
def derived():
    return vectors.derive(default_spec())


def test_every_rule_has_a_scenario_and_the_store_passes_it(derived):
    # One test, so that parallel workers do not each derive the scenarios.
    assert vectors.failures(default_spec(), derived.vectors.values()) == {}
    assert [(run.fault, run.lines) for run in derived.store_search.faults] == []
    assert derived.unreached == []


@pytest.mark.slow
def test_a_scenario_is_short_and_looks_at_what_its_rule_did(derived):
    *_set_up, recall, original, show, turn = derived.vectors["revision.original.buried"].lines(
        default_spec()
    )

    assert (recall["do"], original["do"]) == ("retract", "message")
    assert original["note"].startswith("revision.original.buried [")
    assert show["expect"] == {"state": "retracted", "text": None}
    assert turn["expect"] == {"outcome": "idle"}


@pytest.mark.slow
def test_code_that_leaves_out_an_effect_fails(derived, monkeypatch):
    monkeypatch.setitem(outbox.machine.effects, "offer_again", lambda _tx, _send: None)

    assert "outbox.fence.outdated" in vectors.failures(
        default_spec(), [derived.vectors["outbox.fence.outdated"]]
    )


@pytest.mark.slow
def test_on_the_store_too_the_spec_says_what_to_expect():
    says = {
        "access.read.outsider": "'code': 'not-a-member'",
        "revision.fetched.lags": "'outcome': 'superseded'",
        "workspace.restore.to_read": "the store holds ['readable']",
    }
    spec = edited("access.read.outsider", refuse="not-permitted")
    spec = edited("revision.fetched.lags", spec, outcome="unchanged")
    spec = edited("workspace.restore.to_read", spec, to="writable")
    derived = vectors.derive(spec).vectors

    failed = vectors.failures(spec, map(derived.get, says), on=Stages(default_spec()))

    assert [rule for rule in says if says[rule] not in failed[rule]] == []


@pytest.mark.slow
def test_a_new_rule_gets_a_scenario_or_is_reported(tmp_path):
    folder = edited_folder(
        tmp_path,
        "echo",
        'no_timer = { from = ["unseen", "awaited", "expired", "matched"], never = true,',
        'hopeful = { from = ["unseen", "awaited", "expired", "matched"],',
    )
    with (folder / "echo.toml").open("r+", encoding="utf-8") as file:
        text = file.read().replace(
            'stray_again = { from = ["unmatched", "expired"],',
            'long_after = { from = "expired", when.key = "none", outcome = "duplicate",'
            ' cite = "R17" }\nstray_again = { from = "unmatched",',
        )
        file.seek(0)
        file.write(text)
    spec = Spec.load(folder)

    derived = vectors.derive(spec)

    new = derived.vectors["echo.echo.long_after"]
    assert [step.line["do"] for step in new.script[new.firing - 3 : new.firing + 1]] == (
        ["message", "wait", "restart", "message"]
    )
    assert vectors.failures(spec, [new]) == {}
    assert derived.unreached == ["echo.expire.hopeful"]
