"""Study files written from YAML text, for the tests of the study loader."""

import pytest

from amsf_ray.core.errors import InputError
from amsf_ray.study.loader import load_study

TARGET = "target: {manifest: t.csv, positive: GC, negative: PGL}\n"
SOURCES = "sources:\n  lung: {manifest: l.csv, positive: LUAD, negative: LUSC}\n"


def load_study_text(directory, text, overrides=()):
    """Write `text`, a string or bytes, to `directory`/study.yaml, and load it with `overrides`."""
    study_file = directory / "study.yaml"
    study_file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_study(study_file, overrides)


def list_problems(directory, text, overrides=()):
    """Return the problems of the `InputError` that `load_study_text` must raise."""
    with pytest.raises(InputError) as exc_info:
        load_study_text(directory, text, overrides)
    return exc_info.value.problems
