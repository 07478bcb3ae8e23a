"""A clock that moves only when told to."""

START = 1_700_000_000


class VirtualClock:
    """Pass it to `botpost.open` as `clock`."""

    def __init__(self, now: float = START) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += seconds
