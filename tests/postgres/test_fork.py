import pytest
from tests.core import forking

pytestmark = pytest.mark.postgres


def test_a_fork_after_open_leaves_the_parents_connections_alone(url):
    forking.check(url)
