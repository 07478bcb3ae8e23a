"""The tests of files, but for those that rest on the path of a SQLite store."""

import inspect

import pytest
from tests.files import test_acquisition, test_workspace
from tests.files.conftest import provider, workspace  # noqa: F401

pytestmark = [pytest.mark.postgres, pytest.mark.usefixtures("vault", "acme", "workspace")]

globals().update(
    (name, test)
    for module in (test_acquisition, test_workspace)
    for name, test in vars(module).items()
    if name.startswith("test_")
    if not any(
        word in inspect.getsource(test) for word in ("bot.db", "download_elsewhere", "in the way")
    )
)


@pytest.fixture
def vault(post, tmp_path):
    post.keep_files(tmp_path / "shared")
    return tmp_path / "shared"
