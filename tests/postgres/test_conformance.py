"""The generated conformance tests. The fuzzer's run is in tests/conformance/test_fuzz.py."""

from contextlib import closing, contextmanager

import pytest
from tests.postgres.server import empty

from botpost.conformance import vectors
from botpost.conformance.stage import Stage
from botpost.statemachines.compiler import default_spec

pytestmark = pytest.mark.postgres


class Stages:
    def __init__(self, url):
        self.url, self.stages = url, 0

    @contextmanager
    def stage(self):
        self.stages += 1
        empty(self.url)
        with closing(Stage(self.url)) as stage:
            yield stage

    def close(self):
        pass


def test_every_rules_scenario_holds(url):
    spec, stages = default_spec(), Stages(url)
    derived = vectors.derive(spec).vectors
    assert vectors.failures(spec, derived.values(), stages) == {}
    assert stages.stages == len(derived) > 0
