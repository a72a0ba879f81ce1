import pytest

from tests.serving.models import create_tiny_model
from tests.serving.servers import run_service


@pytest.fixture(scope="package")
def model():
    return create_tiny_model(series="venous")


@pytest.fixture(scope="package")
def other_model():
    """A model whose CT settings produce different crops from the same files."""
    return create_tiny_model(1, ct={"window": [0, 800], "margin_mm": 15})


@pytest.fixture(scope="package")
def shared_server(model, tmp_path_factory):
    with run_service(model, tmp_path_factory.mktemp("uploads")) as server:
        yield server
