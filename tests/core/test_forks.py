from tests.core import forking


def test_a_fork_after_open_loses_nothing_and_hangs_nobody(path):
    forking.check(path)
