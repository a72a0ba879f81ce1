import pytest

from amsf_ray.inference.model import Model
from tests.serving.models import create_tiny_model


@pytest.fixture(scope="package")
def model() -> Model:
    return create_tiny_model()
