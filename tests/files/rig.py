from threading import Event

import pytest

import botpost
from botpost.testing import ScriptedProvider

DATA = b"a,b\n1,2\n"


class FileProvider(ScriptedProvider):
    """Clear `flowing` to stall a download after its first chunk."""

    def __init__(self):
        can = botpost.Capabilities(files="supported", send_files="supported")
        super().__init__("acme", self_id="U_ADA", capabilities=can)
        self.files["F_SECRET"] = DATA
        self.started, self.flowing, self.closed = Event(), Event(), Event()
        self.flowing.set()
        self.uploaded = []

    def download(self, route, file):
        try:
            for chunk in super().download(route, file):
                yield chunk
                self.started.set()
                self.flowing.wait()
        finally:
            self.closed.set()

    def prepare(self, outgoing):
        if outgoing.file:
            self.uploaded.append((outgoing.file.name, outgoing.file.path.read_bytes()))
        return super().prepare(outgoing)


def ask(post, name="a.csv", *, id="m1", holder=None, conversation="c1"):
    """Deliver a direct message with a file. Returns its turn, and the file's opaque id."""
    file = botpost.File(id="F_SECRET", key="KEY_SECRET", name=name, message=holder)
    fields = {"conversation": conversation, "id": id, "sender": "u1", "reply_to": holder}
    post.account("acme").ingest(botpost.Message(**fields, direct=True, files=[file]))
    turn = post.claim()
    return turn, turn.messages[-1].files[0].id


def refused(code):
    return pytest.raises(botpost.Refused, match=f"^{code}:")


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())
