"""The Hypothesis state machine, and a campaign of its runs.

Hypothesis chooses an episode's profile, its words, and who moves next. Each choice is a seed for
a few steps, because drawing every field would cost more than playing the step. For the same
reason a failure is shrunk as a scenario, where dropping a step leaves the others as they were.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from botpost.conformance.fuzz.episode import Episode, Failure, Stores, shrink, sqlite_store
from botpost.conformance.fuzz.generator import Generator, Line
from botpost.conformance.fuzz.moves import MOVES
from botpost.policy import Policy
from botpost.statemachines.compiler import Spec, default_spec

_SEEDS = st.integers(0, 2**64)
_STEPS_A_RULE = 12
_SETTINGS = settings(
    max_examples=10,
    stateful_step_count=6,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


@dataclass
class Campaign:
    """What the episodes share, and what they have done so far."""

    seed: int = 0
    policy: Policy | None = None
    """Without one, each episode has numbers of its own."""
    stores: Stores = sqlite_store
    spec: Spec = field(default_factory=default_spec)
    on_episode: Callable[[Episode], object] | None = None

    episodes: int = 0
    steps: int = 0
    seconds: float = 0
    fired: Counter[str] = field(default_factory=Counter)
    """In how many episodes each rule fired."""
    failure: Failure | None = None

    @property
    def rules(self) -> list[str]:
        """Those that the spec does not call impossible."""
        return [name for name, each in self.spec.rules.items() if not each.never]

    @property
    def unfired(self) -> list[str]:
        return [name for name in self.rules if name not in self.fired]

    def run(self, seconds: float = float("inf"), episodes: float = float("inf")) -> "Campaign":
        """Play episodes, ten at a time, until either limit is reached. Raises `Failure`."""
        started = time.perf_counter() - self.seconds
        try:
            while self.seconds < seconds and self.episodes < episodes:
                seeded = seed(f"{self.seed} {self.episodes}")(self.machine())
                run_state_machine_as_test(seeded, settings=_SETTINGS)
                self.seconds = time.perf_counter() - started
        finally:
            self.seconds = time.perf_counter() - started
        return self

    def machine(self) -> type["Machine"]:
        bound: type[Machine] = type("Machine", (Machine,), {"campaign": self})
        bound.TestCase.settings = _SETTINGS
        return bound


class Machine(RuleBasedStateMachine):
    campaign: Campaign

    def __init__(self) -> None:
        super().__init__()
        self.episode = Episode(self.campaign.stores, self.campaign.spec)
        self.generator: Generator | None = None

    def _play(self, lines: Iterable[Line]) -> None:
        campaign = self.campaign
        try:
            self.episode.play(lines)
        except Failure as failure:  # Hypothesis plays a failing example twice
            self.generator = None
            campaign.failure = campaign.failure or shrink(failure, campaign.stores, campaign.spec)
            raise campaign.failure from None

    @initialize(profile=_SEEDS, words=st.lists(st.text(max_size=30), max_size=3))
    def declared(self, profile: int, words: list[str]) -> None:
        campaign, world = self.campaign, self.episode.judge.oracle.world
        # Hypothesis likes to repeat a value, and a repeated episode would teach nothing.
        self.generator = Generator(world, (campaign.seed, campaign.episodes, profile), words)
        own = campaign.policy.model_dump(exclude_defaults=True) if campaign.policy else None
        self._play(self.generator.opening(own))

    @rule(family=st.sampled_from(sorted(MOVES)), choices=_SEEDS)
    def move(self, family: str, choices: int) -> None:
        assert self.generator
        generator, enough = self.generator, len(self.episode.lines) + _STEPS_A_RULE
        generator.random.seed(generator.random.getrandbits(64) ^ choices)
        self._play(generator.play(family))
        for _ in range(_STEPS_A_RULE):
            if len(self.episode.lines) < enough:
                self._play(generator.play())

    def teardown(self) -> None:
        campaign, episode = self.campaign, self.episode
        try:
            if self.generator:
                self._play([{"do": "drain"}])
                campaign.episodes += 1
                campaign.steps += episode.judge.steps
                campaign.fired.update({name for name, _ in episode.fired})
                if campaign.on_episode:
                    campaign.on_episode(episode)
        finally:
            episode.close()
