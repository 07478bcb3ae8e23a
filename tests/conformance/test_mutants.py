import pytest
from tests.conformance.edited_specs import edited
from typer.testing import CliRunner

from botpost.cli import build
from botpost.conformance.fuzz.machine import Campaign
from botpost.conformance.fuzz.mutants import Corpus, Mutant, mutants
from botpost.statemachines.compiler import default_spec

SPEC = default_spec()


@pytest.fixture(scope="module")
def corpus():
    corpus = Corpus()
    Campaign(seed=4, on_episode=corpus.add).run(episodes=10)
    return corpus


def test_every_possible_rule_has_mutants_and_each_changes_that_rule_alone():
    found = list(mutants(SPEC))

    assert {m.rule for m in found} == {name for name, rule in SPEC.rules.items() if not rule.never}
    assert {m.kind for m in found} == {"target", "effect", "refusal", "outcome", "reason", "guard"}
    for mutant in found[::50]:
        rules = mutant.spec(SPEC).rules
        assert [name for name in rules if rules[name] != SPEC.rules[name]] == [mutant.rule]


@pytest.mark.parametrize("rule", ["turn.start.starts", "outbox.queue.queues"])
def test_the_mutants_of_a_common_rule_die(corpus, rule):
    chosen = [mutant for mutant in mutants(SPEC) if mutant.rule == rule]

    assert len(chosen) >= 4
    assert [str(mutant) for mutant in chosen if not corpus.kill(mutant, SPEC)] == []


def test_a_change_of_wording_is_not_killed(corpus):
    rule = "turn.finish.succeeds"
    reworded = Mutant(rule, "why", "", edited(rule, why="Other words.").rules[rule])

    assert corpus.firing(rule)
    assert corpus.kill(reworded, SPEC, slice(3)) is None


@pytest.mark.slow
def test_the_command_lists_what_it_did_not_kill():
    arguments = ["fuzz", "--episodes", "60", "--mutants", "--only", "fence.check.re"]

    ran = CliRunner().invoke(build(), arguments, catch_exceptions=False)

    assert ran.exit_code == ("  survived: " in ran.output)
    assert " mutants: " in ran.output.splitlines()[-1]
