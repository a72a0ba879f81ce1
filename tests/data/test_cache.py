import os
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.core.progress import SILENT
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.cache import open_cache, require_disk_space
from amsf_ray.data.catalog import read_entries, write_entries
from amsf_ray.data.dataset import prepare_study
from amsf_ray.data.domain_tables import read_study
from amsf_ray.data.file_digests import FileStat, compute_file_digests
from amsf_ray.data.shards import read_samples
from amsf_ray.imaging.registry import load_image
from amsf_ray.study.loader import load_study
from tests.data.studies import TaskRecorder, read_training_samples


def count_decoded_images(builder):
    return sum(
        int(note.split()[1]) for note in builder.recorder.notes if note.startswith("Reading")
    )


def test_prepare_study_runs_no_task_when_repeated_even_with_an_unusable_row(builder):
    (builder.directory / "tile0.png").write_bytes(b"not a picture")
    first = builder.prepare()
    assert builder.prepare() == first
    assert builder.recorder.map_call_count == 0


def test_prepare_study_decodes_only_an_added_patient(builder):
    builder.prepare()
    builder.add_patient("t4", builder.write_picture("new"))
    builder.prepare()
    assert count_decoded_images(builder) == 1


def test_prepare_study_decodes_nothing_after_the_study_is_moved(builder):
    first = builder.prepare()
    builder.directory = builder.directory.rename(builder.directory.with_name("elsewhere"))
    assert builder.prepare().fingerprints == first.fingerprints
    assert builder.recorder.map_call_count == 0


def test_prepare_study_decodes_only_the_kind_whose_setting_changed(builder):
    builder.add_patient("t4", builder.write_series("ct"))
    builder.prepare()
    builder.prepare("target.slides.max_tiles=7")
    assert builder.recorder.map_call_count == 0
    builder.prepare("target.ct.margin_mm=3")
    assert count_decoded_images(builder) == 1


def test_prepare_study_detects_a_change_with_equal_size_and_mtime(builder, tmp_path):
    file, cache = builder.directory / "t0a.png", open_cache(builder.cache)
    before = builder.prepare()
    file_stat = FileStat.from_path(file)
    write_entries(
        cache / "files",
        {file_stat.key: compute_file_digests([file_stat], cache, map, SILENT)[file_stat]},
    )
    time.sleep(0.02)
    builder.write_picture("t0a", seed_name="other")
    os.utime(file, ns=(file_stat.mtime_ns, file_stat.mtime_ns))
    assert FileStat.from_path(file)._replace(ctime_ns=file_stat.ctime_ns) == file_stat
    assert builder.prepare().fingerprints["target"] != before.fingerprints["target"]
    assert count_decoded_images(builder) == 1


def test_compute_file_digests_caches_only_files_older_than_the_timestamp_resolution(tmp_path):
    cache, file = StoragePath.parse(tmp_path / "cache"), tmp_path / "slide"
    file.write_bytes(b"pixels")
    recent_stat = FileStat.from_path(file)
    old_stat = recent_stat._replace(ctime_ns=recent_stat.ctime_ns - 10**10)
    first = compute_file_digests([recent_stat, old_stat], cache, map, SILENT)
    file.write_bytes(b"others")
    second = compute_file_digests([recent_stat, old_stat], cache, map, SILENT)
    assert second[old_stat] == first[old_stat] == first[recent_stat] != second[recent_stat]


def test_prepare_study_reports_the_node_when_an_image_is_not_visible(builder, tmp_path_factory):
    study, moved_file = (
        load_study(builder.write_study()),
        tmp_path_factory.mktemp("away") / "picture",
    )
    picture = read_study(study).domains[1].rows[0].source.image

    def map_without_file(function, tasks):
        picture.rename(moved_file)
        return map(function, tasks)

    with pytest.raises(InputError, match=r"The node .* cannot see this file") as raised:
        prepare_study(study, cache=builder.cache, map_function=map_without_file)
    assert [(problem.file, problem.row) for problem in raised.value.problems] == [
        (str(picture), None)
    ]


