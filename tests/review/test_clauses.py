"""Clauses that no table decides, and that no other test shows."""

import sqlite3
from contextlib import closing

import pytest
from tests.providers.test_contract import WeChatOwner
from tests.providers.wechat_server import OWNER, WeChatServer

import botpost
from botpost import Capabilities, File, InvalidInput, Message, Refused
from botpost.testing import ScriptedProvider
from botpost.testing.contract_host import ContractHost


def message(id="m1", **fields):
    usual = {"conversation": "C1", "sender": "U7", "text": "hi", "direct": True}
    return Message(id=id, **usual | fields)


def test_a_bridge_feeds_its_one_target_as_the_mapped_human(post, provider):
    with pytest.raises(Refused):
        post.connect(provider, bot="ada", conversations="*", channel="ops")
    ann = post.human("ann")
    with pytest.raises(Refused):
        ann.read("ops")
    post.add_channel("ops", humans=["ann"], bots=["ada"])
    bridge = post.connect(provider, bot="ada", conversations="*", channel="ops")
    post.map_sender("acme", "U7", human="ann")
    bridge.ingest(message())
    assert [(m.text, m.author) for m in ann.read("ops").messages] == [("hi", "ann")]


@pytest.mark.parametrize("field", ["author", "actor", "hop", "root", "route"])
def test_no_author_or_cause_can_be_supplied(post, field):
    post.add_channel("ops", bots=["ada"])
    with pytest.raises(InvalidInput, match=field):
        message(**{field: "x"})
    with pytest.raises(InvalidInput, match=field):
        post.orchestrator("ada").send("ops", "hi", **{field: "x"})


def test_no_handle_gives_out_the_store(post, acme):
    acme.ingest(message())
    turn = post.claim()
    for handle in (post, acme, turn, turn.assign(), post.human("ann"), post.operator("olga")):
        public = [getattr(handle, name) for name in dir(handle) if not name.startswith("_")]
        assert [value for value in public if "botpost.store" in type(value).__module__] == []


def test_a_descriptor_must_belong_to_the_message_or_its_parent(post, acme):
    def holding(id, holder):
        return message(id, reply_to="parent", files=[File(id="f", name="a.csv", message=holder)])

    assert acme.ingest(holding("m1", "elsewhere")).outcome == "rejected"
    assert acme.ingest(holding("m2", "parent")).woke == ("ada",)
    assert [file.name for m in post.claim().messages for file in m.files] == ["a.csv"]


def test_withdrawing_file_support_deletes_nothing(post, tmp_path):
    can = Capabilities(files="supported", send_files="supported")
    provider = ScriptedProvider(capabilities=can)
    provider.files["f"] = b"1,2"
    post.grant_workspace("ada", tmp_path / "work", write=True)
    account = post.connect(provider, bot="ada", conversations="*")
    source = account.ingest(message(files=[File(id="f", name="a.csv")])).id
    turn = post.claim()
    turn.reply_file(turn.import_file(turn.save(turn.messages[0].files[0].id).path))
    turn.finish()
    assert post.dispatch().state == "accepted"

    def kept():
        return post.show(source), post.outbox(), sorted(tmp_path.rglob("*"))

    before = kept()
    post.connect(ScriptedProvider(), bot="ada", conversations="*")
    post.sweep()
    assert kept() == before


def test_a_wechat_dm_is_an_ordinary_direct_message_from_outside(tmp_path):
    with WeChatServer() as server:
        rig = ContractHost(
            WeChatOwner(server, directory=tmp_path / "wechat"), tmp_path / "bot.db", 10
        )
        rig.start()
        try:
            [source] = rig.ask("a private question").messages
            assert rig.post.actors() == {"bot": "bot"}
        finally:
            rig.stop()
    assert (source.sender, source.author, source.thread, source.mentions) == (OWNER, None, None, ())
    assert len(source.reasons) == 1
    assert b"private" not in b"".join(p.read_bytes() for p in (tmp_path / "wechat").iterdir())


@pytest.mark.parametrize("code", ["store-newer", "store-corrupt", "store-foreign"])
def test_an_unusable_store_is_refused_untouched(tmp_path, code):
    path = tmp_path / "bot.db"
    if code != "store-foreign":
        botpost.open(path).close()
    if code == "store-corrupt":
        path.write_bytes(path.read_bytes()[:5000])
    else:
        with closing(sqlite3.connect(path)) as raw, raw:
            raw.execute("CREATE TABLE IF NOT EXISTS alembic_version (version_num)")
            raw.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(Refused) as refusal:
        botpost.open(path)
    assert (refusal.value.code, path.read_bytes(), [*tmp_path.iterdir()]) == (code, before, [path])
