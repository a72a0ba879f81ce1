import numpy as np
import pytest

from amsf_ray.core.storage import StoragePath
from amsf_ray.data.index import DomainContents, ImageRecord, RecordGroup
from amsf_ray.data.prepared_domain import ParquetIndex, write_description, write_index
from amsf_ray.data.screening_samples import index_screening_subjects
from amsf_ray.data.sharding import shard_study
from amsf_ray.pipelines.screening import select_source_samples
from tests.data.studies import get_training_ids


def test_select_source_samples_groups_by_patient_and_ignores_held_out_rows(builder):
    def select_samples():
        prepared = builder.prepare()
        return select_source_samples(
            prepared.select_training_domains(get_training_ids(prepared))[1]
        )

    for number in range(160):
        builder.add_row(
            "tiles", builder.write_picture(f"s{number}"), number % 2, patient=f"s{number % 10}"
        )
    expected = select_samples().groups
    assert len(expected) == 128 and 10 < len(set(expected)) <= 10 + 24  # 24 rows have no patient
    for number in range(40):
        builder.add_row(
            "tiles", builder.write_picture(f"held-out{number}"), number % 2, patient="h0"
        )
    assert select_samples().groups == expected


@pytest.mark.parametrize("has_slide", [False, True])
def test_index_screening_subjects_groups_a_prepared_slides_tiles(builder, tmp_path, has_slide):
    if has_slide:
        builder.add_row("tiles", builder.write_slide("slide"), 1)
        builder.settings["tiles"] = {"slides": {"tile_um": 64, "tile_px": 32}}
    study, directory = builder.prepare().study, StoragePath.parse(tmp_path / "prepared")
    validation, _ = shard_study(
        study, cache=builder.cache, map_function=map, progress=builder.recorder
    )
    source = validation.domains[1]
    write_index(directory, source.index)
    write_description(directory, source.table.config, source.index.contents, source.table.summary)
    subjects = index_screening_subjects(ParquetIndex(directory), [])
    if has_slide:
        assert len(subjects) > len(set(subjects.values())) == 25
        assert subjects == index_screening_subjects(source.index, [])
    else:
        assert subjects == {}


def test_index_screening_subjects_does_not_grow_with_the_source():
    class LargeIndex:
        contents = DomainContents("", [50_000, 50_000], [0, 0], ["picture"])

        def __iter__(self):
            for number in range(100):
                label = number % 2
                positions = (50_000 * label + np.arange(number // 2, 50_000, 50)).tolist()
                yield RecordGroup(None, [ImageRecord(label, "picture", {}, {}, [], [], positions)])

    subjects = index_screening_subjects(LargeIndex(), [])
    assert sorted(subjects) == [*range(64), *range(50_000, 50_064)]
    assert subjects[0] == subjects[50] != subjects[1]
