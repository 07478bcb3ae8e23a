import os
import shlex
import subprocess
import sys

import pytest

import botpost
from botpost.cli import options, output, repairs
from botpost.conformance.invariants import check_store
from botpost.testing import ScriptedProvider

KINDS = {
    *("unknown", "failed", "expired", "grant-revoked", "fetch-failing"),
    *("parked", "hop-limit", "conflict", "unresolved-edit", "paused", "suspended"),
}
HOSTILE = "\x1b]0;title\x07\x1b[2J\r\x9b31m\u202e $(touch x) `id` '\" ;\n-rf"


def open_ends(post):
    return {(end.kind, end.id, end.conversation): end for end in post.status().dead_ends}


def test_every_kind_of_dead_end_is_listed(busy):
    assert {end.kind for end in busy.status().dead_ends} == KINDS
    assert busy.status(limit=1).more == ("parked",)


@pytest.mark.parametrize("choice", [0, 1, -1])
def test_each_printed_command_settles_its_dead_end(busy, db, cli, choice):
    printed = cli("status", "--db", db)
    for key, end in open_ends(busy).items():
        first = [remedy for remedy in end.remedies if remedy.does.startswith("first")]
        rest = [r for r in end.remedies if r not in first and r.command[0] != "refresh"]
        for remedy in (*first, rest[min(choice, len(rest) - 1)]):
            line = output.command(str(db), remedy.command)
            assert line in printed
            cli(*shlex.split(line)[1:], "--json")
        assert key not in open_ends(busy)
    assert "No dead ends" in cli("status", "--check", "--db", db)
    assert check_store(busy) == []
    assert {entry.operator for entry in busy.audit(limit=10)} == {"olga"}


def test_status_can_fail_a_monitor(db, cli):
    assert cli("status", "--check", "--json", "--db", db, status=3)["dead_ends"]


def test_a_resend_that_the_fence_would_refuse_is_not_offered(busy):
    edit = botpost.Edit(conversation="failed", id="failed", sender="u1", text="new", version=1)
    busy.account("acme").ingest(edit)
    (end,) = busy.explain("failed")[0].dead_ends
    assert [remedy.command[0] for remedy in end.remedies] == ["abandon"]


def test_a_dismissed_edit_still_lets_its_original_wake_the_bot(do, stage):
    do("edit", id="m0", text="for somebody else", version=1, mentions=["U_ADAM"])
    do("edit", id="m1", text="edited", version=1, mentions=["U_ADA"])
    do("edit", id="m1", text="edited again", version=2, mentions=["U_ADA"])
    (end,) = stage.post.status().dead_ends
    stage.post.dismiss(end.id)
    assert stage.post.status().dead_ends == ()
    assert do("message", id="m1", text="original")["woke"] == ["ada"]


def test_restoring_suspended_grants_leaves_revoked_ones(do, stage):
    do("revoke", conversation="c2")
    do("restore_backup")
    stage.post.restore_suspended("acme")
    assert do("message", id="m1")["outcome"] == "accepted"
    assert do("message", id="m1", conversation="c2")["outcome"] == "rejected"


def test_health_follows_the_latest_message(do, stage):
    seen = []

    def then(step, **fields):
        do(step, **fields)
        (health,) = stage.post.health()
        seen.append((health.health, health.waiting, health.pending))

    then("wait", seconds=1)
    then("message", id="m1", text="chatter")
    then("message", id="m2", text="help", mentions=["U_ADA"])
    then("turn")
    then("reply", text="here")
    then("dispatch", provider="timeout")
    then("resolve", intent=1, **{"as": "confirm"})
    then("message", id="m0", text="old chatter", history=True)
    assert seen == [
        ("idle", 0, 0),
        ("context_only_captured", 0, 0),
        ("awaiting_turn", 1, 0),
        ("processing", 0, 0),
        ("reply_delivery_pending", 0, 1),
        ("processing_failed", 0, 0),
        ("replied_and_acknowledged", 0, 0),
        ("replied_and_acknowledged", 0, 0),
    ]


