import logging
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from tests.operations.every_state import Script, populate

from botpost import telemetry


@pytest.fixture
def measured():
    """Instruments a store, and gives the function that collects its points by name."""
    reader = InMemoryMetricReader()

    def collect():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {
            metric.name: {(*p.attributes.values(),): p for p in metric.data.data_points}
            for metric in scope.metrics
        }

    return lambda post: (telemetry.instrument(post, MeterProvider([reader])), collect)


def test_metrics_follow_what_happens(stage, measured):
    script = Script(stage)
    script.cast()
    stop, collect = measured(stage.post)
    script.causation()
    script.reply("unknown", "timeout")
    script.reply("pending")
    stage.clock.advance(40)
    script.message("waiting")
    stage.clock.advance(2)

    points = collect()
    commits = points.pop("botpost.commit.duration")[()]
    assert commits.count > 10
    assert commits.min > 0
    values = {name: {k: p.value for k, p in each.items()} for name, each in points.items()}
    assert values.pop("botpost.decisions")["revision.original.first", "accepted"] == 7
    assert values == {
        "botpost.loops.suppressed": {("hop-limit",): 1},
        "botpost.sends": {("pending",): 2, ("in-flight",): 1, ("unknown",): 1},
        "botpost.sends.pending": {("acme",): 1, ("silent",): 0},
        "botpost.sends.unknown": {("acme",): 1, ("silent",): 0},
        "botpost.sends.oldest_age": {("acme",): 42, ("silent",): 0},
        "botpost.inbox.oldest_age": {("acme",): 2, ("silent",): 0},
    }
    stop()
    script.message("unheard")
    assert collect()["botpost.commit.duration"][()].count == commits.count


def test_a_closed_store_leaves_a_gap_and_no_error(post, acme, measured, caplog):
    _, collect = measured(post)
    post.pause()
    post.close()
    assert "botpost.sends.pending" not in collect()
    assert not caplog.records


def test_no_log_line_holds_message_text(stage, caplog):
    caplog.set_level(logging.DEBUG, "botpost")
    populate(stage)
    stage.post.purge(older_than=0)
    assert {"botpost.providers", "botpost.operator"} <= {record.name for record in caplog.records}
    assert "secret" not in caplog.text


def test_a_host_that_wants_no_metrics_imports_none_and_configures_no_logging():
    program = (
        "import botpost, logging, sys;"
        "assert not [name for name in sys.modules if name.startswith('opentelemetry')];"
        "assert not logging.root.handlers"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
