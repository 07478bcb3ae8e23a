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

from botpost import Refused, Turn
from botpost.testing.platform import Fault, Platform, Posted
from botpost.testing.rig import Rig

__all__ = ["Fault", "Platform", "Posted", "ProviderContract"]

_AWKWARD = 'a < b && "c" \\n &amp; 中文 \U0001f600\nsecond line'
_BYTES = bytes(range(256)) * 300


def _expect(promise: str, found: object, *allowed: object) -> None:
    __tracebackhide__ = True
    if found not in allowed:
        wanted = " or ".join(f"{value!r:.300}" for value in allowed)
        pytest.fail(f"{promise}: expected {wanted}, found {found!r:.300}")


def _texts(rig: Rig) -> list[str]:
    return [post.text for post in rig.platform.posted()]


def _id(turn: Turn) -> str:
    return str(turn.messages[-1].native_id)


class ProviderContract:
    """Subclass it under a name that begins with `Test`, and give it a `platform` fixture."""

    patience_seconds: float = 10
    """How long a delivery, or the end of `listen`, may take."""

    @pytest.fixture
    def rig(self, platform: Platform, tmp_path: Path) -> Iterator[Rig]:
        rig = Rig(platform, tmp_path / "contract.db", self.patience_seconds)
        try:
            rig.start()
            yield rig
        finally:
            rig.stop()

    def test_a_message_is_answered_once_and_its_echo_wakes_nobody(self, rig: Rig) -> None:
        turn = rig.ask(_AWKWARD)
        _expect("text must arrive as written", turn.messages[0].text[-len(_AWKWARD) :], _AWKWARD)
        send = rig.dispatch(rig.answer(turn, _AWKWARD), minutes=1)
        _expect("the reply must be accepted", (send.state, send.reason), ("accepted", None))
        wanted = [Posted(_AWKWARD, _id(turn))]
        _expect("the reply must answer its source, as written", [*rig.platform.posted()], wanted)
        rig.expect_quiet()

    def test_other_talk_wakes_nobody(self, rig: Rig) -> None:
        rig.receive(rig.platform.chat("lunch?"))
        rig.expect_quiet()

    def test_a_redelivery_wakes_nobody(self, rig: Rig) -> None:
        turn = rig.ask()
        turn.finish()
        rig.platform.repeat(_id(turn))
        rig.receive(_id(turn), times=2)
        rig.expect_quiet()

    def test_a_delivery_is_acknowledged_only_once_it_is_committed(self, rig: Rig) -> None:
        rig.gate.refusals = 1
        rig.ask().finish()

    def test_a_restart_loses_nothing_and_repeats_nothing(self, rig: Rig) -> None:
        before = rig.provider.identify()
        send = rig.answer(rig.ask())
        rig.stop()
        missed = rig.platform.say("while the host was down")
        rig.start()
        _expect("the identity must survive a restart", rig.provider.identify(), before)
        rig.receive(missed)
        rig.claim(missed).finish()
        _expect("a queued reply must leave", rig.dispatch(send, minutes=1).state, "accepted")
        _expect("it must leave once", _texts(rig), ["answer"])

    def test_a_reply_pings_nobody(self, rig: Rig) -> None:
        rig.dispatch(rig.answer(rig.ask(), f"tell {rig.platform.ping}"))
        _expect("text must stay text", [post.pings for post in rig.platform.posted()], [False])

    def test_long_text_arrives_whole_or_is_refused_when_queued(self, rig: Rig) -> None:
        limit, turn = rig.can.text, rig.ask()
        text = "<\U0001f600&" * ((limit.size if limit else 100_000) // 3 + 1)
        if limit and not limit.split:
            with pytest.raises(Refused, match="too-long"):
                turn.reply(text)
            return
        send = rig.dispatch(rig.answer(turn, text))
        _expect("each part must fit the declared limit", send.state, "accepted")
        _expect("the parts must add up to the text", "".join(_texts(rig)), text)

    def test_a_throttled_send_is_tried_again(self, rig: Rig) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("throttle")
        _expect("throttling must be NotSent", rig.dispatch(send).state, "pending")
        _expect("the retry must leave", rig.dispatch(send, minutes=2).state, "accepted")
        _expect("it must leave once", _texts(rig), ["answer"])

    def test_a_refused_send_fails(self, rig: Rig) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("refuse")
        _expect("a refusal must be Rejected", rig.dispatch(send, minutes=1).state, "failed")
        _expect("nothing may be posted", _texts(rig), [])

    def test_a_server_error_proves_nothing(self, rig: Rig) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("server-error")
        _expect("a server's error must be Unknown", rig.dispatch(send).state, "unknown")

    def test_a_send_whose_answer_is_lost_is_posted_once(self, rig: Rig) -> None:
        send = rig.answer(rig.ask())
        rig.platform.fail_next_send("lose-answer")
        _expect("a lost answer must be Unknown", rig.dispatch(send).state, "unknown", "accepted")
        state = rig.dispatch(send, minutes=3).state
        _expect("it must be posted once", _texts(rig), ["answer"])
        if rig.can.idempotency_seconds > 180:
            _expect("a repeat under the same key must settle it", state, "accepted")
        rig.expect_quiet()

    def test_an_edit_stops_a_queued_reply(self, rig: Rig) -> None:
        turn = rig.ask("first thought")
        send = rig.answer(turn)
        rig.platform.edit(_id(turn), "second thought")
        if rig.can.edits == "supported":
            rig.receive(_id(turn), kind="change")
        _expect("an edit must stop the reply", rig.dispatch(send).state, "source-revised")
        again = rig.claim(_id(turn))
        _expect("the new text must be offered", again.messages[0].text[-14:], "second thought")
        rig.dispatch(rig.answer(again, "better answer"))
        _expect("only the new text may be answered", _texts(rig), ["better answer"])

    def test_a_retraction_stops_a_queued_reply(self, rig: Rig) -> None:
        turn = rig.ask()
        send = rig.answer(turn)
        rig.platform.retract(_id(turn))
        if rig.can.edits == "supported":
            rig.receive(_id(turn), kind="change")
        _expect("a retraction must stop the reply", rig.dispatch(send).state, "source-revised")
        rig.expect_quiet()

    def test_a_fetched_copy_equals_the_delivered_one(self, rig: Rig) -> None:
        if rig.can.fetch != "supported":
            pytest.skip("the account cannot fetch")
        turn = rig.ask(_AWKWARD)
        fetched = rig.account.refresh(turn.conversation, _id(turn))
        _expect("a fetch must change nothing", fetched.outcome, "unchanged", "duplicate")

    def test_history_gives_context_and_wakes_nobody(self, rig: Rig) -> None:
        if rig.can.history != "supported":
            pytest.skip("the account cannot read history")
        rig.stop()
        rig.start(context=True)
        rig.receive(rig.platform.chat("background"))
        turn = rig.ask()
        _expect("history must be readable", turn.history, "synced")
        _expect("it must add no copy", [item.text for item in turn.context], ["background"])
        turn.finish()
        rig.expect_quiet()

    def test_a_file_is_downloaded_from_its_source(self, rig: Rig) -> None:
        if rig.can.files != "supported":
            pytest.skip("the account cannot read files")
        id = rig.platform.share("data.bin", _BYTES)
        rig.receive(id)
        turn = rig.claim(id)
        source = turn.messages[0]
        _expect("the file must be described", [file.name for file in source.files], ["data.bin"])
        _expect("its bytes must arrive", turn.save(source.files[0].id).path.read_bytes(), _BYTES)

    def test_a_result_is_uploaded_in_reply_to_its_source(self, rig: Rig) -> None:
        if rig.can.send_files != "supported":
            pytest.skip("the account cannot send files")
        turn = rig.ask()
        result = turn.workspace() / "result.bin"
        result.write_bytes(_BYTES)
        send = turn.reply_file(turn.import_file(result)).id
        turn.finish()
        _expect("the file must be accepted", rig.dispatch(send, minutes=1).state, "accepted")
        found = [(post.answers, post.file) for post in rig.platform.posted()]
        _expect("its bytes must answer the source", found, [(_id(turn), _BYTES)])
        rig.expect_quiet()

    def test_no_secret_is_stored_or_logged(
        self, rig: Rig, caplog: pytest.LogCaptureFixture
    ) -> None:
        if not rig.platform.secrets:
            pytest.skip("the platform names no secrets")
        caplog.set_level(logging.DEBUG)
        faults: tuple[Fault, ...] = ("refuse", "throttle", "lose-answer")
        for fault in faults:
            send = rig.answer(rig.ask(fault))
            rig.platform.fail_next_send(fault)
            rig.dispatch(send, minutes=1)
        seen = f"{caplog.text} {rig.provider!r} {rig.provider.identify()!r}".encode()
        rig.stop()
        stored = rig.store.parent.glob(f"{rig.store.name}*")
        seen += b"".join(path.read_bytes() for path in stored if path.is_file())
        leaked = [n for n, secret in enumerate(rig.platform.secrets) if secret.encode() in seen]
        _expect("secrets must stay in the adapter, and those at these places did not", leaked, [])
