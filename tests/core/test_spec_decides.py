"""The tables are what runs: editing one changes behaviour, and names its effects exactly."""

import shutil
import tomllib

import pytest
from tests.core.kit import answer, ask, chatter, connect, edit, recall, turn_on

import botpost
from botpost.provider import Unknown
from botpost.statemachines.compiler import Spec, default_spec, spec_folder
from botpost.statemachines.loader import SpecError, Table, check_table
from botpost.statemachines.run import MACHINES


def outcome(call):
    try:
        return call().outcome
    except botpost.Refused as refusal:
        return refusal.code


def redelivery(post, acme, provider):
    """The repeats take each short cut in turn: none may answer without the table."""
    acme.ingest(ask("m1"))
    repeats = [acme.ingest(ask("m1")), acme.ingest(ask("m1")), *acme.ingest_many([ask("m1")])]
    return {result.outcome for result in repeats}


def new_message(post, acme, provider):
    return {result.outcome for result in acme.ingest_many([ask("m1"), ask("m2")])}


def late_edit(post, acme, provider):
    acme.ingest_many([ask("m1"), edit("m1", "second", 2), edit("m1", "first", 1)])
    return acme.show("c1", "m1").text


def retraction(post, acme, provider):
    acme.ingest_many([ask("m1"), recall("m1")])
    return acme.show("c1", "m1").state


def own_message(post, acme, provider):
    return acme.ingest(chatter("o1", sender="U_ADA")).outcome


def timeout(post, acme, provider):
    provider.answers.append(Unknown("timeout"))
    return answer(post, turn_on(post, acme, ask("m1"))).state


def output_hop(post, acme, provider):
    post.add_channel("team", bots=["ada"])
    return turn_on(post, acme, ask("m1")).send("team", "hi").hop


def direct_message(post, acme, provider):
    return acme.ingest(ask("m1")).woke


def stale_reply(post, acme, provider):
    turn = turn_on(post, acme, ask("m1"))
    acme.ingest(edit("m1", "changed"))
    return outcome(lambda: turn.reply("done"))


def failed_turn(post, acme, provider):
    turn_on(post, acme, ask("m1")).fail()
    return post.claim() is not None


EDITS = [
    ("revision.original.repeat", {"outcome": "seen"}, redelivery, {"duplicate"}, {"seen"}),
    ("revision.original.first", {"outcome": "new"}, new_message, {"accepted"}, {"new"}),
    ("revision.edit.late", {"do": ["keep", "take_head"]}, late_edit, "second", "first"),
    ("revision.retract.recalls", {"to": "current"}, retraction, "retracted", "current"),
    ("echo.echo.stray", {"outcome": "stray"}, own_message, "unresolved", "stray"),
    ("outbox.ambiguous.unknown", {"to": "failed"}, timeout, "unknown", "failed"),
    ("causation.trace.output", {"do": ["mark_output"]}, output_hop, 1, 0),
    ("ingress.event.passes", {"outcome": "no"}, new_message, {"accepted"}, {"rejected"}),
    ("admission.consider.addressed", {"outcome": "ignore"}, direct_message, ("ada",), ()),
    ("attention.offer.wakes", {"do": ["record"]}, direct_message, ("ada",), ()),
    ("fence.check.revised", {"outcome": "clear"}, stale_reply, "source-revised", "queued"),
    ("turn.fail.retries", {"do": ["retry_now"]}, failed_turn, False, True),
]


def edited(rule, changes):
    machine, event, name = rule.split(".")
    source = tomllib.loads((spec_folder() / f"{machine}.toml").read_text())
    source["on"][event][name] |= changes
    declared = source["events"][event].setdefault("outcomes", [])
    declared += {changes.get("outcome")} - {None, *declared}
    table = check_table(machine, Table.model_validate(source))
    return Spec({**default_spec().tables, machine: table})


@pytest.mark.parametrize(
    ("rule", "changes", "play", "before", "after"), EDITS, ids=[row[0] for row in EDITS]
)
def test_editing_a_rule_changes_behaviour(path, rule, changes, play, before, after):
    twin = shutil.copy(path, path.with_name("twin.db"))
    for store, spec, expected in (path, None, before), (twin, edited(rule, changes), after):
        with botpost.open(store, spec=spec) as post:
            assert play(post, *connect(post)) == expected


def test_each_table_declares_exactly_the_effects_that_are_implemented():
    declared = {
        n: set(table.effects) for n, table in default_spec().tables.items() if table.effects
    }
    assert {name: set(machine.effects) for name, machine in MACHINES.items()} == declared


def test_an_effect_may_fire_only_the_events_that_it_declares(path):
    source = tomllib.loads((spec_folder() / "revision.toml").read_text())
    source["effects"]["admit"]["fires"].remove("attention.offer")
    spec = Spec({**default_spec().tables, "revision": Table.model_validate(source)})
    with botpost.open(path, spec=spec) as post:
        acme, _provider = connect(post)
        with pytest.raises(SpecError, match=r"revision\.admit fires attention\.offer"):
            acme.ingest(ask("m1"))


def test_an_outcome_that_the_core_reads_cannot_be_renamed(path):
    text = (spec_folder() / "turn.toml").read_text().replace('"started"', '"begun"')
    spec = Spec({**default_spec().tables, "turn": Table.model_validate(tomllib.loads(text))})
    with botpost.open(path, spec=spec) as post:
        connect(post)[0].ingest(ask("m1"))
        with pytest.raises(SpecError, match="must declare the outcome 'started'"):
            post.claim()


@pytest.mark.parametrize("machine", default_spec().tables)
def test_every_declared_effect_and_refusal_is_used_by_a_rule(machine):
    table = default_spec().tables[machine]
    rules = [rule for rules in table.on.values() for rule in rules.values()]
    assert {effect for rule in rules for effect in rule.do} == set(table.effects)
    codes = {rule.refuse or rule.reason for rule in rules} - {None}
    assert codes == {*table.refusals, *table.reasons}
