"""What an operator's calls return. Times are Unix seconds."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Purged:
    """What a purge erased, or what a dry run would."""

    messages: int
    sends: int
    fragments: int
    """Differing copies and other senders' edits, of messages that are kept."""
    in_flight: tuple[int, ...]
    """Sends that were left, because an attempt is under way. Purge again once it has ended."""
    scrubbed: bool
    """Whether the database's own files are now free of the content."""
    backups: tuple[Path, ...]
    """Automatic backups, which a purge does not change."""
