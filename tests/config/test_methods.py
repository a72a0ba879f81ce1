import pytest

from amsf_ray.config.methods import DEFAULT_METHODS, list_methods, select_methods
from amsf_ray.core.errors import InputError


def list_source_subsets(sources):
    return {
        name.removeprefix("sources:")
        for name in list_methods(sources)
        if name.startswith("sources:")
    }


def test_list_methods_includes_every_subset_of_three_sources():
    assert list_source_subsets("cab") == {"none", "a", "b", "c", "a+b", "a+c", "b+c", "a+b+c"}


def test_list_methods_includes_single_and_leave_one_out_subsets_of_four_sources():
    assert list_source_subsets("abcd") == {"none", *"abcd", "a+b+c", "a+b+d", "a+c+d", "b+c+d"}


def test_select_methods_gives_equal_keys_to_methods_with_the_same_network():
    methods = select_methods("all", "abc")
    assert len({method.network_key for method in methods.values()} - {None}) == 17
    full_network_methods = ["amsf-l1elm", "amsf", "plain-elm", "sources:a+b+c"]
    assert len({methods[name].network_key for name in full_network_methods}) == 1


def test_select_methods_expands_defaults_subsets_and_groups():
    assert set(select_methods(None, "ab")) == set(DEFAULT_METHODS)
    assert set(select_methods(" ResNet, sources:d+a,", "abcd")) == {"resnet", "sources:a+d"}
    assert list(select_methods(["fixed-mu"], "a")) == ["fixed-mu:0", "fixed-mu:0.5", "fixed-mu:1"]


def test_select_methods_lists_every_unknown_name():
    with pytest.raises(InputError, match=r"(?s)'radiomic'. Did you mean radiomics.*'sources:z'"):
        select_methods("radiomic,sources:z", "ab")
