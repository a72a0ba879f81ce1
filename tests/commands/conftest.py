import pytest

import amsf_ray
from tests.studies import write_tiny_study


@pytest.fixture(scope="session")
def study_directory(tmp_path_factory):
    """A tiny study with its `run`, under a path that contains a person's name."""
    directory = tmp_path_factory.mktemp("Jane Planted")
    amsf_ray.train(
        write_tiny_study(directory), directory / "run", executor=amsf_ray.LocalExecutor()
    )
    return directory
