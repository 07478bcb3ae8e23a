"""The contract passes a sound adapter, and fails each of these broken ones."""

import logging
import time
from dataclasses import replace

import pytest
from tests.testing.toy import TOKEN, Toy, ToyChat

from botpost import Edit, Retraction
from botpost.events import CutOff
from botpost.provider import Accepted, NotSent, Page, ProviderError, Rejected, TextLimit, Unknown
from botpost.testing.contract import Platform, ProviderContract
from botpost.testing.contract_host import ContractHost


class TestASoundAdapter(ProviderContract):
    @pytest.fixture
    def platform(self):
        return ToyChat(Toy)


def decoding(change):
    return {"decode": lambda self, event: event.model_copy(update=change(event))}


def confusing(kind, wrong):
    def send(self, outgoing, prepared=None):
        outcome = Toy.send(self, outgoing)
        return wrong(self, outgoing) if isinstance(outcome, kind) else outcome

    return {"send": send}


def changing_identity(self):
    return Toy.identify(self).model_copy(update={"fingerprint": next(self.chat.ids)})


def dropping(kind):
    return {"webhook": lambda self, event: isinstance(event, kind) or Toy.webhook(self, event)}


def logging_its_token(self, outgoing):
    logging.getLogger("toy").debug("using %s", TOKEN)


def other_copy(self, route):
    return [self.chat.messages[route.message].model_copy(update={"text": "rendered otherwise"})]


def renumbered_history(self, route, cursor, limit):
    return Page([m.model_copy(update={"id": f"h{m.id}"}) for m in self.chat.messages.values()])


def unrouted(self, outgoing, prepared=None):
    return Toy.send(self, replace(outgoing, route=replace(outgoing.route, message=None)))


def own_as_other(event):
    return {"sender": "app", "id": "echo", "direct": True} if event.sender == "me" else {}


def sending(change):
    return {"send": lambda self, o, prepared=None: Toy.send(self, replace(o, **change(o)))}


def deleted_if(absent):
    def fetch(self, route):
        gone = Retraction(conversation=route.conversation, id=route.message)
        return [gone] if absent(self.chat, route) else Toy.fetch(self, route)

    return {"fetch": fetch}


def in_another_thread(chat, route):
    return chat.messages[route.message].thread != route.thread


def reading_previews(self, event):
    _, text = self.chat.parts.get(event.id, ("", ""))
    return event.model_copy(update={"text": event.text + text})


def without_files(self, route):
    return [event.model_copy(update={"files": ()}) for event in Toy.fetch(self, route)]


def elsewhere(event):
    return {"conversation": "another"} if isinstance(event, CutOff) else {}


def bare_history(self, route, cursor, limit):
    return Page(list(self.chat.messages.values()))


def slow_lookup(self, event):
    time.sleep(0.2 if event.reply_to else 0)
    return event


def refusing_redirects(self, route, file):
    if self.chat.redirects:
        raise ProviderError("redirected", permanent=True)
    yield self.chat.file


def crashing(self, *args):
    raise KeyError("field")


