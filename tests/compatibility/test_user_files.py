"""Every command replaces or deletes only files that it recorded and that are unchanged."""

import pytest

import amsf_ray
from amsf_ray.synthetic.study import write_study
from tests.studies import read_rows, write_table

USER_TEXT = "the user's own"


def write_user_file(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(USER_TEXT)
    return file


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train", "tables/patients.csv"),
        ("train", "figures/loss.svg"),
        ("train", "figures"),
        ("train", "record.json"),
        ("train", "trained-on.json"),
        ("train", "amsf-files.json"),
        ("train", "stages/pretrained/resnet50.safetensors"),
        ("compare", "run/record.json"),
        ("check", "check.html"),
        ("check", "check.json"),
    ],
)
def test_commands_refuse_a_conflicting_file_before_any_work(study, tmp_path, command, name):
    file = write_user_file(tmp_path / "out" / name)
    with pytest.raises(amsf_ray.InputError) as error:
        getattr(amsf_ray, command)(study, tmp_path / "out", cache=tmp_path / "cache")
    assert [problem.file for problem in error.value.problems] == [str(file)]
    assert file.read_text() == USER_TEXT
    assert not (tmp_path / "cache").exists()


def test_evaluate_refuses_to_overwrite_its_manifest(release):
    rows = read_rows(release / "pictures/held-out.csv")
    (release / "hb/tables").mkdir(parents=True)
    manifest = write_table(release / "hb/tables/patients.csv", rows)
    options = {"out": release / "hb", "root": release / "pictures"}
    with pytest.raises(amsf_ray.InputError, match=r"patients\.csv: .* no record"):
        amsf_ray.evaluate(release / "run/model", manifest, **options)
    assert read_rows(manifest) == rows

    manifest = manifest.rename(manifest.with_name("hospital-b.csv"))
    amsf_ray.evaluate(release / "run/model", manifest, **options)
    assert read_rows(manifest) == rows
    edited = write_user_file(release / "hb/predictions.csv")
    with pytest.raises(amsf_ray.InputError, match=r"predictions\.csv: This file was modified"):
        amsf_ray.evaluate(release / "run/model", manifest, **options)
    assert edited.read_text() == USER_TEXT


def test_predict_replaces_only_its_own_unchanged_output(release):
    model, file = release / "run/model", release / "new.csv"
    amsf_ray.predict(model, release / "pictures/target.csv", file)
    amsf_ray.predict(model, release / "pictures/held-out.csv", file)
    assert len(read_rows(file)) == 12
    write_table(file, [row | {"comment": "reviewed"} for row in read_rows(file)])
    for protected in (file, release / "run/predictions.csv", release / "pictures/target.csv"):
        content = protected.read_bytes()
        with pytest.raises(amsf_ray.InputError, match="does not replace it"):
            amsf_ray.predict(model, release / "pictures/target.csv", protected)
        assert protected.read_bytes() == content


def test_compare_deletes_only_its_own_outdated_files(study, tmp_path):
    amsf_ray.compare(study, tmp_path, methods="clinical", seeds=1)
    names = ("tables/mine.csv", "figures/paper/1.svg", "predictions/clinical-seed0 copy.csv")
    files = [write_user_file(tmp_path / name) for name in names]
    amsf_ray.compare(study, tmp_path, methods="lesion-size", seeds=1)
    assert [file.read_text() for file in files] == [USER_TEXT] * 3
    assert not (tmp_path / "predictions/clinical-seed0.csv").exists()

    edited = write_user_file(tmp_path / "predictions/lesion-size-seed0.csv")
    with pytest.raises(amsf_ray.InputError, match=r"seed0\.csv: This file was modified"):
        amsf_ray.compare(study, tmp_path, methods="clinical", seeds=1)
    assert edited.read_text() == USER_TEXT


def test_write_study_keeps_an_edited_manifest(tmp_path):
    write_study(tmp_path, patients=12).unlink()
    edited = write_user_file(tmp_path / "synthetic/venous.csv")
    with pytest.raises(amsf_ray.InputError, match=r"venous\.csv"):
        write_study(tmp_path, patients=12)
    assert edited.read_text() == USER_TEXT