def test_prepare_study_does_not_cache_a_file_modified_after_hashing(builder):
    def map_after_modifying(function, tasks):
        time.sleep(0.02)
        builder.write_picture("t0a", seed_name="other")
        return map(function, tasks)

    with pytest.raises(InputError, match="changed while"):
        prepare_study(
            load_study(builder.write_study()), cache=builder.cache, map_function=map_after_modifying
        )
    builder.write_picture("t0a")
    resumed = builder.prepare()
    shutil.rmtree(builder.cache.path)
    assert resumed.fingerprints == builder.prepare().fingerprints


def test_prepare_study_resumes_after_an_interrupt(builder):
    for number in range(3):
        builder.add_patient(f"t{4 + number}", builder.write_series(f"ct{number}"))

    def map_with_interrupt(function, tasks):
        yield from map(function, tasks[:2])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare_study(
            load_study(builder.write_study()), cache=builder.cache, map_function=map_with_interrupt
        )
    builder.prepare()
    assert builder.recorder.task_counts["Reading"] == 2  # the third series, and all the pictures


def test_prepare_study_shares_a_cache_between_concurrent_calls(builder):
    study = load_study(builder.write_study())
    with ThreadPoolExecutor(3) as threads:
        futures = [
            threads.submit(prepare_study, study, cache=builder.cache, map_function=map)
            for _ in range(3)
        ]
    first, *others = (read_training_samples(future.result()) for future in futures)
    assert others == [first, first]


@pytest.mark.parametrize("subdirectory", ["packs", "readings"])
def test_prepare_study_rebuilds_a_truncated_cache_file(builder, subdirectory):
    before = read_training_samples(builder.prepare())
    cache = Path(open_cache(builder.cache).path)
    shutil.rmtree(cache / "shards")
    for file in (cache / subdirectory).iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert read_training_samples(builder.prepare()) == before


def test_open_cache_restricts_only_its_subdirectory(builder):
    parent = Path(builder.cache.path)
    parent.mkdir()
    parent.chmod(0o755)
    builder.prepare()
    (subdirectory,) = parent.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (parent, subdirectory)] == [0o755, 0o700]
    assert sum(file.is_file() for file in subdirectory.rglob("*")) < 8  # for 36 pictures


def test_require_disk_space_refuses_more_than_is_free(tmp_path):
    with pytest.raises(LimitError, match="GB free"):
        require_disk_space(StoragePath.parse(tmp_path), 10**18)


def test_prepare_study_refuses_a_cache_that_workers_do_not_share(builder):
    def map_with_private_cache(function, tasks):
        yield from map(function, tasks)
        (open_cache(builder.cache) / "readings").remove()

    with pytest.raises(InputError, match="every node shares"):
        prepare_study(
            load_study(builder.write_study()),
            cache=builder.cache,
            map_function=map_with_private_cache,
        )


def test_read_entries_finds_keys_in_many_files(tmp_path):
    for start in range(0, 50, 5):
        write_entries(
            StoragePath.parse(tmp_path), {str(n): f"value {n}" for n in range(start, start + 5)}
        )
    keys = {str(n) for n in range(0, 70, 7)}
    entries = dict(read_entries(StoragePath.parse(tmp_path), keys))
    assert entries == {key: f"value {key}" for key in keys if int(key) < 50}


def test_prepare_study_tiles_a_large_slide_by_region_with_equal_results(builder):
    builder.settings["target"] = {"slides": {"tile_um": 32, "tile_px": 32, "max_tiles": 600}}
    builder.add_patient("t9", builder.write_slide("large", size_px=1100))
    study, recorder = load_study(builder.write_study()), TaskRecorder()
    prepared = prepare_study(
        study, cache=builder.cache, map_function=recorder.map_tasks, progress=recorder
    )
    assert recorder.task_counts["Tiling"] == 2
    source = read_study(study).domains[0].rows[-1].source
    expected = load_image(source, ct=study.target.ct, slides=study.target.slides)
    assert (
        read_samples(prepared.target_directory, prepared.patients[-1].positions) == expected.samples
    )
