import pytest

from amsf_ray.config.backbones import find_backbone_problem


@pytest.mark.parametrize(
    "name",
    [
        "resnet50",
        "resnet50.a1_in1k",
        "convnext_tiny",
        "vit_small_patch14_dinov2.lvd142m",
        "hf-hub:lab/model-v1.5",
        "hf-hub:lab/model@main",
    ],
)
def test_find_backbone_problem_accepts_timm_and_hub_names(name):
    assert find_backbone_problem(name) is None


@pytest.mark.parametrize(
    ("name", "expected_remedy"),
    [
        ("DenseNet121", "Did you mean `densenet121`?"),
        ("vit_small_patch14_dinov2.lvd142", "Did you mean `vit_small_patch14_dinov2.lvd142m`?"),
        ("timm/convnext_tiny.in12k_ft_in1k", "hf-hub:ORGANISATION/NAME"),
        ("local-dir:/models/a", "hf-hub:ORGANISATION/NAME"),
        ("hf-hub:../a", "hf-hub:ORGANISATION/NAME"),
        ("?", "timm.list_pretrained()"),
    ],
)
def test_find_backbone_problem_gives_a_remedy_for_an_unknown_name(name, expected_remedy):
    assert expected_remedy in find_backbone_problem(name).remedy
