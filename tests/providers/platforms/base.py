"""What the contract's platforms share, over any loopback server."""

from types import SimpleNamespace

from tests.providers.loopback import DROP, REDIRECT, Answer

from botpost.events import Message
from botpost.testing.contract import Platform


def fenced(text):
    return text.split("```")[1].removeprefix("python")


def reading_less(intake):
    def ingest_many(events, **options):
        less = [
            e.model_copy(update={"text": e.text[:3], "files": ()}) if isinstance(e, Message) else e
            for e in events
        ]
        return intake.ingest_many(less, **options)

    return SimpleNamespace(cursor=intake.cursor, ingest_many=ingest_many)


class Loopback(Platform):
    download_path = None

    def __init__(self, server, **options):
        self.server, self.options = server, options

    def fail_next_send(self, fault):
        faults = {
            "throttle": Answer({}, 429),
            "refuse": self.refusal,
            "server-error": Answer(b"", 500),
            "lose-answer": DROP,
        }
        self.server.fail(self.send_path, faults[fault])

    def refusals(self):
        return {
            code: self.server.failing(self.send_path, answer)
            for code, answer in self.documented().items()
        }

    def earlier_provider(self):
        """Stands for the first release, whose decoder was number 1 and read less."""
        adapter = self.provider()
        identify, attach, listen = adapter.identify, adapter.attach, adapter.listen
        adapter.identify = lambda: identify().model_copy(update={"decoder": 1})
        adapter.attach = lambda intake: attach(reading_less(intake))
        adapter.listen = lambda intake, stop: listen(reading_less(intake), stop)
        return adapter

    def redirect_next_download(self):
        if self.download_path is None:
            super().redirect_next_download()
        self.server.fail(self.download_path, REDIRECT)
