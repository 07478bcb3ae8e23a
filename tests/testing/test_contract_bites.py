"""The contract passes a sound adapter, and fails each of these broken ones."""

import logging
from dataclasses import replace
from itertools import count

import pytest

from botpost import Capabilities, Edit, File, Message, Provider, Refused, Retraction
from botpost.provider import Accepted, Identity, NotSent, Page, Rejected, TextLimit, Unknown
from botpost.testing.contract import Platform, Posted, ProviderContract
from botpost.testing.rig import Rig

TOKEN = "t0ken-of-the-toy"
OUTCOMES = {
    "throttle": NotSent("slow down"),
    "refuse": Rejected("no"),
    "server-error": Unknown("500"),
    "lose-answer": Unknown("hung up"),
}


class Toy(Provider):
    name = "toy"
    limit = TextLimit(size=90, unit="utf-8")

    def __init__(self, chat):
        self.chat = chat

    def identify(self):
        reads = dict.fromkeys(("fetch", "history", "files", "send_files"), "supported")
        can = Capabilities(text=self.limit, **reads)
        return Identity(self_id="me", fingerprint="toy", order="version", capabilities=can)

    def attach(self, intake):
        self.intake = intake

    def decode(self, event):
        return event

    def webhook(self, event):
        try:
            self.intake.ingest_many([self.decode(event)])
        except Refused:
            return False
        return True

    def send(self, outgoing, prepared=None):
        return self.chat.post(outgoing, plain=True)

    def fetch(self, route):
        return [self.chat.messages[route.message]]

    def history(self, route, cursor, limit):
        return Page(list(self.chat.messages.values()))

    def download(self, route, file):
        yield self.chat.file


class ToyChat(Platform):
    secrets = (TOKEN,)

    def __init__(self, adapter):
        self.adapter, self.ids = adapter, map(str, count())
        self.messages, self.waiting, self.posts, self.faults = {}, [], [], []

    def provider(self):
        return self.adapter(self)

    def chat(self, text, sender="ann", **fields):
        id = next(self.ids)
        self.messages[id] = Message(conversation="c", id=id, sender=sender, text=text, **fields)
        self.repeat(id)
        return id

    def say(self, text, **fields):
        return self.chat(text, mentions=["me"], **fields)

    def share(self, name, content):
        self.file = content
        return self.say("see", files=[File(id="f", name=name)])

    def repeat(self, id):
        self.waiting.append(self.messages[id])

    def edit(self, id, text):
        self.messages[id] = self.messages[id].model_copy(update={"text": text, "version": 1})
        fields = {"sender": "ann", "mentions": ["me"], "version": 1}
        self.waiting.append(Edit(conversation="c", id=id, text=text, **fields))

    def retract(self, id):
        self.waiting.append(Retraction(conversation="c", id=id))

    def deliver(self, provider):
        self.waiting = [event for event in self.waiting if not provider.webhook(event)]

    def fail_next_send(self, fault):
        self.faults.append(fault)

    def post(self, outgoing, *, plain):
        fault = self.faults.pop() if self.faults else None
        if len(outgoing.text.encode()) > 90:
            return Rejected("too long")
        if fault not in (None, "lose-answer"):
            return OUTCOMES[fault]
        pings = self.ping in outgoing.text and not plain
        file = outgoing.file and outgoing.file.path.read_bytes()
        self.posts.append(Posted(outgoing.text, outgoing.route.message, pings, file))
        id = self.chat(outgoing.text, "me", reply_to=outgoing.route.message)
        return OUTCOMES[fault] if fault else Accepted(id)

    def posted(self):
        return self.posts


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


# What is broken, words from the name of the test that must notice, and from its complaint.
BROKEN = [
    (decoding(lambda e: {"text": e.text.replace("<", "&lt;")}), "answered_once", "as written"),
    (decoding(own_as_other), "answered_once", "must hold"),
    ({"send": unrouted}, "answered_once", "answer its source"),
    (decoding(lambda e: {"direct": True}), "other_talk", "must hold"),
    (decoding(lambda e: {"id": e.id * 2}), "redelivery", "must reach the store"),
    ({"webhook": lambda self, e: Toy.webhook(self, e) or True}, "acknowledged", "must reach"),
    ({"identify": changing_identity}, "restart", "identity"),
    ({"send": lambda self, o, p=None: self.chat.post(o, plain=False)}, "pings", "stay text"),
    ({"limit": TextLimit(size=90)}, "long_text", "declared limit"),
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
]
TESTS = [name for name in vars(ProviderContract) if name.startswith("test_")]


def named(words):
    [name] = [name for name in TESTS if words in name]
    return name


@pytest.mark.parametrize(("flaw", "test", "complaint"), BROKEN, ids=[row[1] for row in BROKEN])
def test_a_broken_adapter_fails(flaw, test, complaint, tmp_path, caplog):
    rig = Rig(ToyChat(type("Broken", (Toy,), flaw)), tmp_path / "bot.db", patience_seconds=0.05)
    rig.start()
    try:
        with pytest.raises(pytest.fail.Exception, match=complaint):
            getattr(ProviderContract(), named(test))(rig, *[caplog] * (test == "secret"))
    finally:
        rig.stop()


def test_each_promise_has_a_broken_adapter():
    assert {named(test) for _, test, _ in BROKEN} == set(TESTS)
