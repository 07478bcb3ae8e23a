"""A whole adapter and its platform, in memory. The platform's payloads are botpost's own events."""

from contextlib import contextmanager
from itertools import count

from botpost import Capabilities, Edit, File, Message, Provider, Refused, Retraction
from botpost.events import CutOff
from botpost.provider import (
    Accepted,
    Identity,
    NotSent,
    Page,
    ProviderError,
    Rejected,
    TextLimit,
    Unknown,
)
from botpost.testing.contract import Platform, Posted, Sample

TOKEN = "t0ken-of-the-toy"
OUTCOMES = {
    "throttle": NotSent("slow down"),
    "refuse": Rejected("no"),
    "server-error": Unknown("500"),
    "lose-answer": Unknown("hung up"),
}


class Toy(Provider):
    name = "toy"
    limit = TextLimit(size=120, unit="utf-8")
    decoder = 2

    def __init__(self, chat):
        self.chat = chat

    def identify(self):
        reads = dict.fromkeys(("fetch", "history", "files", "send_files"), "supported")
        can = Capabilities(text=self.limit, **reads)
        return Identity(
            self_id="me", fingerprint="toy", order="version", capabilities=can, decoder=self.decoder
        )

    def attach(self, intake):
        self.intake = intake

    def read(self, event):
        """Add the part that the platform keeps beside the text."""
        kind, text = self.chat.parts.get(getattr(event, "id", None), ("preview", ""))
        if kind == "preview":
            return event
        part = text if kind == "forward" else f"[unreadable: {kind}]"
        return event.model_copy(update={"text": f"{event.text}\n{part}"})

    def decode(self, event):
        return self.read(event)

    def webhook(self, event):
        try:
            self.intake.ingest_many([self.decode(event)])
        except Refused:
            return False
        return True

    def send(self, outgoing, prepared=None):
        return self.chat.post(outgoing, plain=True)

    def fetch(self, route):
        if route.message in self.chat.hidden:
            raise ProviderError("forbidden", permanent=True)
        return [self.read(self.chat.messages[route.message])]

    def history(self, route, cursor, limit):
        return Page([*map(self.read, self.chat.messages.values())])

    def download(self, route, file):
        yield self.chat.file


class ToyChat(Platform):
    secrets = (TOKEN,)

    def __init__(self, adapter):
        self.adapter, self.ids = adapter, map(str, count())
        self.messages, self.waiting, self.posts, self.faults = {}, [], [], []
        self.parts, self.hidden, self.muted, self.redirects = {}, set(), False, False

    def provider(self):
        return self.adapter(self)

    def chat(self, text, sender="ann", **fields):
        id = next(self.ids)
        self.messages[id] = Message(conversation="c", id=id, sender=sender, text=text, **fields)
        if not self.muted:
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
        if len(outgoing.text.encode()) > 120:
            return Rejected("too long")
        if fault not in (None, "lose-answer"):
            return OUTCOMES[fault]
        pings = self.ping in outgoing.text and not plain
        file = outgoing.file and outgoing.file.path.read_bytes()
        self.mentioned = outgoing.mentions
        self.posts.append(Posted(outgoing.text, outgoing.route.message, pings, file))
        id = self.chat(outgoing.text, "me", reply_to=outgoing.route.message)
        return OUTCOMES[fault] if fault else Accepted(id)

    def posted(self):
        return self.posts

    def attach(self, id, kind, text):
        self.parts[id] = kind, text
        return id

    def say_in_thread(self, text):
        return self.say(text, thread=self.chat("a root"))

    def hide(self, id):
        self.hidden.add(id)

    def say_rich(self):
        id = self.attach(self.say("see"), "forward", "the figures")
        return {"forward": Sample(id, ["see", "the figures"])}

    def say_unreadable(self):
        return self.attach(self.say("see"), "hologram", "")

    def unfurl(self, id):
        self.edit(self.attach(id, "preview", "A page"), self.messages[id].text)

    def ask_about_a_file(self):
        parent = self.chat("", files=[File(id="f", name="a")])
        quoted = File(id="f", name="a", message=parent)
        return parent, self.say("sum", reply_to=parent, files=[quoted])

    def earlier_provider(self):
        return type("Earlier", (Toy,), {"decoder": 1, "read": lambda self, event: event})(self)

    def say_through_app(self, text):
        return self.say(text)

    def say_as_bot(self, text):
        return self.say(text, sender="robot", from_bot=True)

    def mention_each_way(self):
        return {"tag": self.say("hi"), "direct": self.chat("hi", direct=True)}

    def name_without_addressing(self):
        return {"code": self.chat("`@me`")}

    def notified(self):
        return self.mentioned

    def disruptions(self):
        @contextmanager
        def muted():
            self.muted = True
            self.waiting.append(CutOff(code="muted", advice="Unmute the app."))
            yield
            self.muted = False

        return {"muted": muted()}

    def refusals(self):
        @contextmanager
        def failing(fault):
            self.fail_next_send(fault)
            yield

        return {"E1": failing("refuse"), "E2": failing("throttle")}

    def say_with_slow_lookup(self, text):
        return self.say(text, reply_to="unknown")

    def redirect_next_download(self):
        self.redirects = True

    def copy_code(self):
        return "".join(post.text for post in self.posts).split("```")[1].removeprefix("python")
