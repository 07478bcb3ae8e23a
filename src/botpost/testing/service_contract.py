"""The part of `ProviderContract` that asks whether an adapter reads its platform rightly.

Each test needs an optional call of the `Platform`, and is skipped without it.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from unittest.mock import patch

import pytest

from botpost import Message, Refused, Retraction
from botpost.provider import Accepted, Outgoing, ProviderError, Route, Unknown
from botpost.providers import listening
from botpost.results import Source
from botpost.testing.contract_host import ContractHost, expect, expecting, source_id
from botpost.testing.platform import Sample

_CODE = 'if a < b && routes[name](request):\n\tprint("**x** _y_ <b>&amp;</b>")  # ~~z~~'


class ServiceContract:
    # Only positive evidence may retract.

    def test_a_thread_reply_is_not_taken_for_deleted(self, rig: ContractHost) -> None:
        id = rig.platform.say_in_thread("question")
        _need_fetch(rig)
        rig.receive(id)
        # After an edit whose original has not come, the core knows no thread.
        route = Route(_delivered(rig, id).conversation, id)
        with expecting("a fetch may fail only with ProviderError"), suppress(ProviderError):
            if any(isinstance(event, Retraction) for event in rig.provider.fetch(route)):
                pytest.fail("a reply fetched without its thread was reported as deleted")

    def test_a_hidden_message_is_not_taken_for_deleted(self, rig: ContractHost) -> None:
        turn = rig.ask()
        rig.platform.hide(source_id(turn))
        _need_fetch(rig)
        with suppress(Refused):
            rig.account.refresh(turn.conversation, source_id(turn))
        if rig.account.show(turn.conversation, source_id(turn)).state == "retracted":
            pytest.fail("a message that the bot may no longer read was reported as deleted")

    # Content is all that the author put in, and nothing that the platform adds.

    def test_rich_content_arrives_whole(self, rig: ContractHost) -> None:
        samples = rig.platform.say_rich()
        for kind, source in _woken_by(rig, _ids(samples)).items():
            names = [file.name for file in source.files]
            lost = [word for word in samples[kind].words if word not in source.text]
            lost += [name for name in samples[kind].files if name not in names]
            if lost:
                pytest.fail(f"the {kind} lost {lost}: it arrived as {source.text!r:.300}, {names}")

    def test_rich_content_is_the_same_in_every_copy(self, rig: ContractHost) -> None:
        ids = _ids(rig.platform.say_rich())
        _woken_by(rig, ids)
        messages = {kind: _delivered(rig, id) for kind, id in ids.items()}
        _expect_the_same_copies(rig, messages, "must equal the delivered one")

    def test_an_upgrade_makes_no_stored_message_look_edited(self, rig: ContractHost) -> None:
        earlier = rig.platform.earlier_provider()
        rig.stop()
        rig.store = rig.store.with_name(f"earlier-{rig.store.name}")
        rig.start(provider=earlier)
        ids = _ids(rig.platform.say_rich())
        rig.receive(rig.platform.say("anything else?"))
        stored = rig.sources()
        read = {kind: _delivered(rig, id) for kind, id in ids.items() if id in stored}
        rig.stop()
        rig.start()
        promise = "must not differ from what the last release stored, unless `decoder` is raised"
        _expect_the_same_copies(rig, read, promise)

    def test_what_cannot_be_read_leaves_a_trace(self, rig: ContractHost) -> None:
        id = rig.platform.say_unreadable()
        rig.receive(id, why="a message of an unknown kind, if only as `Unreadable`,")
        source = rig.sources().get(id)
        shown = any(end.kind == "unreadable" for end in rig.post.status().dead_ends)
        if not (shown or (source and rig.platform.marker in source.text)):
            pytest.fail(
                f"a part that cannot be read must leave {rig.platform.marker!r} in the text, or be"
                f" an `Unreadable` that addresses the bot. The bot got {source and source.text!r}"
            )

    def test_an_unfurl_is_no_edit(self, rig: ContractHost) -> None:
        turn = rig.ask("read https://example.test/page")
        send = rig.answer(turn)
        rig.platform.unfurl(source_id(turn))
        rig.receive(later := rig.platform.say("anything else?"))
        if rig.can.fetch == "supported":
            with expecting("a message with a preview must be fetched"):
                rig.account.refresh(turn.conversation, source_id(turn))
        expect("a link's preview must not stop a reply", rig.dispatch(send).state, "accepted")
        expect("a link's preview must not wake the bot", [*rig.sources()], [later])

    def test_recalling_a_parent_is_no_edit_of_its_reply(self, rig: ContractHost) -> None:
        parent, id = rig.platform.ask_about_a_file()
        rig.receive(id)
        turn = rig.claim(id)
        send = rig.answer(turn)
        _need_fetch(rig)
        rig.stop()  # so that the adapter remembers no look-up
        rig.platform.retract(parent)
        rig.start()
        with expecting("a reply to a recalled message must be fetched"):
            rig.account.refresh(turn.conversation, id)
        expect("losing its parent's files is no edit", rig.dispatch(send).state, "accepted")

    # Who is speaking, and to whom.

    def test_a_person_who_posts_through_an_app_is_no_bot(self, rig: ContractHost) -> None:
        [source] = _woken_by(rig, {"app's post": rig.platform.say_through_app("hi")}).values()
        if source.from_bot:
            pytest.fail("a person's post through an app is `from_bot`, so the hop limit stops it")

    def test_another_bot_is_known_as_one(self, rig: ContractHost) -> None:
        id = rig.platform.say_as_bot("hi")
        rig.receive(rig.platform.say("anything else?"))
        if (source := rig.sources().get(id)) and not source.from_bot:
            pytest.fail("another bot's message is not `from_bot`, so no hop limit ends a loop")

    def test_each_form_of_mention_wakes_the_bot(self, rig: ContractHost) -> None:
        _woken_by(rig, rig.platform.mention_each_way())

    def test_a_name_that_is_no_mention_wakes_nobody(self, rig: ContractHost) -> None:
        ids = rig.platform.name_without_addressing()
        rig.receive(rig.platform.say("anything else?"))
        woke = rig.sources()
        forms = [form for form, id in ids.items() if id in woke]
        expect("these forms address nobody, and must not wake the bot", forms, [])

    def test_a_requested_mention_notifies_the_person(self, rig: ContractHost) -> None:
        turn = rig.ask()
        asker = turn.messages[0].sender
        rig.dispatch(rig.answer(turn, mentions=[asker]))
        expect("a mention that the host asks for must notify", [*rig.platform.notified()], [asker])

    # The bot is never deaf while `status` says that it is ready.

    def test_a_disruption_is_survived_or_shown(self, rig: ContractHost) -> None:
        disruptions = rig.platform.disruptions()
        turn = rig.ask()
        turn.finish()
        rig.may_give_up = True
        for name, disruption in disruptions.items():
            before = _cut_offs(rig, turn.conversation)
            rig.stop()
            with disruption, patch.object(listening, "OUTAGE_SECONDS", 0):
                _expect_heard_or_shown(rig, name, turn.conversation, before)
                rig.stop()
            rig.start()
            rig.receive(rig.platform.say("and now?"), why=f"after {name!r} is over, a message")

    # A documented refusal needs no operator.

    def test_no_documented_refusal_is_unknown(self, rig: ContractHost) -> None:
        refusals = rig.platform.refusals()
        asked = _delivered(rig, source_id(rig.ask()))
        wrong = {}
        for number, (code, refusal) in enumerate(refusals.items()):
            outgoing = Outgoing(f"contract-{number}", _route(asked), "answer")
            with expecting(f"a send that meets {code} must return an outcome"):
                prepared = rig.provider.prepare(outgoing)
                with refusal:
                    outcome = rig.provider.send(outgoing, prepared)
            if isinstance(outcome, Unknown | Accepted):
                wrong[code] = type(outcome).__name__
        if wrong:
            pytest.fail(f"these errors post nothing, and must be Rejected or NotSent: {wrong}")

    # Deadlines and text.

    def test_a_slow_lookup_does_not_outlast_the_deadline(self, rig: ContractHost) -> None:
        rig.ask().finish()
        id, began = rig.platform.say_with_slow_lookup("question"), time.monotonic()
        rig.receive(id, why="a message whose look-up is not answered")
        if (took := time.monotonic() - began) > rig.platform.deadline_seconds:
            pytest.fail(
                f"a delivery must be acknowledged within {rig.platform.deadline_seconds:g} s,"
                f" but a look-up held it for {took:.1f} s"
            )

    def test_code_is_copied_as_written(self, rig: ContractHost) -> None:
        rig.dispatch(rig.answer(rig.ask(), f"Like so:\n```python\n{_CODE}\n```"))
        copied = rig.platform.copy_code().strip("\n")
        expect("a person must copy the code that the bot wrote", copied, _CODE)


def _need_fetch(rig: ContractHost) -> None:
    if rig.can.fetch != "supported":
        pytest.skip("the account cannot fetch")


def _ids(samples: Mapping[str, Sample]) -> dict[str, str]:
    return {kind: sample.id for kind, sample in samples.items()}


def _delivered(rig: ContractHost, id: str) -> Message:
    event = rig.gate.last.get(id)
    if not isinstance(event, Message):
        pytest.fail(f"{id!r} must be delivered as a Message, and came as {event!r:.300}")
    return event


def _route(message: Message) -> Route:
    return Route(message.conversation, message.id, message.sender, message.thread, message.direct)


def _woken_by(rig: ContractHost, ids: Mapping[str, str]) -> dict[str, Source]:
    """The turns' sources for these messages, by the same names. Each must wake the bot."""
    for name, id in ids.items():
        rig.receive(id, why=f"the {name}")
    woke = rig.sources()
    missed = [name for name, id in ids.items() if id not in woke]
    expect("these address the bot, and must wake it", missed, [])
    return {name: woke[id] for name, id in ids.items()}


