import resource
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.core.errors import InputError
from amsf_ray.core.ownership import FileRecord
from amsf_ray.core.storage import StoragePath

ACTIONS = st.tuples(st.sampled_from(["user", "write", "remove"]), st.sampled_from("ab"))


@given(st.lists(ACTIONS, max_size=12))
def test_tracked_path_never_replaces_or_deletes_a_user_file(actions):
    with tempfile.TemporaryDirectory() as root:
        directory, expected = FileRecord(StoragePath.parse(root)).directory / "tables", {}
        Path(directory.path).mkdir()
        for index, (action, name) in enumerate(actions):
            if action == "user":
                expected[name] = f"user {index}"
                Path(directory.path, name).write_text(expected[name])
            elif action == "remove":
                directory.remove()
                expected = {key: text for key, text in expected.items() if "user" in text}
            elif "user" in expected.get(name, ""):
                with pytest.raises(InputError):
                    (directory / name).write_text("amsf")
            else:
                expected[name] = f"amsf {index}"
                (directory / name).write_text(expected[name])
            actual = {file.name: file.read_text() for file in Path(directory.path).iterdir()}
            assert actual == expected


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_write_file_resumes_after_failing_between_the_record_and_the_file(tmp_path):
    record = FileRecord(StoragePath.parse(tmp_path))
    record.write_file("table.csv", b"first")
    recorded = (tmp_path / record.file_name).read_bytes()
    with pytest.raises(OSError), limit_file_size(1000):
        record.write_file("table.csv", bytes(2000))
    assert (tmp_path / record.file_name).read_bytes() != recorded
    assert (tmp_path / "table.csv").read_bytes() == b"first"
    record.write_file("table.csv", b"third")
    assert (tmp_path / "table.csv").read_bytes() == b"third"


@pytest.mark.parametrize("directory", ["absent/..", "link/../absent/../.."])
def test_write_file_refuses_a_user_file_behind_an_absent_directory(tmp_path, directory):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a/b")
    (tmp_path / "manifest.csv").write_text("image")
    record = FileRecord(StoragePath.parse(tmp_path / directory))
    with pytest.raises(InputError, match="no record of writing"):
        record.write_file("manifest.csv", b"probability")
    assert (tmp_path / "manifest.csv").read_text() == "image"
