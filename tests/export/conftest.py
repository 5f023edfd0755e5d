import shutil

import pytest

from tests.export.samples import make_dataset


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The dataset of `samples.EPISODES`. Tests share it, so they must not change it."""
    return make_dataset(tmp_path_factory.mktemp("export") / "source")


@pytest.fixture
def own_source(source, tmp_path):
    return shutil.copytree(source, tmp_path / "source")
