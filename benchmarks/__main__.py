"""Time each job against its baseline. `python -m benchmarks [JOB ...]` updates `results.json`."""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

JOBS = ("train", "gpu", "features", "mrmr", "tune", "serve", "ct", "slides")
RESULTS_FILE = Path(__file__).with_name("results.json")


def run_job(job: str) -> list[dict]:
    """Return the rows of `results.json` that the module `benchmarks.<job>` measures."""
    with TemporaryDirectory() as directory:
        return [
            row.to_json()
            for row in import_module(f"benchmarks.{job}").run_benchmark(Path(directory))
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, metavar="JOB", help=", ".join(JOBS))
    for job in parser.parse_args().jobs:
        # A process of its own, so that no job inherits another's threads or memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            new_rows = pool.submit(import_module("benchmarks.__main__").run_job, job).result()
        stored = json.loads(RESULTS_FILE.read_text()) if RESULTS_FILE.exists() else []
        rows = {row["name"]: row for row in [*stored, *new_rows]}
        RESULTS_FILE.write_text(json.dumps([rows[name] for name in sorted(rows)], indent=1) + "\n")
        for row in new_rows:
            print("{name}: {ours} against {baseline} {unit}, ratio {ratio}".format_map(row))


if __name__ == "__main__":
    main()
