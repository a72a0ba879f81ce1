import json

import pytest

from amsf_ray.commands.check import check
from amsf_ray.commands.prepare import prepare
from amsf_ray.core.errors import InputError
from amsf_ray.pipelines.executor import LocalExecutor
from tests.data.studies import TaskRecorder


def run_check(builder, file=None):
    builder.recorder = TaskRecorder()
    options = {"cache": builder.cache, "executor": LocalExecutor(), "progress": builder.recorder}
    return check(file or builder.write_study(), builder.directory.parent / "check", **options)


def read_report(builder):
    directory = builder.directory.parent / "check"
    return json.loads((directory / "check.json").read_text()), (
        directory / "check.html"
    ).read_text()


def test_check_lists_each_row_with_its_measurements(builder):
    builder.add_patient("t4", builder.write_series("ct"))
    builder.add_row("tiles", builder.write_slide("slide"), 1)
    result = run_check(builder)
    report, page = read_report(builder)
    assert report["images"] == result.images and len(result.images) == 38
    by_kind = {image["kind"]: image for image in result.images}
    ct, slide = by_kind["ct"], by_kind["slide"]
    assert (ct["patient"], ct["lesion_voxels"], ct["lesion_slices"]) == ("t4", 200, 2)
    assert slide["patient"] is None and slide["tiles"] == slide["samples"] > 0
    assert page.count("<img") == 7 + 24 + 1 and "Ready to train" in page


def test_check_reports_every_readable_row_and_problem_of_an_invalid_study(builder):
    builder.tables["tiles"][0]["image"] = "absent.png"
    (builder.directory / "t0a.png").write_bytes(b"")
    builder.write_picture("h0a", seed_name="t2b")
    with pytest.raises(InputError) as raised:
        run_check(builder)
    report, page = read_report(builder)
    assert len(raised.value.problems) == len(report["problems"]) == 3
    assert all(problem["remedy"] for problem in report["problems"])
    assert len(report["images"]) == 34
    assert page.index("absent.png") < page.index("<img")


@pytest.mark.parametrize("text", ["target: [", "target: {manifest: missing.csv, positive: a}"])
def test_check_writes_a_report_for_an_invalid_study_file(builder, text):
    (file := builder.directory / "study.yaml").write_text(text)
    with pytest.raises(InputError):
        check(file, builder.directory.parent / "check")
    report, page = read_report(builder)
    assert report["problems"] and report["images"] == [] and "Not ready" in page


def test_check_reads_the_sources_when_the_target_manifest_is_missing(builder):
    file = builder.write_study()
    (builder.directory / "target.csv").unlink()
    with pytest.raises(InputError):
        run_check(builder, file)
    assert len(read_report(builder)[0]["images"]) == 24


def test_check_fills_the_cache_for_training(builder):
    run_check(builder)
    builder.prepare()
    assert "Reading" not in builder.recorder.task_counts


def test_check_accepts_a_prepared_study(builder, tmp_path):
    file = prepare(
        builder.write_study(), tmp_path / "out", cache=builder.cache, executor=LocalExecutor()
    )
    assert len(run_check(builder, file.path).images) == 36


def test_check_escapes_user_text_in_the_page(builder):
    builder.add_patient("<script>alert(1)</script>../4", builder.write_picture("odd"))
    builder.add_patient("t6", builder.write_picture("t6"), exclude="<b>why</b>")
    builder.settings["target"] = {"exclusion_reasons": ["<b>why</b>"]}
    run_check(builder)
    page = read_report(builder)[1]
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page


def test_check_warns_of_confounders_and_writes_no_dicom_name(builder, tmp_path, capfd, caplog):
    builder.tables["target"].clear()
    for number in range(10):
        label = number % 2
        paths = builder.write_series(
            f"ct{number}",
            patient=f"Zebulon{number}",
            PatientName="Zebulon^Quux",
            InstitutionName=f"Zebulon Clinic {label}",
            Manufacturer="AB"[label],
            spacing=((1.0, 5.0)[label], 0.8, 0.8),
        )
        builder.add_patient(f"{'t' if number < 8 else 'h'}{number}", paths)
    causes = " ".join(warning.cause for warning in run_check(builder).warnings)
    assert all(f"The {name} alone" in causes for name in ("scanner", "slice thickness", "site"))

    options = {"cache": builder.cache, "executor": LocalExecutor(), "progress": builder.recorder}
    prepare(builder.write_study(), tmp_path / "out", **options)
    files = [file for name in ("check", "out", "cache") for file in (tmp_path / name).rglob("*")]
    assert not [file for file in files if file.is_file() and b"Zebulon" in file.read_bytes()]
    output = [*capfd.readouterr(), caplog.text, *builder.recorder.notes, repr(builder.prepare())]
    assert "Zebulon" not in "".join(output)


def test_check_decodes_a_row_with_an_invalid_cell(builder):
    builder.tables["target"][0]["label"] = builder.tables["target"][2]["label"] = "maybe"
    (builder.directory / "t1a.png").write_bytes(b"")
    with pytest.raises(InputError) as raised:
        run_check(builder)
    assert sorted(problem.row for problem in raised.value.problems) == [2, 4, 4]
    unlabelled = [image for image in read_report(builder)[0]["images"] if not image["label"]]
    assert [(image["row"], image["patient"]) for image in unlabelled] == [(2, "t0")]
