import os
from pathlib import Path

import pytest
from hypothesis import settings

from amsf_ray.distributed.cluster import Cluster

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests see this machine's GPUs")


def pytest_configure(config):
    if not config.getoption("--gpu"):  # most tests need two workers, and a CPU's exact results
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if config.getoption("numprocesses", None):  # inherited by the workers, one for each core
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With pytest-xdist, one worker runs a whole file, and one runs every test that needs Ray."""
    for item in items:
        group = (
            "ray" if "cluster" in item.fixturenames else f"{item.path.parent.name}-{item.path.stem}"
        )
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def real_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return directory


@pytest.fixture(scope="session", autouse=True)
def user_directories(tmp_path_factory):
    """Keep the cache and MLflow's database out of the user's home."""
    directory = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AMSF_CACHE", str(directory / "cache"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory}/mlflow.db")
        yield


@pytest.fixture(scope="session")
def cluster(user_directories):
    """The Ray of a test session. Commands called in this process reuse it."""
    with Cluster() as session_cluster:
        session_cluster.start()
        yield session_cluster
