"""One download, on a thread of its own, so that its caller can give up on a stalled provider."""

from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from threading import Event, Thread

from botpost.attachments import vault

Chunks = Callable[[], Generator[bytes, None, None]]


class Transfer:
    def __init__(self, chunks: Chunks, path: Path, limit: int) -> None:
        self.size = 0
        """How much has arrived. The chunk that passes the limit is counted, and not written."""
        self.provider_error: Exception | None = None
        self.disk_error: OSError | None = None
        self.ended = Event()
        self._cancelled = False
        self._chunks, self._path, self._limit = chunks, path, limit
        self._file = vault.create(path)
        Thread(target=self._run, name="botpost-download", daemon=True).start()

    def cancel(self) -> None:
        """Nothing more is written. The connection closes at its next chunk or its timeout."""
        self._cancelled = True

    def _received(self) -> Generator[bytes, None, None]:
        try:
            yield from self._chunks()
        except Exception as error:
            self.provider_error = error

    def _run(self) -> None:
        try:
            with self._file, closing(self._received()) as chunks:
                for chunk in chunks:
                    self.size += len(chunk)
                    if self._cancelled or self.size > self._limit:
                        return
                    self._file.write(chunk)
                if not (self._cancelled or self.provider_error):
                    vault.make_durable(self._file, self._path)
        except OSError as error:
            self.disk_error = error
        except BaseException as error:  # whatever ended it, the bytes are not all there
            self.provider_error = RuntimeError(type(error).__name__)
        finally:
            self.ended.set()
