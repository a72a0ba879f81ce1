"""Tests against a SeaweedFS S3 server. `test_nodes.py` also trains on it."""

import pytest
import yaml

import amsf_ray
from amsf_ray.core.errors import InputError
from amsf_ray.core.locking import LEASE_SUFFIX, hold_lease
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.pipelines.output_directory import open_output_directory
from amsf_ray.study.loader import load_study
from amsf_ray.study.provenance import flatten_settings
from tests import processes
from tests.studies import write_tiny_study

pytestmark = pytest.mark.slow


def test_open_writer_keeps_the_previous_object_after_an_interrupt(bucket):
    file = bucket / "a b+ü%20" / "checkpoint"
    file.write_bytes(b"complete")
    with pytest.raises(KeyboardInterrupt), file.open_writer() as stream:
        stream.write(b"partial")
        raise KeyboardInterrupt
    assert (file.read_bytes(), file.parent.list_children()) == (b"complete", [file])
    file.parent.remove()
    assert not file.exists()


def test_prepare_into_a_bucket_preserves_patients_and_settings(bucket, tmp_path):
    (tmp_path / "weights").write_bytes(b"any bytes")
    study_file = write_tiny_study(tmp_path, patients=10)
    overrides = {"network.weights": tmp_path / "weights"}
    study = load_study(study_file, overrides)
    study_uri = amsf_ray.prepare(
        study_file,
        bucket / "prepared",
        overrides=overrides,
        cache=bucket / "cache",
        executor=amsf_ray.LocalExecutor(),
    )
    local = prepare_study(study, cache=StoragePath.parse(tmp_path), map_function=map)
    remote = prepare_study(
        load_study(str(study_uri)), cache=StoragePath.parse(tmp_path), map_function=map
    )
    assert (remote.patients, remote.fingerprints) == (local.patients, local.fingerprints)
    assert flatten_settings(remote.study) == flatten_settings(study)
    assert remote.study.network.weights.startswith("s3://lab/prepared/")


def test_open_output_directory_is_exclusive_until_released(bucket):
    with (
        open_output_directory(bucket / "locked", "train", []),
        pytest.raises(InputError, match="Another amsf command"),
        open_output_directory(bucket / "locked", "train", []),
    ):
        pass
    with open_output_directory(bucket / "locked", "train", []):
        pass


def test_hold_lease_removes_an_expired_lease(bucket):
    (bucket / "expired" / f"killed{LEASE_SUFFIX}").write_bytes(b"held")
    with hold_lease(bucket / "expired", timeout_seconds=1):
        assert not (bucket / "expired" / f"killed{LEASE_SUFFIX}").exists()


def test_load_study_rejects_a_manifest_on_s3_and_a_missing_object(bucket):
    target = {"manifest": "target.csv", "positive": "a", "negative": "b"}
    (bucket / "raw.yaml").write_text(yaml.safe_dump({"target": target}))
    with pytest.raises(InputError, match=r"`target\.manifest` is an address"):
        load_study("s3://lab/raw.yaml")
    with pytest.raises(InputError, match="no such file"):
        load_study("s3://lab/absent.yaml")


def test_train_reports_wrong_credentials_without_a_traceback(bucket, tmp_path):
    study = write_tiny_study(tmp_path, patients=2)
    status, output = processes.run_command(
        "train", study, "--out", bucket / "x", AWS_SECRET_ACCESS_KEY="no"
    )
    assert status == 2, output
    assert "AWS_SECRET_ACCESS_KEY" in output and "Traceback" not in output
