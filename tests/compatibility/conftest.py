import shutil
import tarfile
from pathlib import Path

import pytest

from amsf_ray.data.dataset import prepare_study
from amsf_ray.study.loader import load_study


@pytest.fixture(scope="session")
def extracted_release(user_directories, tmp_path_factory):
    """The synthetic outputs of 0.1.0, as `write_fixtures.py` wrote them."""
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).with_name("amsf-0.1.0.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def study(extracted_release):
    """Its images are cached, so that a command on a finished directory needs no Ray."""
    file = extracted_release / "pictures/study.yaml"
    prepare_study(load_study(file), cache=None, map_function=map)
    return file


@pytest.fixture
def release(extracted_release, tmp_path):
    """A copy that a test may modify."""
    return shutil.copytree(extracted_release, tmp_path / "release")
