"""Fixtures of the DICOM and volume tests: one synthetic scan, its mask and its crops."""

import pytest

from tests.imaging.volumes.scans import create_phantom, read_scan


@pytest.fixture(scope="session")
def scan():
    return create_phantom()


@pytest.fixture(scope="session")
def mask_file(scan, tmp_path_factory):
    return scan.write_itk(tmp_path_factory.mktemp("mask") / "mask.nii.gz")


@pytest.fixture(scope="session")
def expected_samples(scan, mask_file, tmp_path_factory):
    """The crops of the unmodified series, which every other encoding of it must reproduce."""
    directory = tmp_path_factory.mktemp("reference")
    scan.write_dicom(directory)
    return read_scan(directory, mask_file).samples


@pytest.fixture
def ct_directory(tmp_path):
    return tmp_path / "ct"


@pytest.fixture
def series(scan, ct_directory):
    return scan.write_dicom(ct_directory)
