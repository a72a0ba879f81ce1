"""`RayExecutor` on a real Ray, with `LocalExecutor` as the reference."""

import os

import numpy as np
import pytest

import amsf_ray
from amsf_ray.distributed.executor import RayExecutor
from tests.studies import read_history, read_probabilities, write_tiny_study


def test_map_unordered_runs_every_item_in_another_process(cluster):
    results = list(RayExecutor(cluster).map_unordered(lambda n: (n * n, os.getpid()), range(20)))
    assert sorted(square for square, _ in results) == [n * n for n in range(20)]
    assert os.getpid() not in {process_id for _, process_id in results}


def test_map_unordered_raises_an_input_error_unwrapped(cluster):
    def refuse_item(item):
        raise amsf_ray.InputError.from_cause(f"Item {item} is invalid", "Correct it.")

    with pytest.raises(amsf_ray.InputError) as error:
        list(RayExecutor(cluster).map_unordered(refuse_item, [7]))
    assert str(error.value) == "Item 7 is invalid. Correct it."


def test_map_unordered_reports_any_other_error_as_a_run_error(cluster):
    with pytest.raises(amsf_ray.RunError, match="ZeroDivisionError"):
        list(RayExecutor(cluster).map_unordered(lambda n: 1 / n, [0]))


def test_relay_calls_delivers_every_call_from_tasks(cluster):
    executor, received = RayExecutor(cluster), []
    with executor.relay_calls(received.append) as remote_append:
        list(executor.map_unordered(remote_append, range(5)))
    assert sorted(received) == [0, 1, 2, 3, 4]


def test_train_networks_with_two_workers_has_the_losses_of_one(cluster, tmp_path):
    study = write_tiny_study(tmp_path)
    amsf_ray.train(study, tmp_path / "local", executor=amsf_ray.LocalExecutor())
    run = amsf_ray.train(study, tmp_path / "ray", workers=2)
    assert run.metrics["cohorts"]["internal"]["patient"]["auc"] > 0.9
    expected, actual = read_history(tmp_path / "local"), read_history(tmp_path / "ray")
    # Five steps, in which the sources alternate. After those, training amplifies rounding errors.
    for curve, count in [("loss", 5), ("mu/tiles", 3), ("mu/phase", 2)]:
        np.testing.assert_allclose(actual[curve][:count], expected[curve][:count], atol=1e-3)
    assert not [file for file in (tmp_path / "ray").rglob("*") if file.suffix in (".pkl", ".pt")]


@pytest.mark.slow
def test_map_fits_with_one_or_two_workers_gives_the_local_scores(cluster, tmp_path):
    # More steps would amplify rounding errors.
    study = write_tiny_study(tmp_path, training={"steps": 4, "batch_size": 8})

    def compare_daan(name, **options):
        amsf_ray.compare(study, tmp_path / name, methods="daan", seeds=1, **options)
        return read_probabilities(tmp_path / name / "predictions/daan-seed0.csv")

    expected = compare_daan("local", executor=amsf_ray.LocalExecutor())
    assert compare_daan("one", workers=1) == pytest.approx(expected, abs=2e-3)
    assert compare_daan("two", workers=2) == pytest.approx(expected, abs=2e-3)


def test_local_executor_refuses_several_workers():
    with pytest.raises(amsf_ray.InputError, match="`workers` is 2"):
        amsf_ray.LocalExecutor().allocate_workers(2)
