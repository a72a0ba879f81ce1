import subprocess
import sys

import pytest

from amsf_ray.core.errors import InputError
from amsf_ray.study.provenance import flatten_settings
from amsf_ray.tuning.budget import make_plan
from amsf_ray.tuning.search_space import Dimension, list_builtin_spaces, read_space
from tests.studies import write_tiny_study
from tests.tuning.simulation import create_study


def parse_space(directory, text):
    (directory / "space.yaml").write_text(text)
    return read_space(directory / "space.yaml", create_study())


def test_read_space_parses_every_kind_flat_or_nested(tmp_path):
    text = """
    alignment.schedule: {grid: [ramp, constant]}
    target.ct.window: {choice: [[40, 400], [-600, 1500]]}
    sources.tiles.slides.tile_um: {uniform: [64, 256]}
    elm:
      beta: {loguniform: [1e-3, 0.5]}
      hidden_size: {randint: [10, 20]}
    """
    assert parse_space(tmp_path, text) == {
        "alignment.schedule": Dimension("grid", ["ramp", "constant"]),
        "target.ct.window": Dimension("choice", [[40, 400], [-600, 1500]]),
        "sources.tiles.slides.tile_um": Dimension("uniform", [64, 256]),
        "elm.beta": Dimension("loguniform", [0.001, 0.5]),
        "elm.hidden_size": Dimension("randint", [10, 20]),
    }


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("elm.betta: {grid: [0.1]}", "Did you mean `elm.beta`"),
        ("sources.tile.ct.margin_mm: {grid: [1]}", "Did you mean `tiles`"),
        ("elm.beta: {grids: [0.1]}", "Did you mean `grid`"),
        ("elm.beta: [0.1, 0.2]", "has no search method"),
        ("elm.beta: {grid: 0.1}", "needs a list"),
        ("elm.beta: {grid: []}", "needs a list"),
        ("elm.beta: {grid: [0.1, 0.1]}", "twice"),
        ("elm.beta: {grid: [0.1, -1]}", "greater than 0"),
        ("elm.hidden_size: {grid: [10, null]}", "has no value"),
        ("elm.beta: {uniform: [0.5, 0.1]}", "the lower first"),
        ("elm.beta: {uniform: [a, b]}", "two numbers"),
        ("alignment.weight: {loguniform: [0, 1]}", "above 0"),
        ("selection.fraction: {uniform: [0.1, 2]}", "less than or equal to 1"),
        ("elm.hidden_size: {uniform: [10, 100]}", "whole number"),
        ("elm.hidden_size: {randint: [1.5, 100]}", "whole numbers"),
        ("alignment.schedule: {uniform: [0, 1]}", "not a number"),
        ("alignment.schedule: {grid: [rampp]}", "Did you mean `ramp`"),
        ("network.backbone: {grid: [tiny]}", "no ImageNet weights"),
        ("elm: {grid: [1]}", "group of settings"),
        ("target.positive: {grid: [a]}", "same images and labels"),
        ("target.manifest: {grid: [a.csv]}", "same images and labels"),
        ("tuning.folds: {grid: [2, 3]}", "scored in the same way"),
        ("threshold.sensitivity: {grid: [0.9]}", "no threshold changes an AUC"),
        ("[]", "not a search space"),
    ],
)
def test_read_space_refuses_an_invalid_entry_with_its_cause(tmp_path, line, expected_message):
    with pytest.raises(InputError) as raised:
        parse_space(tmp_path, line)
    assert expected_message in str(raised.value)
    assert str(raised.value).startswith(str(tmp_path / "space.yaml"))


def test_read_space_lists_all_problems(tmp_path):
    with pytest.raises(InputError) as raised:
        parse_space(tmp_path, "elm.betta: {grid: [1]}\nelm.hidden_size: {grid: [0]}")
    assert len(raised.value.problems) == 2


def test_read_space_resolves_weights_relative_to_the_file_and_allows_any_backbone(tmp_path):
    (tmp_path / "custom.safetensors").touch()
    text = "network.weights: {grid: [random, custom.safetensors]}\nnetwork.backbone: {grid: [tiny]}"
    assert parse_space(tmp_path, text)["network.weights"].values[1] == str(
        tmp_path / "custom.safetensors"
    )


def test_make_plan_gives_the_builtin_spaces_their_documented_sizes():
    trial_counts = {
        name: make_plan(create_study(), read_space(name, create_study()), None).trial_counts
        for name in list_builtin_spaces()
    }
    assert trial_counts == {
        "classifier": [80],
        "default": [20] * 6,
        "schedule": [1] * 10,
        "wide": [32] * 6,
    }
    assert read_space(None, create_study()) == read_space("default", create_study())


def test_flatten_settings_omits_the_tuning_settings():
    assert flatten_settings(create_study(tuning={"folds": 7})) == flatten_settings(create_study())


def test_tune_refuses_an_invalid_space_before_importing_ray(tmp_path):
    file = write_tiny_study(tmp_path, patients=4, sources=())
    (tmp_path / "space.yaml").write_text("elm.beta: {uniform: [0, 1]}")
    code = """import sys, amsf_ray
try:
    amsf_ray.tune(sys.argv[1], "out", space="space.yaml")
except amsf_ray.InputError:
    print(sorted({"ray", "torch", "sklearn"} & sys.modules.keys()))"""
    output = subprocess.check_output([sys.executable, "-c", code, file], cwd=tmp_path, text=True)
    assert output == "[]\n"
    assert not (tmp_path / "out").exists()
