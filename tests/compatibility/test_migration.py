"""A later version adds settings and changes defaults."""

import json
import sys

import pytest
import yaml

import amsf_ray
from amsf_ray.study.migration import FORMAT_VERSION, get_defaults
from tests.processes import RecordingProgress, run_command

# A version with one more format, in which a setting is added, another is added with a default that
# stored models did not have, and a default is changed.
LATER_VERSION = """
import sys
from pydantic.fields import FieldInfo
from amsf_ray.config import ct, training

class CtConfig(ct.CtConfig):
    added: int = 7
    smoothing: bool = True

ct.CtConfig = CtConfig
training.ElmConfig.model_fields["members"] = FieldInfo(annotation=int, default=3)
training.ElmConfig.model_rebuild(force=True)
training.MethodConfig.model_fields["elm"].default = training.ElmConfig()

import amsf_ray
from amsf_ray.study import migration

migration.FORMAT_VERSION += 1
changes = {"domain.ct.smoothing": False, "elm.members": 8}
migration.PREVIOUS_DEFAULTS[migration.FORMAT_VERSION] = changes

from amsf_ray.inference.model import Model
from amsf_ray.study.loader import load_study

study, directory = sys.argv[1:]
metadata = Model.load(f"{directory}/model").metadata
ct_config = metadata.inputs.ct
print(metadata.model_id, ct_config.added, ct_config.smoothing, load_study(study).elm.members)
print(amsf_ray.train(study, directory).metrics["threshold"])
try:
    amsf_ray.train(study, directory, overrides={"elm.members": 3, "target.ct.added": 8})
except amsf_ray.InputError as error:
    print(error)
"""


def test_train_keeps_a_stored_runs_id_and_settings_in_a_later_version(release):
    metadata = json.loads((release / "run/model/model.json").read_text())
    command = [sys.executable, "-c", LATER_VERSION]
    status, output = run_command(release / "prepared/study.yaml", release / "run", command=command)
    assert status == 0, output
    assert f"{metadata['id']} 7 False 3\n{metadata['threshold']}\n" in output
    assert "elm.members was 8 and is now 3; target.ct.added was 7 and is now 8" in output


def test_get_defaults_gives_the_defaults_of_format_1(extracted_release):
    """If this fails, a default has changed: add its previous value to `PREVIOUS_DEFAULTS`."""
    stored = json.loads((extracted_release / "campaign/run.json").read_text())
    expected = stored["identity"]["settings"] | {
        # The fixture states these.
        "name": "study",
        "network.backbone": "resnet50",
        "network.image_size": 224,
        "network.weights": "imagenet",
        "network.branch_channels": 256,
        "training.steps": 2000,
        "training.batch_size": 32,
        "training.backbone_rate": 0.001,
        "elm.hidden_size": 1000,
        "elm.beta": None,
        "target.clinical": [],
        "tuning.folds": 3,
    }
    defaults = get_defaults(1, ["tiles"])
    required = {
        f"{d}.{key}" for d in ("target", "sources.tiles") for key in ("positive", "negative")
    }
    keys = expected.keys() - required - {"budget", "space.elm.hidden_size"}
    assert {key: defaults[key] for key in keys} == {key: expected[key] for key in keys}


def test_train_refuses_to_drop_a_setting_that_the_stored_run_stated(release, study):
    settings = yaml.safe_load(study.read_text())
    del settings["training"]["steps"]
    (release / "pictures/study.yaml").write_text(yaml.safe_dump(settings))
    with pytest.raises(amsf_ray.InputError, match=r"training\.steps was 12 and is now 2000"):
        amsf_ray.train(release / "pictures/study.yaml", release / "run")


def test_train_accepts_a_setting_that_only_resolves_a_later_refusal(release, study):
    overrides, progress = (
        {"target.ct.allow_gaps": True, "sources.tiles.infer_patients": False},
        RecordingProgress(),
    )
    amsf_ray.train(study, release / "run", overrides=overrides, progress=progress)
    assert progress.lines == ["This run is finished."]


def test_train_refuses_a_newer_format(release, study):
    file = release / "run/run.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"format_version": FORMAT_VERSION + 1})
    )
    with pytest.raises(amsf_ray.InputError, match="Upgrade amsf"):
        amsf_ray.train(study, release / "run")
