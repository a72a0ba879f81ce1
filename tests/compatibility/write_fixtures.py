"""Write the synthetic outputs of one release into an archive, for the compatibility tests.

Run it at the commit of the release, so that the release's own code writes every file:

    python -m tests.compatibility.write_fixtures tests/compatibility/amsf-VERSION.tar.xz

The archive of 0.1.0 was written by commit af4bfb0. Never regenerate an archive with later code.
"""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import amsf_ray
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.synthetic.study import write_study
from tests.studies import SETTINGS, read_rows, write_table, write_tiny_study

# Resolved study files contain absolute paths, so the directory must not identify a machine.
ROOT = Path(f"/tmp/amsf-{amsf_ray.__version__}")
METHODS = "amsf-l1elm,clinical,lesion-size"
CT_PATIENT_COUNT = 2


def write_picture_outputs():
    study = write_tiny_study(ROOT / "pictures", patients=30, sources=("tiles",))
    space = ROOT / "pictures/space.yaml"
    space.write_text("elm.hidden_size: {grid: [20, 50]}\n")
    manifest = ROOT / "pictures/target.csv"
    held_out = [row for row in read_rows(manifest) if row["cohort"] == "internal"]
    held_out_manifest = write_table(ROOT / "pictures/held-out.csv", held_out)

    amsf_ray.train(study, ROOT / "run")
    amsf_ray.predict(ROOT / "run/model", manifest, ROOT / "predictions.csv")
    amsf_ray.evaluate(ROOT / "run/model", held_out_manifest, ROOT / "evaluation", run=ROOT / "run")
    amsf_ray.check(study, ROOT / "check")
    amsf_ray.prepare(study, ROOT / "prepared")
    amsf_ray.compare(study, ROOT / "comparison", methods=METHODS, seeds=1)
    amsf_ray.tune(study, ROOT / "campaign", space=space, folds=2)


def write_mlflow_model():
    from mlflow.artifacts import download_artifacts

    run_id = json.loads((ROOT / "run/run.json").read_text())["notes"]["mlflow_run"]
    download_artifacts(f"runs:/{run_id}/model", dst_path=str(ROOT / "mlflow"))


def write_ct_model():
    """Keep the model, the scans of `CT_PATIENT_COUNT` patients and their predictions."""
    source, destination = ROOT / "scratch/ct", ROOT / "ct"
    study = write_study(source, patients=20)
    amsf_ray.train(study, source / "run", overrides={**SETTINGS, "sources": {}})
    shutil.copytree(source / "run/model", destination / "model")
    rows = read_rows(source / "synthetic/venous.csv")[:CT_PATIENT_COUNT]
    for row in rows:
        shutil.copytree(source / "synthetic" / row["image"], destination / row["image"])
        shutil.copy(source / "synthetic" / row["mask"], destination / row["mask"])
    manifest = write_table(destination / "patients.csv", rows)
    amsf_ray.predict(destination / "model", manifest, destination / "predictions.csv")


def filter_member(member):
    """Omit logs and owners, which describe the machine, and `stages/`, which users may delete."""
    if Path(member.name).name in ("ray.log", "scratch", "stages"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(archive_path):
    ROOT.mkdir()
    os.environ["AMSF_CACHE"] = str(ROOT / "scratch/cache")
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{ROOT}/scratch/mlflow.db"
    with Cluster() as cluster:
        cluster.start()
        write_picture_outputs()
        write_mlflow_model()
        write_ct_model()
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in sorted(ROOT.iterdir()):
            archive.add(path, path.name, filter=filter_member)


if __name__ == "__main__":
    write_archive(Path(sys.argv[1]))
