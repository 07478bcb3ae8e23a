import pytest
from tests.test_scenarios import SCENARIOS, check

pytestmark = pytest.mark.postgres


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario_holds(path, url):
    check(path, url)