# What is broken, words from the name of the test that must notice, and from its complaint.
BROKEN = [
    (decoding(lambda e: {"text": e.text.replace("<", "&lt;")}), "answered_once", "as written"),
    (decoding(own_as_other), "answered_once", "must hold"),
    ({"send": unrouted}, "answered_once", "answer its source"),
    (decoding(lambda e: {"direct": True}), "other_talk", "must hold"),
    (decoding(lambda e: {"id": e.id * 2}), "redelivery", "must reach the store"),
    ({"webhook": lambda self, e: Toy.webhook(self, e) or True}, "acknowledged", "unacknowledged"),
    ({"identify": changing_identity}, "restart", "identity"),
    ({"send": lambda self, o, p=None: self.chat.post(o, plain=False)}, "pings", "stay text"),
    ({"limit": TextLimit(size=120)}, "long_text", "declared limit"),
    (confusing(NotSent, lambda *_: Rejected("429")), "throttled", "must be NotSent"),
    (confusing(Rejected, lambda *_: Accepted("x")), "refused_send", "must be Rejected"),
    (confusing(Unknown, lambda *_: Rejected("500")), "server_error", "must be Unknown"),
    (confusing(Unknown, lambda *_: NotSent("eof")), "answer_is_lost", "must be Unknown"),
    (confusing(Unknown, Toy.send), "answer_is_lost", "posted once"),
    (dropping(Edit), "an_edit", "must reach the store"),
    (dropping(Retraction), "a_retraction", "must reach the store"),
    ({"fetch": other_copy}, "fetched", "change nothing"),
    ({"history": renumbered_history}, "history", "add no copy"),
    ({"download": lambda *_: [b"<html>sign in"]}, "a_file", "bytes must arrive"),
    ({"send": lambda self, o, p=None: Toy.send(self, replace(o, file=None))}, "upload", "bytes"),
    ({"prepare": logging_its_token}, "secret", "secrets must stay"),
    (confusing(Rejected, lambda *_: Rejected(f"bad {TOKEN}")), "secret", "secrets must stay"),
    ({"decode": crashing}, "answered_once", "no delivery may raise, but this was raised: KeyError"),
    ({"fetch": crashing}, "fetched", "must be fetched, but this was raised"),
    (deleted_if(in_another_thread), "thread_reply", "reported as deleted"),
    (deleted_if(lambda chat, route: route.message in chat.hidden), "hidden", "as deleted"),
    ({"read": lambda self, e: e}, "rich_content_arrives", r"forward lost \['the figures'\]"),
    ({"history": bare_history}, "every_copy", "forward from history must equal"),
    ({"fetch": other_copy}, "every_copy", "fetched forward must equal"),
    ({"decoder": 1}, "upgrade", "unless `decoder` is raised"),
    ({"read": lambda self, e: e}, "trace", r"must leave '\[unreadable'"),
    ({"webhook": lambda self, e: True}, "trace", "unknown kind"),
    ({"read": reading_previews}, "unfurl", "preview must not stop"),
    ({"fetch": without_files}, "parent", "parent's files is no edit"),
    (decoding(lambda e: {"from_bot": True}), "through_an_app", "is `from_bot`"),
    (decoding(lambda e: {"from_bot": False}), "another_bot", "is not `from_bot`"),
    (decoding(lambda e: {"direct": False}), "each_form", "must wake it.*direct"),
    (decoding(lambda e: {"direct": "@me" in e.text}), "no_mention", "must not wake.*code"),
    (sending(lambda o: {"mentions": ()}), "requested_mention", "must notify"),
    (dropping(CutOff), "disruption", "during 'muted', a message must arrive"),
    (decoding(elsewhere), "disruption", "during 'muted', a message must arrive"),
    (confusing(Rejected, lambda *_: Unknown("E1")), "documented_refusal", "'E1': 'Unknown'"),
    ({"decode": slow_lookup}, "deadline", "acknowledged within 0.1 s"),
    ({"download": refusing_redirects}, "redirected", "must be downloaded.*redirected"),
    (sending(lambda o: {"text": o.text.replace("](", "]\u200b(")}), "code_is", "copy the code"),
]
TESTS = [name for name in dir(ProviderContract) if name.startswith("test_")]


def named(words):
    [name] = [name for name in TESTS if words in name]
    return name


@pytest.mark.parametrize(("flaw", "test", "complaint"), BROKEN, ids=[row[1] for row in BROKEN])
def test_a_broken_adapter_fails(flaw, test, complaint, tmp_path, caplog):
    rig = ContractHost(
        ToyChat(type("Broken", (Toy,), flaw)), tmp_path / "bot.db", patience_seconds=0.05
    )
    rig.platform.deadline_seconds = 0.1
    rig.start()
    try:
        with pytest.raises(pytest.fail.Exception, match=complaint):
            getattr(ProviderContract(), named(test))(rig, *[caplog] * (test == "secret"))
    finally:
        rig.stop()


def test_each_promise_has_a_broken_adapter():
    assert {named(test) for _, test, _ in BROKEN} == set(TESTS)


REQUIRED = {*Platform.__abstractmethods__, "deliver"}
HOOKS = [name for name, value in vars(Platform).items() if callable(value) and name not in REQUIRED]


def test_without_its_hook_a_check_is_skipped_and_names_the_hook(tmp_path, caplog):
    hooks = {*HOOKS} - {"chat", "repeat"}  # which the toy itself calls
    bare = {hook: getattr(Platform, hook) for hook in hooks}
    wanted = set()
    for name in TESTS:
        rig = ContractHost(
            type("Bare", (ToyChat,), bare)(Toy), tmp_path / f"{name}.db", patience_seconds=10
        )
        rig.start()
        try:
            getattr(ProviderContract(), name)(rig, *[caplog] * ("secret" in name))
        except pytest.skip.Exception as skipped:
            wanted.add(skipped.msg)
        finally:
            rig.stop()
    assert wanted == {f"this check needs the platform's {hook}()" for hook in hooks}
