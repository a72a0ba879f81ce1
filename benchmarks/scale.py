"""Memory and time against the size of a prepared source: `python -m benchmarks.scale DIR`

Generates a synthetic source of the paper's size and one a tenth of it, prepares each, and trains a
tiny network on each through the command line. Then measures what one step of the paper's recipe
has to load and exchange.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

import amsf_ray

TILE_COUNT = 576_553
STEP_COUNT = 200
AMSF = [sys.executable, "-m", "amsf_ray"]


def write_tiles(directory: Path, count: int, image_size: int) -> Path:
    """Write `count` distinct windows of a smooth random texture, and return their manifest."""
    generator = np.random.default_rng(count)
    smoothed_noise = gaussian_filter(generator.normal(size=(1200, 1200, 3)), (1.5, 1.5, 0))
    texture = (170 + 200 * smoothed_noise).clip(0, 255).astype(np.uint8)
    lines = ["image,label,patient" if count < 1000 else "image,label"]
    for index in range(count):
        top, left = divmod(index, 900)
        file = Path(str(index // 1000), f"{index}.jpg")
        if index % 1000 == 0:
            (directory / file.parent).mkdir(parents=True)
        Image.fromarray(texture[top : top + image_size, left : left + image_size]).save(
            directory / file, quality=85
        )
        lines.append(f"{file},{'ab'[index % 2]}" + (f",p{index}" if count < 1000 else ""))
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory / "manifest.csv"


def write_study(directory: Path, tile_count: int, image_size: int) -> Path:
    def write_domain(name: str, count: int) -> dict[str, str]:
        manifest = write_tiles(directory / name, count, image_size)
        return {"manifest": str(manifest), "positive": "a", "negative": "b"}

    study = {
        "target": write_domain("target", 40),
        "sources": {"tiles": write_domain("tiles", tile_count)},
        "network": {"backbone": "tiny", "image_size": 32, "weights": "random"},
        "training": {"steps": STEP_COUNT},
        "elm": {"beta": 0.001},
    }
    (directory / "study.yaml").write_text(json.dumps(study))
    return directory / "study.yaml"


def profile_command(*arguments: object) -> dict[str, float]:
    """Run `amsf` with `arguments`, and return its seconds and the peak PSS of all its processes."""
    start, peak_bytes = time.monotonic(), 0
    process = psutil.Popen([*AMSF, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(child.memory_full_info().pss for child in processes))
        time.sleep(1)
    if process.returncode:
        raise SystemExit(f"amsf {arguments[0]} exited with status {process.returncode}")
    return {"seconds": round(time.monotonic() - start, 1), "peak_mb": round(peak_bytes / 1e6)}


def time_first_step(study: Path, directory: Path) -> float:
    """Return the seconds from calling `train` on `study` until it reports a completed step."""
    step_times = []

    class StepTimer(amsf_ray.Progress):
        def advance(self, task: str, done: int, total: int, detail: str = "") -> None:
            if total >= STEP_COUNT and done:  # only training has so large a `total`
                step_times.append(time.monotonic())

    start = time.monotonic()
    amsf_ray.train(study, directory, progress=StepTimer())
    return round(step_times[0] - start, 1)


def profile_prepare(directory: Path, tile_count: int, image_size: int = 32) -> dict[str, float]:
    study = write_study(directory / "raw", tile_count, image_size)
    timings = profile_command(
        "prepare", study, "--out", directory / "prepared", "--cache", directory / "cache"
    )
    for name in ("raw", "cache"):
        shutil.rmtree(directory / name)
    return timings


def measure_step_costs(directory: Path) -> dict[str, float]:
    """Return the loading time and the sizes of one step: ResNet50, 224 px, three sources."""
    import torch

    from amsf_ray.config.training import MethodConfig
    from amsf_ray.core.storage import StoragePath
    from amsf_ray.data.batches import load_steps
    from amsf_ray.data.dataset import prepare_study
    from amsf_ray.models.amsf import AmsfNetwork
    from amsf_ray.models.batch_norm import DomainBatchNorm
    from amsf_ray.study.loader import load_study

    study, config = load_study(write_study(directory, 10_000, 224)), MethodConfig(preset="paper")
    dataset = prepare_study(study, cache=StoragePath.parse(directory / "cache"), map_function=map)
    source = dataset.select_training_domains([patient.id for patient in dataset.patients])[1]
    start = time.process_time()
    batches, _ = load_steps([[source]] * 4, config, range(10), range(32))
    seconds = (time.process_time() - start) / len(batches)
    stored_bytes = sum(
        file.stat().st_size for file in Path(source.directory.path).glob("*.parquet")
    )
    with torch.device("meta"):
        network = AmsfNetwork(config.network, 3)
    return {
        "loading_cpu_s": round(seconds, 3),
        "stored_kb_per_tile": round(stored_bytes / 10_000 / 1e3, 1),
        "batch_mb": round(batches[0].nbytes / 1e6, 1),
        "gradient_mb": round(sum(p.nbytes for p in network.parameters()) / 1e6, 1),
        "batchnorm_layers": sum(isinstance(m, DomainBatchNorm) for m in network.modules()),
    }


def time_transport_problems(batch_size: int) -> float:
    """Return the CPU seconds of one source's transport problems: the batch, and each class."""
    from amsf_ray.models.losses import compute_wasserstein_distance

    costs, class_size = (
        cdist(*np.random.default_rng(0).normal(size=(2, batch_size, 256))),
        batch_size // 2,
    )
    compute_wasserstein_distance(costs[:2, :2])  # the import is not timed
    start = time.process_time()
    for part in (costs, costs[:class_size, :class_size], costs[class_size:, class_size:]):
        compute_wasserstein_distance(part)
    return round(time.process_time() - start, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a new directory, with 4 GB free")
    directory = parser.parse_args().directory.absolute()
    print("step", measure_step_costs(directory / "step"), flush=True)
    print(
        "μ",
        {batch_size: time_transport_problems(batch_size) for batch_size in (32, 256, 2048)},
        flush=True,
    )
    sizes = (TILE_COUNT // 10, TILE_COUNT)
    for tile_count in sizes:
        print(
            "prepare",
            tile_count,
            profile_prepare(directory / str(tile_count), tile_count),
            flush=True,
        )
    for tile_count in sizes:
        study, run = (
            directory / f"{tile_count}/prepared/study.yaml",
            directory / f"{tile_count}/run",
        )
        print("train", tile_count, profile_command("train", study, "--out", run), flush=True)
        print("first step", tile_count, time_first_step(study, run.with_name("timed")), flush=True)


if __name__ == "__main__":
    main()
