"""mRMR against the `mrmr_selection` package, on synthetic correlated features."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from joblib.externals.loky import get_reusable_executor

from amsf_ray.method.selection import compute_mrmr_order
from benchmarks.timing import Result, time_interleaved_calls
from tests.method.test_selection import generate_correlated_features


def _time_case(name: str, row_count: int, feature_count: int, selected_count: int) -> Result:
    from mrmr import mrmr_classif

    x, y = generate_correlated_features(1, row_count, feature_count)
    table, labels = pd.DataFrame(x), pd.Series(y)
    seconds, (actual, expected) = time_interleaved_calls(
        lambda: compute_mrmr_order(x, y, selected_count),
        lambda: mrmr_classif(table, labels, selected_count, show_progress=False),
    )
    assert actual.tolist() == expected, "the two implementations selected different features"
    return Result(name, *seconds, "seconds")


def run_benchmark(directory: Path) -> Iterator[Result]:
    yield _time_case("mrmr", 1905, 2000, 20)
    yield _time_case("mrmr/small", 100, 300, 10)
    get_reusable_executor().shutdown()  # the baseline's workers would keep this process alive
    x, y = generate_correlated_features(1, 1905, 21_440)
    (seconds,), _ = time_interleaved_calls(lambda: compute_mrmr_order(x, y, 2144), rounds=1)
    yield Result("mrmr/paper-size", seconds, None, "seconds")
