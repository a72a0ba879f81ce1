import pytest

from tests.data.studies import StudyBuilder


@pytest.fixture
def builder(tmp_path):
    return StudyBuilder(tmp_path / "study")
