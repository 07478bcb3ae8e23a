"""`race` times entrants in interleaved rounds, and `report` adds a row to the closing table."""

from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import pytest
from benchmarks import figures, stores
from benchmarks.racing import Result, Runner

_FIGURES = pytest.StashKey[list]()
_QUICK_DIVISOR = 10


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="few rounds, and small stores")
    parser.addoption("--page", type=Path, help="write the figures and their plot into this page")


def pytest_configure(config):
    config.stash[_FIGURES] = []
    if config.option.page and (config.option.quick or config.option.keyword):
        raise pytest.UsageError("--page takes a whole run: leave out --quick and -k")


@pytest.fixture(scope="session")
def quick(pytestconfig):
    return pytestconfig.option.quick


@pytest.fixture(scope="session")
def sizes(quick):
    """The small and the large store, in messages."""
    return (5_000, 20_000) if quick else (10_000, 1_000_000)


@pytest.fixture(scope="session")
def large_store(sizes, tmp_path_factory):
    """Shared, because no case adds much to it."""
    path = stores.copy(sizes[1], tmp_path_factory.mktemp("large") / "large.db")
    yield path
    path.unlink()


@pytest.fixture
def grown(sizes, large_store, tmp_path):
    """The path of each store, by size."""
    return {sizes[0]: stores.copy(sizes[0], tmp_path / "small.db"), sizes[1]: large_store}


@pytest.fixture
def report(pytestconfig, benchmark):
    def add(figure):
        pytestconfig.stash[_FIGURES].append(figure)
        benchmark.extra_info.setdefault("figures", []).append(figure.cells())

    return add


@pytest.fixture
def race(benchmark, quick):
    """Returns a `Result` for each entrant. pytest-benchmark's own row times the first one."""

    def run(entrants, *, count, rounds=11, runner=Runner):
        if quick:
            count, rounds = count if count < 100 else max(count // _QUICK_DIVISOR, 64), 3
        results, random = [Result(name) for name in entrants], Random(0)
        with ExitStack() as stack:
            runners = [stack.enter_context(closing(runner(e))) for e in entrants.values()]
            for each in runners:  # untimed, so that each WAL file has stopped growing
                each.prepare(count)
                each.run()

            def rivals():
                for index in random.sample(range(1, len(runners)), len(runners) - 1):
                    runners[index].prepare(count)
                    results[index].laps.append(runners[index].run())
                runners[0].prepare(count)

            def first():
                results[0].laps.append(runners[0].run())

            benchmark.pedantic(first, setup=rivals, rounds=rounds)
        benchmark.extra_info["operations_a_round"] = count
        return results

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if not (found := config.stash[_FIGURES]):
        return
    about = figures.machine(config._tmp_path_factory.getbasetemp())
    quick = " (quick: these show only that the cases run)" * config.option.quick
    terminalreporter.section(f"ratios and targets{quick}")
    terminalreporter.write_line("\n".join([*figures.table(found), about]))
    if config.option.page and exitstatus == pytest.ExitCode.OK:
        figures.publish(found, about, config.option.page)
        terminalreporter.write_line(f"Wrote {config.option.page} and its plot.")