def _expect_the_same_copies(
    rig: ContractHost, messages: Mapping[str, Message], promise: str
) -> None:
    if "supported" not in (rig.can.fetch, rig.can.history):
        pytest.skip("the account can neither fetch nor read history")
    for kind, message in messages.items():
        id, route = message.id, _route(message)
        if rig.can.history == "supported":
            with expecting(f"the history of the {kind} must be read"):
                page = rig.provider.history(route, None, 100)
            copies = [event for event in page.events if getattr(event, "id", None) == id]
            for result in rig.gate.account.ingest_many(copies, history=True):
                expect(f"the {kind} from history {promise}", result.outcome, "duplicate")
        if rig.can.fetch == "supported":
            with expecting(f"the {kind} must be fetched"):
                result = rig.account.refresh(route.conversation, id)
            expect(f"the fetched {kind} {promise}", result.outcome, "unchanged", "duplicate")


def _cut_offs(rig: ContractHost, conversation: str) -> set[str]:
    """The reasons shown for this conversation or the whole account. Another's explains nothing."""
    ends = [end for end in rig.post.status().dead_ends if end.kind == "cut-off"]
    return {end.reason for end in ends if end.conversation in ("*", conversation)}


def _expect_heard_or_shown(
    rig: ContractHost, name: str, conversation: str, before: set[str]
) -> None:
    id = rig.platform.say(f"during {name}")
    rig.start()
    rig.wait(
        f"during {name!r}, a message must arrive, or a `CutOff` or a permanent error must say why",
        lambda: (
            rig.gate.committed["message", id]
            or _cut_offs(rig, conversation) - before
            or rig.gave_up()
        ),
    )
