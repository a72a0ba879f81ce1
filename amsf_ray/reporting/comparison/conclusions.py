"""The verdict sentences of a comparison, on the sources and on the simple methods."""

from amsf_ray.config.methods import FULL_METHOD, NO_SOURCES
from amsf_ray.core.text import format_count
from amsf_ray.evaluation.comparison import SIMPLE_METHODS, Comparison
from amsf_ray.evaluation.method_metrics import Contrast, MethodMetrics
from amsf_ray.evaluation.verdict_codes import SIGNIFICANCE_LEVEL, VerdictCode
from amsf_ray.reporting.run.conclusions import (
    SEVERITY_BY_CODE,
    Verdict,
    describe_small_class,
    format_metric,
)
from amsf_ray.reporting.table import format_interval, format_number, format_p_value

SOURCES_QUESTION = "Did the sources help?"
SIMPLE_METHODS_QUESTION = "Does it beat simple methods?"


def list_verdicts(comparison: Comparison, entries: list[MethodMetrics]) -> dict[str, list[Verdict]]:
    """Return the verdicts of `comparison` by question, from its metrics `entries`.

    A question has one verdict per held-out cohort, or a single one that states why it is untested.
    """
    entries_by_cohort: dict[str, dict[str, MethodMetrics]] = {}
    for entry in entries:
        if entry.cohort.is_held_out:
            entries_by_cohort.setdefault(entry.cohort.name, {})[entry.method] = entry
    methods = comparison.group_by_method()
    untested_reason = None
    if FULL_METHOD not in methods:
        untested_reason = f"the full method, {FULL_METHOD}, has no result"
    elif not entries_by_cohort:
        untested_reason = "no patient was held out"

    if untested_reason or not comparison.sources or NO_SOURCES not in methods:
        reason = f"{NO_SOURCES} has no result" if comparison.sources else "the study has no source"
        source_verdicts = [_build_missing_verdict("", "the sources", untested_reason or reason)]
    else:
        source_verdicts = [
            _build_sources_verdict(by_method[FULL_METHOD], by_method[NO_SOURCES])
            for by_method in entries_by_cohort.values()
        ]
    simple_methods = [name for name in methods if name in SIMPLE_METHODS]
    if untested_reason or not simple_methods:
        simple_verdicts = [
            _build_missing_verdict("", "simple methods", untested_reason or "none has a result")
        ]
    else:
        simple_verdicts = [
            _build_simple_methods_verdict(
                by_method[FULL_METHOD], [by_method[name] for name in simple_methods]
            )
            for by_method in entries_by_cohort.values()
        ]
    return {SOURCES_QUESTION: source_verdicts, SIMPLE_METHODS_QUESTION: simple_verdicts}


def list_caveats(comparison: Comparison, entries: list[MethodMetrics]) -> list[str]:
    """Return sentences on the limitations of `comparison`, whose metrics are `entries`."""
    caveats = []
    source_codes = {
        entry.code for entry in entries if entry.method == NO_SOURCES and entry.contrast
    }
    if len(source_codes) > 1:
        caveats.append("The verdict on the sources differs between cohorts. Report every cohort.")
    caveats.append("A difference is the full method's AUC minus the other's.")
    if len(comparison.seeds) == 1:
        caveats.append(
            "Each method ran with one seed, so a difference may be due to chance in training, "
            "and none is tested. Repeat the command with --seeds 3 or more."
        )
    elif comparison.seeds:
        caveats.append(
            "Its 95% interval and p value cover the sampling of patients and the variation between "
            "seeds, not a change of training patients, scanner or hospital. Few seeds give a wide "
            "interval: more --seeds narrow it."
        )
        caveats.append(
            "Each patient's probability is their mean over seeds, which often ranks better than "
            "any one model. The tables give the single seeds' AUCs beside it."
        )
    caveats.append("No evidence of a difference is not evidence of none: read the interval.")
    return caveats


def _build_missing_verdict(
    cohort: str, subject: str, reason: str, *details: str, code: VerdictCode = "not_compared"
) -> Verdict:
    return Verdict(cohort, f"No verdict on {subject}: {reason}.", [*details], "warning", code)


def _build_untested_verdict(
    subject: str, full: MethodMetrics, other_methods: list[MethodMetrics]
) -> Verdict:
    cohort, code = full.cohort, other_methods[0].code
    if code == "one_class":
        return _build_missing_verdict(cohort.name, subject, "only one class is present", code=code)
    reason = describe_small_class(cohort.minority_count)
    if code == "one_seed":
        reason = "with one seed, the variation between seeds is unknown. Use --seeds 3 or more"
    aucs = "; ".join(f"{entry.method} {_format_auc(entry)}" for entry in (full, *other_methods))
    return _build_missing_verdict(cohort.name, subject, reason, f"AUC: {aucs}.", code=code)


