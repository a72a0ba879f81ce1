"""With no `patient` column, each row of a manifest is one patient."""

import numpy as np
import pandas as pd
import pytest

import amsf_ray
from amsf_ray.core.storage import StoragePath
from amsf_ray.distributed.pyfunc import ManifestModel
from amsf_ray.imaging.types import ImageSource
from amsf_ray.synthetic.ct import write_contours, write_series
from tests.serving.models import (
    create_tiny_model,
    generate_pictures,
    predict_probability,
    write_scan,
)
from tests.studies import write_table

pytestmark = pytest.mark.filterwarnings("ignore::amsf_ray.InputWarning")


@pytest.fixture(scope="module")
def model():
    return create_tiny_model()


@pytest.fixture
def input_directory(tmp_path, monkeypatch):
    """One directory with two people's series, `venous` and `arterial`; the first has two ROIs."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["venous", "arterial"]):
        _, hu, mask = write_scan(tmp_path / f"unused-{seed}", seed)
        series = write_series(tmp_path / "export" / name, hu, patient=name, description=name)
        write_contours(tmp_path / f"{name}.dcm", series, {"tumour": mask})
        if name == "venous":
            masks = {"tumour": mask, "node": np.flip(mask, axis=(1, 2))}
            write_contours(tmp_path / "two.dcm", series, masks)
    (tmp_path / "alone.png").write_bytes(generate_pictures(1, 1)[0])
    return tmp_path


@pytest.mark.parametrize(
    ("common_cells", "column", "values"),
    [
        ({}, "mask", ["venous.dcm", "arterial.dcm"]),
        ({"mask": "two.dcm"}, "roi", ["tumour", "node"]),
        ({}, "series", ["venous", "arterial"]),
    ],
)
def test_predict_scores_rows_that_share_an_image_separately(
    model, input_directory, common_cells, column, values
):
    if column == "series":
        model = create_tiny_model(ct={"whole_slices": True})
    rows = [{"image": "export", **common_cells, column: value} for value in values]
    manifest = write_table(input_directory / "m.csv", [*rows, {"image": "alone.png"}])
    expected = {}
    for row in rows:
        mask = input_directory / row["mask"] if "mask" in row else None
        source = ImageSource(input_directory / "export", mask, row.get("roi"), row.get("series"))
        expected[f"export [{column}={row[column]}]"] = predict_probability(model, source)
    assert len(set(expected.values())) == 2
    expected["alone.png"] = predict_probability(model, ImageSource(input_directory / "alone.png"))

    model.save(StoragePath.parse(input_directory / "model"))
    patients = amsf_ray.predict(input_directory / "model", manifest, input_directory / "p.csv")
    table = ManifestModel(model).predict(pd.read_csv(manifest))

    probabilities = {patient.id: patient.probability for patient in patients}
    assert probabilities == pytest.approx(expected, abs=1e-5)
    assert table.set_index("patient").probability.to_dict() == pytest.approx(expected, abs=1e-5)


def test_predict_pools_rows_whose_patient_column_equals_the_image(model, input_directory):
    row = {"patient": "export", "image": "export", "mask": "two.dcm"}
    table = ManifestModel(model).predict(
        pd.DataFrame([row | {"roi": roi} for roi in ("tumour", "node")])
    )
    assert list(table.patient) == ["export"]
