"""The files that an NRRD header references."""

import subprocess
import sys

import pytest

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.files import list_referenced_files
from tests.imaging.volumes.scans import get_error_message, read_scan


@pytest.mark.parametrize("field", ["data file: ", "datafile: ", "DATA FILE: \t "])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_list_referenced_files_returns_the_data_file_that_itk_reads(
    scan, tmp_path, mask_file, expected_samples, field, newline
):
    header = scan.write_itk(tmp_path / "ct.nhdr", scan.hu).read_text()
    file = tmp_path / "CT.NRRD"
    file.write_text(header.replace("data file: ", field), newline=newline)
    assert list_referenced_files(file) == [tmp_path / "ct.raw.gz"]
    assert read_scan(file, mask_file).samples == expected_samples
    (tmp_path / "ct.raw.gz").unlink()
    assert "is missing" in get_error_message(file, mask_file)


def test_list_referenced_files_refuses_a_list_of_data_files(scan, tmp_path):
    assert list_referenced_files(scan.write_itk(tmp_path / "whole.nrrd")) == []
    (tmp_path / "a.nrrd").write_text("NRRD0004\ndata file: LIST\na.raw\n")
    with pytest.raises(InputError, match="list of data files"):
        list_referenced_files(tmp_path / "a.nrrd")


def test_files_module_does_not_import_pydicom():
    script = "import sys, amsf_ray.imaging.files; assert 'pydicom' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