def test_connection_names_what_stops_an_account(post, tmp_path, cli):
    def after(*command):
        cli(*command, "--db", tmp_path / "bot.db")
        return post.health()[0].connection

    polling = botpost.Capabilities(exclusive=True)
    account = post.add_account("acme", bot="ada", self_id="U", capabilities=polling)
    assert after("status") == "no-grant"
    assert after("grant", "--account=acme", "--conversation=*") == "no-consumer"
    account.consume()
    assert after("revoke", "--account=acme") == "revoked"
    assert after("restore", "--account=acme") == "ready"
    assert after("disable", "--bot=ada") == "bot-inactive"
    assert after("disable", "--account=acme") == "disabled"
    assert after("enable", "--account=acme") == "bot-inactive"


def test_a_grant_that_a_revocation_outranks_says_so(db, cli):
    printed = cli("grant", "--account=acme", "--conversation=barred", "--db", db)
    assert "receive in barred: revoked" in printed


def test_refresh_builds_its_provider_and_checks_whose_it_is(busy, db, cli, monkeypatch):
    adapter = ScriptedProvider("silent", self_id="U_SILENT")
    gone = botpost.Retraction(conversation="held", id="held")
    adapter.present["held", "held"] = [gone]
    (end,) = busy.explain("held")[0].dead_ends
    command = *end.remedies[0].command, "--db", db, "--json"
    with pytest.raises(botpost.Refused, match="--provider"):
        cli(*command)
    monkeypatch.setattr(repairs, "from_env", lambda _kind: ScriptedProvider("impostor"))
    with pytest.raises(botpost.Refused, match="account-changed"):
        cli(*command)
    monkeypatch.setattr(repairs, "from_env", lambda _kind: adapter)
    assert cli(*command)["outcome"] == "retracted"
    assert busy.show_send(end.id).state == "source-revised"
    assert busy.audit()[-1].operator == "olga"


def test_an_adapter_without_its_settings_names_them(monkeypatch):
    monkeypatch.delenv("SLACK_BOT_TOKEN", raising=False)
    with pytest.raises(botpost.Refused, match="SLACK_BOT_TOKEN"):
        options.from_env("slack")


def test_no_text_or_id_can_steer_the_terminal(do, stage, cli):
    there = {"conversation": HOSTILE, "id": HOSTILE, "sender": HOSTILE}
    files = [{"id": "F", "name": HOSTILE}]
    do("message", text=HOSTILE, thread=HOSTILE, direct=True, at=1e300, files=files, **there)
    do("turn")
    stage.turn("ada").fail(HOSTILE)
    do("stop")
    do("pause", conversation=HOSTILE)
    do("revoke", conversation=HOSTILE)
    do("message", conversation=HOSTILE, id=HOSTILE + "2")
    for command in (["status"], ["explain", "1"], ["log", HOSTILE], ["log"], ["audit"]):
        printed = cli(*command, "--db", stage.store) + cli("rejections", "--db", stage.store)
        assert "title" in printed
        assert printed.replace("\n", "").isprintable()
        assert "\n-rf" not in printed
        assert cli(*command, "--db", stage.store, "--json")


@pytest.mark.parametrize("argument", [HOSTILE, "it's $HOME; `id` *", "é"])
def test_a_shell_reads_a_printed_command_back_exactly(argument):
    line = output.command("my store.db", ["resume", f"--conversation={argument}"])
    script = f"botpost() {{ printf '%s\\0' \"$@\"; }}; {line}"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[1:3] == [f"--conversation={argument}", "--db=my store.db"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@db/bots",
        "postgresql://db/bots?password=hunter2",
        "postgresql://ann:hunter2?x@db/bots",
        "postgresql://db/bots?password=x@hunter2",
    ],
)
def test_a_password_is_never_printed(url):
    assert "hunter2" not in options.shown(url) + output.command(url, ["status"])


def test_a_mistyped_path_creates_nothing(tmp_path):
    environment = os.environ | {"BOTPOST_DB": str(tmp_path / "typo.db")}
    command = [sys.executable, "-m", "botpost", "status"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.returncode == 1
    assert ended.stderr == f"no-store: {tmp_path / 'typo.db'}: There is no store at this path.\n"
    assert list(tmp_path.iterdir()) == []
