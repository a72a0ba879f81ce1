from dataclasses import replace

from amsf_ray.reporting.tuning import render_campaign_page
from amsf_ray.tuning.search import load_trials
from tests.tuning.simulation import create_plan, simulate_search
from tests.tuning.test_search import COHORT_METRICS, create_search


def test_render_campaign_page_gives_no_verdict_with_too_few_events(tmp_path):
    plan = create_plan("elm.beta: {grid: [0.02, 0.03]}")
    search = create_search(tmp_path, plan)
    simulate_search(search, lambda _: 3)
    trials, metrics = load_trials(plan, search.store), {"cohorts": {"train": COHORT_METRICS}}
    assert 'class="callout good"' in render_campaign_page(plan, trials, metrics)

    one_event_per_fold = [
        replace(
            trial, score=replace(trial.score, positive=[fold[:1] for fold in trial.score.positive])
        )
        for trial in trials
    ]
    page = render_campaign_page(plan, one_event_per_fold, metrics)
    assert 'class="callout good"' not in page
    assert "No verdict on any setting: too few patients" in page
