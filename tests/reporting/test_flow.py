from dataclasses import replace

from amsf_ray.core.storage import StoragePath
from amsf_ray.data.prepared_domain import ParquetIndex, write_description
from amsf_ray.evaluation.results import Results
from amsf_ray.reporting.run.flow import build_flow_tables
from tests.data.studies import StudyBuilder
from tests.data.test_export import export_prepared_study, load_prepared_study


def get_tables(flow):
    return build_flow_tables(Results("study", "yes", "no", 0.5, "", [], flow))


def test_build_flow_tables_names_only_listed_exclusion_reasons(tmp_path):
    draft = StudyBuilder(tmp_path / "study")
    draft.settings["target"] = {"exclusion_reasons": ["Motion"]}
    for index, text in enumerate(["motion", "MOTION ", "motion, says Zebulon"]):
        draft.add_patient(f"t1{index}", draft.write_picture(f"gone{index}"), exclude=text)
    draft.add_row("tiles", draft.write_picture("gone"), 0, exclude="Zebulon")
    flow = draft.prepare().flow
    assert "Zebulon" not in str(flow)
    expected = [["Excluded: Motion", 2], ["Excluded: other reasons", 1]]
    assert get_tables(flow)["flow"].rows[1:3] == expected


def test_prepared_study_flow_counts_free_text_reasons_without_naming_them(tmp_path):
    draft = StudyBuilder(tmp_path / "study")
    study_path = export_prepared_study(draft)
    target = load_prepared_study(study_path)[0].study.target
    index = ParquetIndex(StoragePath.parse(target.prepared))
    summary = replace(index.summary, exclusions={"Zebulon withdrew": 2})
    write_description(index.directory, target, index.contents, summary)
    exclusions = load_prepared_study(study_path)[0].flow["target"]["exclusions"]
    assert (list(exclusions.values()), "Zebulon" in str(exclusions)) == ([2], False)


def test_build_flow_tables_claims_no_verification_for_an_earlier_record():
    counts = {"rows": 9, "exclusions": {"Zebulon withdrew": 2, "motion": 1}, "unusable": 0}
    source = counts | {"held_out_rows": 0, "samples": {"no": 3, "yes": 3}}
    tables = get_tables({"target": counts | {"excluded_patients": 3}, "sources": {"ct": source}})
    assert tables["flow"].rows[1] == ["Excluded", 3]
    assert "Zebulon" not in str(tables)
    assert "not ruled out" in tables["sources"].footnotes[0]


def test_build_flow_tables_describes_the_overlap_check_of_each_source(tmp_path):
    draft = StudyBuilder(tmp_path / "study")
    for index, patient in enumerate(["h0", "t0", "t1"]):
        draft.add_row(
            "arterial", draft.write_picture(f"arterial{index}"), index // 2, patient=patient
        )
    arterial, tiles = get_tables(draft.prepare().flow)["sources"].footnotes
    assert "by patient id" in arterial and "1 row of held-out" in arterial
    assert "not ruled out" not in arterial
    assert "none was removed" in tiles and "no patient id on 24 rows" in tiles
