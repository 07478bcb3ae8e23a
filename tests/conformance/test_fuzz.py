import json

import pytest
from tests.conformance.edited_specs import edited, edited_folder
from typer.testing import CliRunner

from botpost import Policy
from botpost.cli import build
from botpost.conformance.fuzz.episode import replay, shrink
from botpost.testing.machine import Campaign, postgres_stores, state_machine

OPENING = [{"do": "bot", "bot": "ada"}, {"do": "account", "account": "acme", "self": "U_ADA"}]
MESSAGE = {"do": "message", "id": "m1", "direct": True}


def botpost(*arguments):
    return CliRunner().invoke(build(), list(map(str, arguments)), catch_exceptions=False)


def test_the_store_agrees_with_the_oracle():
    campaign = Campaign(seed=1).run(episodes=50)

    assert len(campaign.fired) > 0.75 * len(campaign.rules)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_long_run_agrees_and_fires_nearly_every_rule():
    campaign = Campaign(seed=2).run(episodes=600)

    assert len(campaign.unfired) <= 3, campaign.unfired


@pytest.mark.postgres
def test_postgresql_agrees_with_the_oracle():
    from tests.postgres.server import running

    with running(fsync="off") as server:
        campaign = Campaign(seed=3, stores=postgres_stores(server.url())).run(episodes=20)

    assert len(campaign.fired) > 0.5 * len(campaign.rules)


def test_a_seed_decides_the_episodes_and_a_hosts_policy_is_the_one_played():
    def episodes(seed):
        played = []
        policy = Policy(hop_limit=3, send_tries=2)
        Campaign(seed, policy, on_episode=lambda e: played.append(e.lines)).run(episodes=1)
        return played

    first = episodes(6)

    assert first == episodes(6) != episodes(7)
    policies = [[line["policy"] for line in lines if line["do"] == "policy"] for lines in first]
    assert policies == [[{"hop_limit": 3, "send_tries": 2}]] * len(first)
    assert all(lines[-1] == {"do": "drain"} for lines in first)


TestHostMachine = state_machine(policy=Policy(wake_once_per_chain=False)).TestCase


def test_a_failure_is_shrunk_to_a_scenario_that_replay_fails_on(tmp_path):
    spec = edited_folder(tmp_path, "turn", '["leave_sources", "settle"]', '["settle"]')
    out = tmp_path / "failure.jsonl"

    ran = botpost("fuzz", "--seconds", 60, "--spec", spec, "--out", out)

    assert ran.exit_code == 1
    assert "nothing_stranded" in ran.output
    steps = [json.loads(line)["do"] for line in out.read_text().splitlines()]
    assert len(steps) <= 9
    assert (steps[0], steps[-1]) == ("judge", "finish")
    assert botpost("replay", out, "--spec", spec).exit_code == 1
    assert botpost("replay", out).exit_code == 0


def test_reaching_a_cell_that_the_spec_calls_impossible_is_a_failure():
    spec = edited("revision.original.repeat", never=True)
    noise = [{"do": "wait", "seconds": 1}, MESSAGE | {"id": "m2"}, {"do": "turn"}]
    history = MESSAGE | {"history": True, "thread": "t"}

    failure = shrink(replay([*OPENING, *noise, history, *noise[:1], history], spec=spec), spec=spec)

    assert failure.violations[0].startswith("no_crash: Impossible")
    assert [line["do"] for line in failure.lines] == ["bot", "account", "message"]


def test_a_step_that_never_ends_is_a_failure():
    lapse = [MESSAGE, {"do": "turn"}, {"do": "wait", "seconds": 60}]

    failure = replay([*OPENING, *lapse], spec=edited("turn.lapse.retries", to=None, do=()))

    assert failure.kind == "no_crash Runaway:"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [('{"hops": 3}', "hops"), ('{"hop_limit": -1}', "hop_limit"), ("{", "JSON")],
)
def test_a_bad_policy_file_is_refused_by_name(tmp_path, settings, cause):
    (path := tmp_path / "policy.json").write_text(settings)

    ran = botpost("fuzz", "--policy", path)

    assert ran.exit_code == 2
    assert cause in ran.output