def _build_sources_verdict(full: MethodMetrics, no_sources: MethodMetrics) -> Verdict:
    if (contrast := no_sources.contrast) is None:
        return _build_untested_verdict("the sources", full, [no_sources])
    claim = {
        "better": "The sources helped",
        "no_evidence": "No evidence that the sources helped",
        "worse": "The sources did harm",
    }[contrast.code]
    severity = SEVERITY_BY_CODE.get(contrast.code, "warning")
    if contrast.code != "no_evidence" and (qualifier := _get_seed_qualifier([contrast])):
        claim, severity = f"{claim} {qualifier}", "warning"
    details = [
        f"The AUC is {_format_auc(full)} with them and {_format_auc(no_sources)} without, in "
        f"{format_count(len(full.cohort.labels), 'patient')}; {format_p_value(contrast.p_holm)}."
    ]
    positive_count = sum(difference > 0 for difference in contrast.by_seed)
    seed_range = min(contrast.by_seed), max(contrast.by_seed)
    details.append(
        f"Seed by seed, the difference runs from {format_interval(seed_range)}; the sources were "
        f"ahead in {positive_count} of {len(contrast.by_seed)}."
    )
    details += _describe_correction([contrast])
    headline = f"{claim}: {_format_difference(contrast)}."
    return Verdict(full.cohort.name, headline, details, severity, contrast.code)


def _build_simple_methods_verdict(
    full: MethodMetrics, other_methods: list[MethodMetrics]
) -> Verdict:
    contrast_by_entry = {other: other.contrast for other in other_methods if other.contrast}
    if not contrast_by_entry:
        return _build_untested_verdict("simple methods", full, other_methods)
    sentences = []
    for code, claim, conjunction in [
        ("worse", "The full method did worse than", "and"),
        ("better", "The full method did better than", "and"),
        ("no_evidence", "No evidence that the full method does better than", "or"),
    ]:
        if matches := {
            other.method: contrast
            for other, contrast in contrast_by_entry.items()
            if contrast.code == code
        }:
            *names, last_name = matches
            method_list = f"{', '.join(names)} {conjunction} {last_name}" if names else last_name
            qualifier = _get_seed_qualifier([*matches.values()]) if code != "no_evidence" else ""
            sentences.append(f"{claim} {method_list} {qualifier}".rstrip() + ".")
    details = [
        f"{other.method}, AUC {format_number(other.metrics['auc'])}: "
        f"{_format_difference(contrast)}; {format_p_value(contrast.p_holm)}."
        for other, contrast in contrast_by_entry.items()
    ]
    details += _describe_correction([*contrast_by_entry.values()])
    codes = [contrast.code for contrast in contrast_by_entry.values()]
    worst_code = min(codes, key=["worse", "no_evidence", "better"].index)
    is_qualified = worst_code == "better" and _get_seed_qualifier([*contrast_by_entry.values()])
    severity = "warning" if is_qualified else SEVERITY_BY_CODE.get(worst_code, "warning")
    return Verdict(full.cohort.name, " ".join(sentences), details, severity, worst_code)


def _get_seed_qualifier(contrasts: list[Contrast]) -> str:
    """Return the phrase that qualifies a claim if the seeds of any of `contrasts` disagree."""
    if not all(contrast.is_consistent_across_seeds for contrast in contrasts):
        return "on average, but not with every seed"
    return ""


def _format_auc(entry: MethodMetrics) -> str:
    return format_metric(entry.metrics, "auc")


def _format_difference(contrast: Contrast) -> str:
    if contrast.interval is None:
        return (
            f"difference {format_number(contrast.difference)}, with no spread to give an interval"
        )
    # A bound that rounds to 0.00 would lose its sign.
    digits = 3 if min(map(abs, contrast.interval)) < 0.005 else 2
    interval = format_interval(contrast.interval, digits)
    return f"difference {format_number(contrast.difference, digits)}, interval {interval}"


def _describe_correction(contrasts: list[Contrast]) -> list[str]:
    """Return a sentence on Holm's correction of `contrasts` (one family), if it applied."""
    if contrasts[0].family_size == 1:
        return []
    text = f"p is after Holm's correction for {contrasts[0].family_size} tests"
    if any(contrast.p < SIGNIFICANCE_LEVEL <= contrast.p_holm for contrast in contrasts):
        text += ". The intervals are not corrected, so one can exclude 0 and still not be evidence"
    return [f"Here {text}."]
