import pytest
from tests.files.rig import FileProvider


@pytest.fixture
def provider():
    provider = FileProvider()
    yield provider
    provider.flowing.set()


@pytest.fixture
def workspace(post, tmp_path):
    post.grant_workspace("ada", tmp_path / "work", write=True)
    return tmp_path / "work"


@pytest.fixture
def vault(tmp_path):
    return tmp_path / "bot.db.files"
