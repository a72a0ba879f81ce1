"""Seeded results of small synthetic studies, to show that a refactoring changes no number.

    python -m benchmarks.reference before          # at the earlier commit
    python -m benchmarks.reference after before    # exits with 1 if any file differs

Results are bit for bit equal only on one machine with one set of libraries.
"""

import json
import sys
from pathlib import Path

import amsf_ray
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.synthetic.study import write_study

OVERRIDES = {
    "network": {"backbone": "resnet18", "image_size": 32, "branch_channels": 16},
    "training": {"steps": 8, "batch_size": 8},
    "elm": {"hidden_size": 50, "members": 2},
    "tuning.folds": 2,
}
SEARCH_SPACE = "alignment.weight: {grid: [0.3, 1.0]}\nelm.beta: {grid: [0.01, 0.05]}\n"
METHODS = "amsf-l1elm,amsf,plain-elm,daan,clinical,lesion-size,frozen"
COMPARED_FILES = ("predictions.csv", "trials.csv", "comparison.csv", "weights.safetensors")


def record_results(directory: Path) -> None:
    """Write two runs, a campaign and a comparison into `directory`."""
    study = write_study(directory / "study", patients=24)
    space = directory / "space.yaml"
    space.write_text(SEARCH_SPACE)
    with Cluster() as cluster:
        cluster.start()
        amsf_ray.train(study, directory / "default", overrides=OVERRIDES)
        paper_overrides = {"preset": "paper", **OVERRIDES}
        amsf_ray.train(study, directory / "paper", overrides=paper_overrides, workers=2)
        amsf_ray.tune(study, directory / "campaign", space=space, overrides=OVERRIDES)
        amsf_ray.compare(
            study, directory / "comparison", methods=METHODS, seeds=1, overrides=OVERRIDES
        )


def read_results(directory: Path) -> dict[str, object]:
    """Return the compared files' bytes and the runs' loss curves, by relative path."""
    results: dict[str, object] = {}
    for file in directory.rglob("*"):
        path = file.relative_to(directory)
        if "stages" in path.parts:
            continue
        if file.name in COMPARED_FILES or file.parent.name == "predictions":
            results[path.as_posix()] = file.read_bytes()
        elif file.name == "record.json":
            record = json.loads(file.read_bytes())
            results[path.as_posix()] = record["results"]["training"]["history"]
    return results


def main(directory: str, expected_directory: str | None = None) -> int:
    record_results(Path(directory))
    if expected_directory is None:
        return 0
    actual, expected = read_results(Path(directory)), read_results(Path(expected_directory))
    different = sorted(name for name in actual | expected if actual.get(name) != expected.get(name))
    print(f"{len(different)} of {len(expected)} files differ", *different, sep="\n")
    return int(bool(different))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
