import pytest

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.study.yaml_parser import parse_yaml
from tests.study.study_text import TARGET, list_problems, load_study_text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (TARGET + "training:\n\tsteps: 5\n", "no tabs"),
        ("name:\xa0x\n" + TARGET, "no-break spaces"),
        (TARGET.replace("t.csv", r'"data\new\t.csv"'), "backslash"),
        (TARGET.replace("t.csv", r'"C:\Users\t.csv"'), "single quotes"),
        (("name: Zürich\n" + TARGET).encode("latin-1"), "Save it as UTF-8"),
        (TARGET.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_load_study_reports_invalid_yaml_with_a_remedy(tmp_path, text, expected_message):
    (problem,) = list_problems(tmp_path, text)
    assert expected_message in str(problem)


def test_load_study_expands_merge_keys(tmp_path):
    text = TARGET.replace("{", "&ct {") + "sources:\n  arterial: {<<: *ct, manifest: a.csv}\n"
    source = load_study_text(tmp_path, text).sources["arterial"]
    assert (source.positive, source.manifest.name) == ("GC", "a.csv")


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
        "a: &a [*a]\n",
        "a: " + "[" * 700,
        "#" * (2**20 + 1),
    ],
    ids=["aliases", "cycle", "depth", "size"],
)
def test_load_study_refuses_yaml_beyond_the_size_limits(tmp_path, text):
    with pytest.raises(LimitError):
        load_study_text(tmp_path, text)


def test_parse_yaml_accepts_a_collection_directly_after_a_colon():
    document = parse_yaml("{ct:{window:[40,400]}}", "--set")
    assert document.value == {"ct": {"window": ["40", "400"]}}


@pytest.mark.parametrize(
    ("text", "expected_line_number"),
    [
        ("a: 1\nb: [1, 2\nc: 3\n", 2),
        ("a: 1\nb: 'text\nc: 3\n", 2),
        ("a: 1\nb:1\nc: 3\n", 2),
        ("a:\n    b: 1\n  c: 2\n", 3),
        ("a:\r\n  b: 1\r\n\tc: 2\r\n", 3),
    ],
    ids=["bracket", "quote", "colon", "indentation", "tab"],
)
def test_parse_yaml_reports_the_line_of_a_syntax_error(text, expected_line_number):
    with pytest.raises(InputError) as exc_info:
        parse_yaml(text, "study.yaml")
    assert [problem.row for problem in exc_info.value.problems] == [expected_line_number]
