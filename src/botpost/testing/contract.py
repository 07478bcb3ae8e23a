"""The promises that the core needs from any adapter, as tests to inherit.

    class TestAcme(ProviderContract):
        @pytest.fixture
        def platform(self):
            return FakeAcme()       # a Platform

Each test runs the adapter through a real store: connect, receive, claim, reply, dispatch.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import pytest

from botpost import Refused
from botpost.testing.contract_host import ContractHost, expect, expecting, source_id
from botpost.testing.platform import Fault, Platform, Posted, Sample
from botpost.testing.service_contract import ServiceContract

__all__ = ["Fault", "Platform", "Posted", "ProviderContract", "Sample"]

_AWKWARD = 'a < b && "c" \\n &amp; 中文 \U0001f600\nsecond line'
_BYTES = bytes(range(256)) * 300


class ProviderContract(ServiceContract):
    """Subclass it under a name that begins with `Test`, and give it a `platform` fixture."""

    patience_seconds: float = 10
    """How long a delivery, or the end of `listen`, may take."""

    @pytest.fixture
    def rig(self, platform: Platform, tmp_path: Path) -> Iterator[ContractHost]:
        rig = ContractHost(platform, tmp_path / "contract.db", self.patience_seconds)
        try:
            rig.start()
            yield rig
        finally:
            rig.stop()

    def test_a_message_is_answered_once_and_its_echo_wakes_nobody(self, rig: ContractHost) -> None:
        turn = rig.ask(_AWKWARD)
        expect("text must arrive as written", turn.messages[0].text[-len(_AWKWARD) :], _AWKWARD)
        send = rig.dispatch(rig.answer(turn, _AWKWARD), minutes=1)
        expect("the reply must be accepted", (send.state, send.reason), ("accepted", None))
        wanted = [Posted(_AWKWARD, source_id(turn))]
        expect("the reply must answer its source, as written", [*rig.platform.posted()], wanted)
        rig.expect_quiet()

    def test_other_talk_wakes_nobody(self, rig: ContractHost) -> None:
        rig.receive(rig.platform.chat("lunch?"))
        rig.expect_quiet()

    def test_a_redelivery_wakes_nobody(self, rig: ContractHost) -> None:
        turn = rig.ask()
        turn.finish()
        rig.platform.repeat(source_id(turn))
        rig.receive(source_id(turn), times=2, why="a redelivery, under the id of the first,")
        rig.expect_quiet()

    def test_a_delivery_is_acknowledged_only_once_it_is_committed(self, rig: ContractHost) -> None:
        rig.gate.refusals = 1
        id = rig.platform.say("question")
        rig.receive(id, why="a refused delivery must stay unacknowledged, and its repeat")
        rig.claim(id).finish()

    def test_a_restart_loses_nothing_and_repeats_nothing(self, rig: ContractHost) -> None:
        before = rig.identity()
        send = rig.answer(rig.ask())
        rig.stop()
        missed = rig.platform.say("while the host was down")
        rig.start()
        expect("the identity must survive a restart", rig.identity(), before)
        rig.receive(missed, why="what was said while the host was down")
        rig.claim(missed).finish()
        expect(
            "a reply queued before a restart must leave after it",
            rig.dispatch(send, minutes=1).state,
            "accepted",
        )
        expect("the reply must be posted once", rig.texts(), ["answer"])

    def test_a_reply_pings_nobody(self, rig: ContractHost) -> None:
        rig.dispatch(rig.answer(rig.ask(), f"tell {rig.platform.ping}"))
        expect(
            "text must stay text, and ping nobody",
            [post.pings for post in rig.platform.posted()],
            [False],
        )

    def test_long_text_arrives_whole_or_is_refused_when_queued(self, rig: ContractHost) -> None:
        limit, turn = rig.can.text, rig.ask()
        text = "<\U0001f600&" * ((limit.size if limit else 100_000) // 3 + 1)
        if limit and not limit.split:
            try:
                turn.reply(text)
            except Refused as refusal:
                expect("text over the limit must be refused as such", refusal.code, "too-long")
                return
            pytest.fail("text over a limit that allows no split must be refused, but was queued")
        send = rig.dispatch(rig.answer(turn, text))
        expect("each part must fit the declared limit", send.state, "accepted")
        expect("the parts must add up to the text", "".join(rig.texts()), text)

    def test_a_throttled_send_is_tried_again(self, rig: ContractHost) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("throttle")
        expect("throttling must be NotSent", rig.dispatch(send).state, "pending")
        expect(
            "a throttled send must be accepted when it is tried again",
            rig.dispatch(send, minutes=2).state,
            "accepted",
        )
        expect("the reply must be posted once", rig.texts(), ["answer"])

    def test_a_refused_send_fails(self, rig: ContractHost) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("refuse")
        expect("a refusal must be Rejected", rig.dispatch(send, minutes=1).state, "failed")
        expect("a refused send must post nothing", rig.texts(), [])

    def test_a_server_error_proves_nothing(self, rig: ContractHost) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("server-error")
        expect("a server's error must be Unknown", rig.dispatch(send).state, "unknown")

    def test_a_send_whose_answer_is_lost_is_posted_once(self, rig: ContractHost) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("lose-answer")
        expect("a lost answer must be Unknown", rig.dispatch(send).state, "unknown", "accepted")
        state = rig.dispatch(send, minutes=3).state
        expect("a send whose answer was lost must be posted once", rig.texts(), ["answer"])
        if rig.can.idempotency_seconds > 180:
            expect("a repeat under the same key must settle it", state, "accepted")
        rig.expect_quiet()

    def test_an_edit_stops_a_queued_reply(self, rig: ContractHost) -> None:
        turn = rig.ask("first thought")
        send = rig.answer(turn)
        rig.platform.edit(source_id(turn), "second thought")
        if rig.can.edits == "supported":
            rig.receive(source_id(turn), kind="change", why="an edit")
        expect("an edit must stop the reply", rig.dispatch(send).state, "source-revised")
        again = rig.claim(source_id(turn))
        expect("the new text must be offered", again.messages[0].text[-14:], "second thought")
        rig.dispatch(rig.answer(again, "better answer"))
        expect("only the new text may be answered", rig.texts(), ["better answer"])

    def test_a_retraction_stops_a_queued_reply(self, rig: ContractHost) -> None:
        turn = rig.ask()
        send = rig.answer(turn)
        rig.platform.retract(source_id(turn))
        if rig.can.edits == "supported":
            rig.receive(source_id(turn), kind="change", why="a retraction")
        expect("a retraction must stop the reply", rig.dispatch(send).state, "source-revised")
        rig.expect_quiet()

    def test_a_fetched_copy_equals_the_delivered_one(self, rig: ContractHost) -> None:
        if rig.can.fetch != "supported":
            pytest.skip("the account cannot fetch")
        turn = rig.ask(_AWKWARD)
        with expecting("a delivered message must be fetched"):
            fetched = rig.account.refresh(turn.conversation, source_id(turn))
        expect("a fetch must change nothing", fetched.outcome, "unchanged", "duplicate")

    def test_history_gives_context_and_wakes_nobody(self, rig: ContractHost) -> None:
        if rig.can.history != "supported":
            pytest.skip("the account cannot read history")
        rig.stop()
        rig.start(context=True)
        rig.receive(rig.platform.chat("background"))
        turn = rig.ask()
        expect("history must be readable", turn.history, "synced")
        expect(
            "history must add no copy of a delivered message",
            [item.text for item in turn.context],
            ["background"],
        )
        turn.finish()
        rig.expect_quiet()

    def test_a_file_is_downloaded_from_its_source(self, rig: ContractHost) -> None:
        if rig.can.files != "supported":
            pytest.skip("the account cannot read files")
        id = rig.platform.share("data.bin", _BYTES)
        rig.receive(id)
        turn = rig.claim(id)
        source = turn.messages[0]
        expect("the file must be described", [file.name for file in source.files], ["data.bin"])
        with expecting("the file must be downloaded"):
            saved = turn.save(source.files[0].id)
        expect("the file's bytes must arrive", saved.path.read_bytes(), _BYTES)

    def test_a_redirected_download_is_followed(self, rig: ContractHost) -> None:
        rig.platform.redirect_next_download()
        self.test_a_file_is_downloaded_from_its_source(rig)

    def test_a_result_is_uploaded_in_reply_to_its_source(self, rig: ContractHost) -> None:
        if rig.can.send_files != "supported":
            pytest.skip("the account cannot send files")
        turn = rig.ask()
        result = turn.workspace() / "result.bin"
        result.write_bytes(_BYTES)
        with expecting("a file in reply to an unchanged message must be queued"):
            send = turn.reply_file(turn.import_file(result)).id
        turn.finish()
        expect("the file must be accepted", rig.dispatch(send, minutes=1).state, "accepted")
        found = [(post.answers, post.file) for post in rig.platform.posted()]
        expect(
            "the file's bytes must be posted in reply to the source",
            found,
            [(source_id(turn), _BYTES)],
        )
        rig.expect_quiet()

    def test_no_secret_is_stored_or_logged(
        self, rig: ContractHost, caplog: pytest.LogCaptureFixture
    ) -> None:
        if not rig.platform.secrets:
            pytest.skip("the platform names no secrets")
        caplog.set_level(logging.DEBUG)
        faults: tuple[Fault, ...] = ("refuse", "throttle", "lose-answer")
        for fault in faults:
            send = rig.answer(rig.ask(fault))
            rig.platform.fail_next_send(fault)
            rig.dispatch(send, minutes=1)
        seen = f"{caplog.text} {rig.provider!r} {rig.identity()!r}".encode()
        rig.stop()
        stored = rig.store.parent.glob(f"{rig.store.name}*")
        seen += b"".join(path.read_bytes() for path in stored if path.is_file())
        leaked = [n for n, secret in enumerate(rig.platform.secrets) if secret.encode() in seen]
        expect("secrets must stay out of the store and the log (by index in `secrets`)", leaked, [])
