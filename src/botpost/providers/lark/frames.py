"""The protobuf frames of Lark's long connection, and the joining of an event's parts."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from botpost.provider import MAX_PAYLOAD_BYTES

CONTROL, DATA = 0, 1
_MAX_PARTS = 4096
_MAX_UNFINISHED = 64


def _frame_class() -> Any:
    """Described here rather than generated, so that no one version of protobuf is required."""
    field = descriptor_pb2.FieldDescriptorProto
    required, optional = field.LABEL_REQUIRED, field.LABEL_OPTIONAL
    layout = {
        "Header": [("key", field.TYPE_STRING, required), ("value", field.TYPE_STRING, required)],
        "Frame": [
            ("seq_id", field.TYPE_UINT64, required),
            ("log_id", field.TYPE_UINT64, required),
            ("service", field.TYPE_INT32, required),
            ("method", field.TYPE_INT32, required),
            ("headers", field.TYPE_MESSAGE, field.LABEL_REPEATED),
            ("payload_encoding", field.TYPE_STRING, optional),
            ("payload_type", field.TYPE_STRING, optional),
            ("payload", field.TYPE_BYTES, optional),
            ("log_id_new", field.TYPE_STRING, optional),
        ],
    }
    file = descriptor_pb2.FileDescriptorProto(name="lark.proto")
    for message, fields in layout.items():
        described = file.message_type.add(name=message)
        for number, (name, kind, label) in enumerate(fields, start=1):
            added = described.field.add(name=name, number=number, type=kind, label=label)
            if kind == field.TYPE_MESSAGE:
                added.type_name = ".Header"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Frame"))


Frame = _frame_class()


def headers(frame: Any) -> dict[str, str]:
    return {header.key: header.value for header in frame.headers}


def ping(service: int) -> bytes:
    frame = Frame(seq_id=0, log_id=0, service=service, method=CONTROL)
    frame.headers.add(key="type", value="ping")
    return bytes(frame.SerializeToString())


def answer(frame: Any, code: int) -> bytes:
    """The frame, sent back with a status in place of its event."""
    frame.payload = b'{"code":%d}' % code
    return bytes(frame.SerializePartialToString())


class Parts:
    """Joins events that arrive in several frames, in bounded memory."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, int], dict[int, bytes]] = {}
        self._bytes = 0

    def add(self, frame: Any) -> bytes | None:
        """The whole payload, once its last part is here. Raises `ValueError` past a limit."""
        named = headers(frame)
        total, index = int(named.get("sum", 1)), int(named.get("seq", 0))
        if total <= 1:
            return bytes(frame.payload)
        if not 0 <= index < total <= _MAX_PARTS:
            raise ValueError("a part is out of range")
        event = (named.get("message_id", ""), total)
        parts = self._unfinished.setdefault(event, {})
        self._bytes += len(frame.payload) - len(parts.get(index, b""))
        parts[index] = frame.payload
        # Lark sends again whatever is not acknowledged, so the oldest can be forgotten.
        while self._bytes > MAX_PAYLOAD_BYTES or len(self._unfinished) > _MAX_UNFINISHED:
            oldest = next(iter(self._unfinished))
            self._take(oldest)
            if oldest == event:
                raise ValueError("an event is too large")
        if len(parts) < total:
            return None
        return b"".join(part for _, part in sorted(self._take(event).items()))

    def _take(self, event: tuple[str, int]) -> dict[int, bytes]:
        parts = self._unfinished.pop(event)
        self._bytes -= sum(map(len, parts.values()))
        return parts
